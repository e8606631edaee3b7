//! The colour of each point of a person, before lighting.

use super::person::Person;
use super::{MOUTH_Y, NOSE_TIP_Y, Vec3, bump, ramp};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Material {
    Head,
    Hair,
    Ear,
    Neck,
    Shirt,
    Frames,
}

/// What changes in a face from one image to the next.
pub(super) struct Expression {
    /// How far the irises lie to the right of the eyes' middles.
    pub gaze: f32,
    /// How far the corners of the mouth are raised.
    pub smile: f32,
}

pub(super) struct Painter<'a> {
    pub person: &'a Person,
    pub expression: &'a Expression,
    /// The size of a pixel, over which edges are softened.
    pub pixel: f32,
}

impl Painter<'_> {
    pub fn colour(&self, material: Material, point: Vec3) -> Vec3 {
        let person = self.person;
        match material {
            Material::Head => self.head(point),
            Material::Hair => self.hair(point),
            Material::Ear => self.flushed() * (1.0 - 0.35 * bump(16.0, 22.0, point.y) * bump(4.0, 13.0, point.z)),
            Material::Neck => person.skin * (0.7 + 0.25 * ramp(100.0, 160.0, point.y)),
            Material::Shirt => person.shirt,
            Material::Frames => person.frames,
        }
    }

    fn head(&self, point: Vec3) -> Vec3 {
        let hair = ramp(-2.5, 2.5, self.person.depth_in_hair(point));
        if hair == 1.0 {
            return self.hair(point);
        }
        let mut colour = self.cheeks_and_beard(point);
        if point.z < -40.0 {
            colour = match point.y {
                ..-35.0 => colour,
                ..20.0 => self.eye_and_brow(colour, point),
                ..50.0 => self.nostril(colour, point),
                _ => self.mouth(colour, point),
            };
        }
        if hair > 0.0 { colour.lerp(&self.hair(point), hair) } else { colour }
    }

    /// Strands run down from the crown.
    fn hair(&self, point: Vec3) -> Vec3 {
        let around = point.x / (point.x.abs() + point.z.abs() + 1.0) + point.y * 0.0006 + 2.0;
        let strands = |count: f32| bump(0.5, 0.5, around * count - (around * count) as u32 as f32);
        self.person.hair * (0.82 + 0.16 * strands(7.0) + 0.14 * strands(17.0))
    }

    fn flushed(&self) -> Vec3 {
        self.person.skin.component_mul(&Vec3::new(0.98, 0.86, 0.85))
    }

    fn cheeks_and_beard(&self, point: Vec3) -> Vec3 {
        let (person, x) = (self.person, point.x.abs());
        let skin = person.skin.lerp(&self.flushed(), 0.8 * bump(44.0, 30.0, x) * bump(32.0, 28.0, point.y));
        let edge = 50.0 - 38.0 * ramp(35.0, 78.0, x);
        skin.lerp(&person.hair, person.beard * ramp(-4.0, 8.0, point.y - edge) * ramp(5.0, -15.0, point.z))
    }

    fn eye_and_brow(&self, skin: Vec3, point: Vec3) -> Vec3 {
        let person = self.person;
        let (outward, y) = (point.x.abs() - person.eye_offset, point.y);
        let socket = skin * (1.0 - 0.2 * bump(-3.0, 24.0, outward) * bump(-3.0, 16.0, y));

        let brow_y = -21.0 + (outward - 4.0).powi(2) / 110.0;
        let brow = self.inside(person.brow_thickness * (1.0 - outward / 45.0) - (y - brow_y).abs());
        let colour = socket.lerp(&(person.hair * 0.6), 0.9 * brow * ramp(24.0, 17.0, (outward - 1.0).abs()));

        let lid = person.eye_opening * (1.0 - (outward / 14.5).powi(2));
        let from_pupil = (outward - self.expression.gaze * point.x.signum()).hypot(y + 0.8);
        let eyeball = Vec3::new(0.9, 0.88, 0.85)
            .lerp(&person.iris, self.inside(6.0 - from_pupil))
            .lerp(&Vec3::repeat(0.02), self.inside(2.6 - from_pupil));
        let lashes = colour.lerp(&Vec3::repeat(0.08), 0.85 * self.inside(lid + 0.9 - (y + 0.8).abs()));
        lashes.lerp(&eyeball, self.inside(lid - y.abs()))
    }

    fn nostril(&self, skin: Vec3, point: Vec3) -> Vec3 {
        let across = bump(self.person.nose_width * 0.42, 7.5, point.x.abs());
        skin * (1.0 - 0.7 * across * bump(NOSE_TIP_Y + 9.5, 4.0, point.y))
    }

    fn mouth(&self, skin: Vec3, point: Vec3) -> Vec3 {
        let person = self.person;
        let outward = (point.x / person.mouth_width).powi(2);
        let below = point.y - MOUTH_Y + self.expression.smile * (outward.min(1.5) - 0.3);
        let thickness = person.lip_thickness * (1.0 - outward) * if below < 0.0 { 0.75 } else { 1.0 };
        let lips = person.skin.component_mul(&Vec3::new(0.86, 0.56, 0.58));
        let gap = self.inside(0.9 - below.abs()) * ramp(1.15, 0.9, outward);
        skin.lerp(&lips, self.inside(thickness - below.abs())) * (1.0 - 0.65 * gap)
    }

    /// How much of a pixel a shape covers, whose centre lies `depth` inside the shape's edge.
    fn inside(&self, depth: f32) -> f32 {
        (depth / self.pixel + 0.5).clamp(0.0, 1.0)
    }
}
