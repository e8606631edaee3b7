//! What hides parts of real faces: masks, hands, and the edge of the frame.

use nalgebra::{Rotation2, Vector2};

use super::pixels::Pixels;
use crate::random::{Draw, Stream};

/// Where a face is in a view, in pixels.
#[derive(Clone, Copy)]
pub(super) struct FaceInView {
    pub centre: Vector2<f32>,
    /// Of its landmarks' box.
    pub extent: Vector2<f32>,
    /// Of the view, clockwise and in degrees.
    pub turn: f32,
}

impl FaceInView {
    /// Covers the nose and the mouth. The mask follows a turn only loosely, so that its edge does not give that away.
    pub fn paint_mask(&self, pixels: &mut Pixels, random: &mut Stream) {
        let (top, bottom) = (random.between(-0.22, 0.08), random.between(0.42, 0.6));
        let turn = Rotation2::new((self.turn * random.between(0.0, 1.0) + random.within(12.0)).to_radians());
        let middle = Vector2::new(random.within(0.06), (top + bottom) / 2.0).component_mul(&self.extent);
        let half = Vector2::new(random.between(0.36, 0.58), (bottom - top) / 2.0).component_mul(&self.extent);
        // Most masks are white, black or pale.
        let (lightness, tint) = (random.between(0.0, 255.0), if random.chance(0.6) { 40.0 } else { 255.0 });
        let colour = [(); 3].map(|()| (lightness + random.within(tint)) as u8);
        let outline = Outline { centre: self.centre + turn * middle, half, turn, squareness: random.between(0.0, 1.0) };
        outline.paint(pixels, colour, random.between(0.0, 0.2));
    }

    /// A palm and four fingers in the colour of the face, reaching in from below or from the side.
    pub fn paint_hand(&self, pixels: &mut Pixels, random: &mut Stream) {
        let (side, turn) = (self.extent.max(), Rotation2::new(random.within(110.0).to_radians()));
        let at = |across: f32, back: f32| turn * Vector2::new(across, back) * side;
        let knuckles = self.centre + at(random.within(0.3), random.between(0.2, 0.65));
        let brightness = random.between(0.75, 1.2);
        let colour = pixels.colour_at(self.centre.into()).map(|value| (f32::from(value) * brightness) as u8);
        let spread = random.between(0.0, 14.0);
        for finger in [-1.5, -0.5, 0.5, 1.5_f32] {
            let length = random.between(0.3, 0.55) - 0.05 * finger.abs();
            let turn = turn * Rotation2::new((finger * spread).to_radians());
            let centre = knuckles + at(0.13 * finger, 0.08) - turn * Vector2::y() * length * side / 2.0;
            let half = Vector2::new(0.065, length / 2.0) * side;
            Outline { centre, half, turn, squareness: 0.4 }.paint(pixels, colour, 0.3);
        }
        let (centre, half) = (knuckles + at(0.0, 0.28), Vector2::new(0.28, 0.32) * side);
        Outline { centre, half, turn, squareness: 0.4 }.paint(pixels, colour, 0.15);
    }

    /// Ends the image close around the face, or through it on one side. Past that its edge pixels repeat, as they do
    /// in the crop of such an image.
    pub fn cut(&self, pixels: &mut Pixels, random: &mut Stream) {
        let margins = if random.chance(0.5) {
            [(); 4].map(|()| random.between(-0.04, 0.1))
        } else {
            let (cut_side, margin) = (random.between(0.0, 4.0) as usize, random.between(-0.25, 0.05));
            [0, 1, 2, 3].map(|side| if side == cut_side { margin } else { f32::INFINITY })
        };
        let reach = margins.map(|margin| (0.5 + margin) * self.extent.max());
        let kept = |axis: usize| [self.centre[axis] - reach[axis], self.centre[axis] + reach[axis + 2]];
        pixels.keep_only(kept(0), kept(1));
    }
}

/// A shape between an ellipse, at a `squareness` of 0, and a rectangle.
struct Outline {
    centre: Vector2<f32>,
    half: Vector2<f32>,
    turn: Rotation2<f32>,
    squareness: f32,
}

impl Outline {
    /// The colour is darker by the share `shading` at the rim.
    fn paint(&self, pixels: &mut Pixels, colour: [u8; 3], shading: f32) {
        let (size, back, reach) = (pixels.size, self.turn.inverse(), self.turn.matrix().abs() * self.half);
        let span = |axis: usize| {
            (self.centre[axis] - reach[axis]) as usize..((self.centre[axis] + reach[axis] + 1.0) as usize).min(size)
        };
        for (row, column) in span(1).flat_map(|row| span(0).map(move |column| (row, column))) {
            let offset = back * (Vector2::new(column as f32 + 0.5, row as f32 + 0.5) - self.centre);
            let squares = offset.component_div(&self.half).map(|share| share * share);
            let distance = squares.max() + (1.0 - self.squareness) * squares.min();
            if distance < 1.0 {
                let [red, green, blue] = colour.map(|value| (f32::from(value) * (1.0 - shading * distance)) as u8);
                pixels.values[row * size + column] = [red, green, blue, 0];
            }
        }
    }
}
