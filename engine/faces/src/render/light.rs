//! The light on a person.

use super::paint::Paint;
use super::{Vec3, ramp};
use crate::random::{Draw, Stream};

pub(super) struct Light {
    /// The unit vector towards the lamp that casts shadows.
    pub lamp: Vec3,
    lamp_colour: Vec3,
    /// From 0 for a lamp so broad that it casts no shadow to 1 for a small one.
    hardness: f32,
    /// Halfway between the lamp and the camera: a surface that faces this way shines.
    halfway: Vec3,
    gloss: f32,
    /// The light that comes from all around.
    ambient: Vec3,
    /// Towards the side from which more of that light comes.
    fill: Vec3,
}

impl Light {
    pub fn draw(random: &mut Stream) -> Self {
        let (exposure, ambient, warmth) = (random.between(0.75, 1.35), random.between(0.2, 0.7), random.within(0.08));
        let lamp = Vec3::new(random.within(1.0), random.between(-1.0, 0.25), -random.between(0.25, 1.3)).normalize();
        let tint = Vec3::new(warmth, 0.0, -warmth);
        Self {
            lamp,
            halfway: (lamp - Vec3::z()).normalize(),
            lamp_colour: tint.add_scalar(1.0) * exposure * (1.0 - ambient) * 1.1,
            hardness: random.between(0.1, 1.0),
            gloss: random.between(0.02, 0.25),
            ambient: (tint * random.within(1.0)).add_scalar(1.0) * exposure * ambient,
            fill: Vec3::new(random.within(0.35), random.between(-0.35, 0.1), -random.between(0.1, 0.4)),
        }
    }

    pub fn studio() -> Self {
        let lamp = Vec3::new(-0.4, -0.5, -1.0).normalize();
        Self {
            lamp,
            halfway: (lamp - Vec3::z()).normalize(),
            lamp_colour: Vec3::repeat(0.58),
            hardness: 0.4,
            gloss: 0.09,
            ambient: Vec3::repeat(0.5),
            fill: Vec3::new(0.0, -0.15, -0.2),
        }
    }

    pub fn shade(&self, paint: &Paint, normal: Vec3, shadow: f32) -> Vec3 {
        // Light wraps a little around the edge of the shadow, as it does under skin.
        let facing = normal.dot(&self.lamp);
        let direct = ((facing + 0.25) / 1.25).max(0.0) * (1.0 - self.hardness * shadow);
        let light = self.lamp_colour * direct + self.ambient * (0.8 + normal.dot(&self.fill));
        let mirrored = ramp(0.86, 1.03, normal.dot(&self.halfway)).powi(3);
        paint.colour.component_mul(&light).add_scalar(self.gloss * paint.gloss * mirrored * direct)
    }
}
