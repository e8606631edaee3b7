//! Views that no answer can be read from. A model learns on them to say so.

use std::f32::consts::TAU;

use rand::seq::IndexedRandom;

use super::pixels::Pixels;
use crate::Pose;
use crate::random::{Draw, Stream};

/// A face that is rolled further than this is no less usable upside down.
const UPRIGHT_ROLL: f32 = 60.0;
/// The side of a view beside the face, and how far its centre is from the crop's, as shares of the crop's side.
const BESIDE_SCALE: f32 = 0.45;
const BESIDE_SHIFT: f32 = 0.55;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unusable {
    Blank,
    Noise,
    UpsideDown,
    BesideTheFace,
}

impl Unusable {
    /// Any part of an image, and any way up, may do for a label other than a pose.
    pub fn draw(pose: Option<Pose>, random: &mut Stream) -> Self {
        use Unusable::*;
        // Faces that are upside down are the hardest to tell from usable ones.
        let kinds: &[Self] = match pose {
            None => &[Blank, Noise],
            Some(pose) if pose.roll.is_some_and(|roll| roll.abs() > UPRIGHT_ROLL) => &[Blank, Noise, BesideTheFace],
            Some(_) => &[Blank, Noise, BesideTheFace, BesideTheFace, UpsideDown, UpsideDown, UpsideDown, UpsideDown],
        };
        *kinds.choose(random).unwrap_or(&Blank)
    }

    /// The view's shift and scale, if this kind decides them.
    pub fn place(self, random: &mut Stream) -> Option<([f32; 2], f32)> {
        let (sine, cosine) = random.between(0.0, TAU).sin_cos();
        (self == Self::BesideTheFace).then_some(([cosine * BESIDE_SHIFT, sine * BESIDE_SHIFT], BESIDE_SCALE))
    }

    pub fn paint(self, pixels: &mut Pixels, random: &mut Stream) {
        match self {
            Self::Blank => {
                // Black and dark are the commonest, as from a covered lens.
                let brightest = 256.0 * random.between(-0.3, 1.0).max(0.0).powi(2);
                pixels.values.fill(colour([0.0, brightest], random.chance(0.5), random));
            }
            Self::Noise => paint_noise(pixels, random),
            Self::UpsideDown => pixels.values.reverse(),
            Self::BesideTheFace => {}
        }
    }
}

/// Of any grain and contrast.
fn paint_noise(pixels: &mut Pixels, random: &mut Stream) {
    let (size, is_grey, contrast) = (pixels.size, random.chance(0.3), random.factor([8.0, 256.0]));
    let grain = if random.chance(0.6) { 1 } else { random.factor([2.0, 16.0]) as usize };
    let (darkest, columns) = (random.between(0.0, 256.0 - contrast), size.div_ceil(grain));
    let cells = Vec::from_iter((0..columns * columns).map(|_| colour([darkest, darkest + contrast], is_grey, random)));
    for (at, pixel) in pixels.values.iter_mut().enumerate() {
        *pixel = cells[at / size / grain * columns + at % size / grain];
    }
    pixels.blur(random.between(0.0, 0.7) * grain.min(4) as f32);
}

fn colour([darkest, brightest]: [f32; 2], is_grey: bool, random: &mut Stream) -> [u8; 4] {
    let [red, green, blue] = [(); 3].map(|()| random.between(darkest, brightest) as u8);
    if is_grey { [red, red, red, 0] } else { [red, green, blue, 0] }
}
