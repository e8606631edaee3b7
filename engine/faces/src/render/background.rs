//! What is behind a person.

use super::noise::Noise;
use super::person::colour;
use super::{Vec3, ramp};
use crate::FaceBox;
use crate::random::{Draw, Stream};

pub(super) struct Background {
    top: Vec3,
    bottom: Vec3,
    /// Rectangles that stand for doors, shelves and pictures.
    panels: Vec<(FaceBox, Vec3)>,
    /// They stand for leaves, crowds and whatever is out of focus.
    blobs: Vec<Blobs>,
}

struct Blobs {
    noise: Noise,
    /// How many fit across the image, and down it.
    counts: [f32; 2],
    softness: f32,
    colour: Vec3,
}

impl Background {
    pub const PLAIN: Self = Self {
        top: Vec3::new(0.95, 0.95, 0.95),
        bottom: Vec3::new(0.85, 0.85, 0.85),
        panels: Vec::new(),
        blobs: Vec::new(),
    };

    pub fn draw(random: &mut Stream) -> Self {
        let panel = |random: &mut Stream| {
            let [x, y, width, height] = [1.0, 1.0, 0.6, 0.9].map(|most| random.between(0.0, most));
            (FaceBox::around([x, y], width, height), colour(random))
        };
        let blobs = |random: &mut Stream| Blobs {
            noise: Noise::draw(random),
            counts: [(); 2].map(|()| random.factor([1.5, 16.0])),
            softness: random.factor([0.05, 1.0]),
            colour: colour(random),
        };
        let panels = (0..random.between(0.0, 6.0) as u32).map(|_| panel(random)).collect();
        let blobs = (0..random.between(0.3, 3.0) as u32).map(|_| blobs(random)).collect();
        Self { top: colour(random), bottom: colour(random), panels, blobs }
    }

    pub fn colour(&self, x: f32, y: f32) -> Vec3 {
        let wall = self.blobs.iter().fold(self.top.lerp(&self.bottom, y), |behind, blobs| {
            let height = blobs.noise.rough(x * blobs.counts[0], y * blobs.counts[1]);
            behind.lerp(&blobs.colour, ramp(-blobs.softness, blobs.softness, height - 0.15))
        });
        let panel =
            self.panels.iter().find(|(area, _)| (area.x0..area.x1).contains(&x) && (area.y0..area.y1).contains(&y));
        panel.map_or(wall, |(_, colour)| wall.lerp(colour, 0.7))
    }
}
