//! What differs between images of one person: pose, framing, light and background.

use image::RgbImage;

use super::paint::{Expression, Material, Painter};
use super::person::{Person, colour};
use super::raster::{Placement, Raster, Surface};
use super::{Vec3, anatomy};
use crate::random::{Draw, Stream};
use crate::{FaceBox, Pose};

/// The greatest yaw, pitch and roll.
const POSE_RANGE: [f32; 3] = [75.0, 35.0, 30.0];
/// The top of the neck, about which the head turns.
const PIVOT: Vec3 = Vec3::new(0.0, 50.0, 10.0);
/// The point of the head that the camera aims at.
const AIM: Vec3 = Vec3::new(0.0, 28.0, -35.0);

pub(super) struct Scene {
    pub pose: Pose,
    pub head: Placement,
    body: Placement,
    expression: Expression,
    light: Light,
    background: Background,
}

struct Light {
    /// The unit vector towards the lamp.
    direction: Vec3,
    colour: Vec3,
    /// The share of light that comes from all around.
    ambient: f32,
}

struct Background {
    top: Vec3,
    bottom: Vec3,
    /// Rectangles that stand for doors, shelves and pictures.
    panels: Vec<(FaceBox, Vec3)>,
}

impl Scene {
    pub fn draw(random: &mut Stream) -> Self {
        let pose = Pose::from_array(POSE_RANGE.map(|range| random.within(range)));
        let body = Pose::new(pose.yaw * random.between(0.0, 0.6) + random.within(15.0), 0.0, random.within(6.0));
        let aim = Vec3::new(0.5 + random.within(0.04), 0.5 + random.within(0.04), 0.0);
        let (head, body) = placements(pose, body, aim, 1.0 / random.between(290.0, 350.0));
        let expression = Expression { gaze: random.within(4.0), smile: random.between(-1.5, 6.0) };
        let light = Light {
            direction: Vec3::new(random.within(1.0), random.between(-0.9, 0.2), -1.0).normalize(),
            colour: Vec3::from_fn(|_, _| random.between(0.95, 1.05)) * random.between(0.85, 1.15),
            ambient: random.between(0.3, 0.6),
        };
        let panel = |random: &mut Stream| {
            let [x, y, width, height] = [1.0, 1.0, 0.6, 0.9].map(|most| random.between(0.0, most));
            (FaceBox::around([x, y], width, height), colour(random))
        };
        let panels = (0..6).map(|_| panel(random)).collect();
        let background = Background { top: colour(random), bottom: colour(random), panels };
        Self { pose, head, body, expression, light, background }
    }

    pub fn studio(pose: Pose) -> Self {
        let (head, body) = placements(pose, Pose::new(0.0, 0.0, 0.0), Vec3::new(0.5, 0.53, 0.0), 1.0 / 340.0);
        let light =
            Light { direction: Vec3::new(-0.4, -0.5, -1.0).normalize(), colour: Vec3::repeat(1.05), ambient: 0.45 };
        let background = Background { top: Vec3::repeat(0.95), bottom: Vec3::repeat(0.85), panels: Vec::new() };
        Self { pose, head, body, expression: Expression { gaze: 0.0, smile: 3.0 }, light, background }
    }

    pub fn render(&self, person: &Person, side: u32) -> RgbImage {
        let mut raster = Raster::new(side as usize);
        for (parts, placement) in [(anatomy::head_parts(person), &self.head), (anatomy::body_parts(), &self.body)] {
            for (mesh, material) in parts {
                raster.add(&mesh, material, person.proportions, placement);
            }
        }
        let painter = Painter { person, expression: &self.expression, pixel: 1.0 / (self.head.scale * side as f32) };
        RgbImage::from_fn(side, side, |x, y| {
            let colour = match raster.surface(x, y) {
                Some(surface) => self.light.shade(painter.colour(surface.material, surface.point), &surface),
                None => self.background.colour(x as f32 / side as f32, y as f32 / side as f32),
            };
            <[f32; 3]>::from(colour).map(|value| (value * 255.0) as u8).into()
        })
    }
}

/// The head with [`AIM`] at `aim`, and the body joined to it at [`PIVOT`].
fn placements(head: Pose, body: Pose, aim: Vec3, scale: f32) -> (Placement, Placement) {
    let pinned = |pose: Pose, point: Vec3, target: Vec3| {
        let rotation = pose.rotation().cast::<f32>();
        Placement { rotation, scale, origin: target - rotation * point * scale }
    };
    let head = pinned(head, AIM, aim);
    let body = pinned(body, PIVOT, head.place(PIVOT));
    (head, body)
}

impl Light {
    fn shade(&self, colour: Vec3, surface: &Surface) -> Vec3 {
        let normal = surface.normal * (1.0 / (surface.normal.norm() + 1e-9));
        // Light wraps a little around the edge of the shadow, as it does under skin.
        let diffuse = ((normal.dot(&self.direction) + 0.25) / 1.25).max(0.0);
        let ambient = self.ambient * (0.85 - 0.15 * normal.y - 0.15 * normal.z);
        let gloss = if surface.material == Material::Shirt { 0.0 } else { 0.09 };
        let highlight = gloss * (normal.dot(&(self.direction - Vec3::z()).normalize()).max(0.0)).powi(32);
        (colour * (ambient + (1.0 - self.ambient) * diffuse)).add_scalar(highlight).component_mul(&self.colour)
    }
}

impl Background {
    fn colour(&self, x: f32, y: f32) -> Vec3 {
        let wall = self.top.lerp(&self.bottom, y);
        let panel =
            self.panels.iter().find(|(area, _)| (area.x0..area.x1).contains(&x) && (area.y0..area.y1).contains(&y));
        panel.map_or(wall, |(_, colour)| wall.lerp(colour, 0.7))
    }
}
