//! The colour of each point of a person, before lighting.

use super::expression::Expression;
use super::person::Person;
use super::{MOUTH_Y, NOSE_TIP_Y, Vec3, bump, ramp};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Material {
    Head,
    Hair,
    Ear,
    Body,
    Hat,
    Glasses,
}

pub(super) struct Paint {
    pub colour: Vec3,
    /// A factor on highlights.
    pub gloss: f32,
    /// From 0 to 1: how much of the background shows through where the surface is seen edge-on, as between hairs.
    pub gaps: f32,
}

pub(super) struct Painter<'a> {
    pub person: &'a Person,
    pub expression: &'a Expression,
    /// The size of a pixel, over which edges are softened.
    pub pixel: f32,
}

impl Paint {
    fn solid(colour: Vec3, gloss: f32) -> Self {
        Self { colour, gloss, gaps: 0.0 }
    }
}

impl Painter<'_> {
    pub fn paint(&self, material: Material, point: Vec3) -> Paint {
        let person = self.person;
        match material {
            Material::Head => self.head(point),
            Material::Hair => self.hair(self.strands(point)),
            Material::Ear => Paint::solid(self.ear(point), 0.5),
            Material::Body if point.y > person.neckline - 0.7 * point.x.abs() - 0.35 * (point.z + 50.0) => {
                self.cloth(person.shirt, point)
            }
            Material::Body => Paint::solid(self.skin(point) * (0.72 + 0.25 * ramp(90.0, 160.0, point.y)), 0.3),
            Material::Hat => self.cloth(person.hat.as_ref().map_or(person.shirt, |hat| hat.colour), point),
            Material::Glasses => Paint::solid(person.glasses.as_ref().map_or(person.shirt, |own| own.colour), 2.0),
        }
    }

    fn head(&self, point: Vec3) -> Paint {
        let hair = &self.person.hair;
        let depth = hair.depth(point);
        if depth < -hair.raggedness - 12.0 {
            return Paint::solid(self.face(point), 1.0);
        }
        let strands = self.strands(point);
        let (cover, paint) = (ramp(-5.0, 5.0, depth + hair.raggedness * strands), self.hair(strands));
        if cover == 1.0 {
            return paint;
        }
        let shaded = self.face(point) * (1.0 - 0.2 * ramp(-hair.raggedness - 12.0, 0.0, depth));
        Paint::solid(shaded.lerp(&paint.colour, cover), 1.0 - cover)
    }

    /// From about -1 between locks of hair to 1 on them. They run down from the crown.
    fn strands(&self, point: Vec3) -> f32 {
        let Person { noise, hair, .. } = self.person;
        let around = point.x / (point.x.abs() + point.z.abs() + 20.0) + 0.002 * hair.parting * point.y;
        let wave = (0.6 + 2.5 * hair.curl) * noise.at(point.x / 30.0, (point.y + point.z) / 30.0);
        noise.rough(14.0 * around + wave, point.y * (0.012 + 0.1 * hair.curl))
    }

    fn hair(&self, strands: f32) -> Paint {
        let colour = (self.person.hair.colour * (0.9 + 0.5 * strands)).add_scalar(0.03 * strands);
        Paint { colour, gloss: 0.6 + 0.8 * strands, gaps: ramp(0.6, -0.4, strands) }
    }

    fn cloth(&self, colour: Vec3, point: Vec3) -> Paint {
        let Person { noise, pattern, .. } = self.person;
        let folds = noise.rough((point.x + point.z) / 28.0, (point.y + 0.5 * point.x.abs()) / 22.0);
        Paint::solid((colour * (1.0 + 0.3 * folds)).add_scalar(pattern * (0.5 * ramp(0.0, 0.15, folds) - 0.2)), 0.0)
    }

    fn skin(&self, point: Vec3) -> Vec3 {
        let Person { skin, noise, age, .. } = self.person;
        let across = point.x * (1.0 - 0.006 * point.z);
        let (blotches, pores) = (noise.at(across / 17.0, point.y / 17.0), noise.at(across / 3.5, point.y / 3.0));
        let flush = bump(42.0, 30.0, point.x.abs()) * bump(32.0, 28.0, point.y) + 0.6 * blotches;
        let tint = Vec3::new(1.0, 1.0 - 0.08 * flush, 1.0 - 0.07 * flush);
        skin.component_mul(&tint) * (1.0 + (0.3 + age) * (0.04 * blotches + 0.04 * pores))
    }

    fn ear(&self, point: Vec3) -> Vec3 {
        let from_middle = Vec3::new(0.0, (point.y - 15.0) / 29.0, (point.z - 3.0) / 16.0).norm();
        let hollows = 0.55 * ramp(0.5, 0.1, from_middle) + 0.3 * bump(0.75, 0.18, from_middle);
        self.person.skin.component_mul(&Vec3::new(0.97, 0.87, 0.86)) * (1.0 - hollows)
    }

    fn face(&self, point: Vec3) -> Vec3 {
        let skin = self.bearded(self.skin(point), point);
        if point.z > -35.0 {
            return skin;
        }
        let skin = skin * (1.0 - self.lines(point));
        match point.y {
            ..-38.0 => skin,
            ..24.0 => self.eye(self.brow(skin, point), point),
            ..52.0 => self.nose(skin, point),
            _ => self.mouth(skin, point),
        }
    }

    fn bearded(&self, skin: Vec3, point: Vec3) -> Vec3 {
        let (person, x) = (self.person, point.x.abs());
        if person.beard == 0.0 || point.y < 0.0 {
            return skin;
        }
        let bristles = person.noise.at((point.x + point.z) / 2.2, point.y / 4.0);
        let edge = 49.0 + 14.0 * bump(36.0, 26.0, x) - 38.0 * ramp(45.0, 78.0, x);
        let area =
            ramp(-5.0, 8.0, point.y - edge) * ramp(5.0, -20.0, point.z) * ramp(8.0, -8.0, x - person.beard_width);
        let bare = 0.7 * bump(0.0, 30.0, x) * bump(MOUTH_Y + 14.0, 14.0, point.y);
        skin.lerp(&(person.hair.colour * 0.8), (person.beard * area * (0.85 - bare + 0.25 * bristles)).clamp(0.0, 1.0))
    }

    /// How much darker the skin is for the folds beside the mouth and the lines on the forehead.
    fn lines(&self, point: Vec3) -> f32 {
        let (person, smile, x, y) = (self.person, self.expression.smile.max(0.0), point.x.abs(), point.y);
        if y < 30.0 {
            let furrows = if y < -25.0 { person.noise.at(point.x / 45.0, y / 3.0).max(0.0) } else { 0.0 };
            return 0.2 * person.age * person.age * furrows * bump(-45.0, 20.0, y);
        }
        let fold = 18.0 + (person.mouth_width - 11.0 + 9.0 * smile) * (1.0 - ((y - 70.0) / 36.0).powi(2));
        let crease = bump(fold, 4.0, x) + 0.5 * bump(fold + 3.0, 10.0, x);
        (0.03 + 0.13 * person.age + 0.15 * smile) * crease * bump(55.0, 30.0 + 10.0 * smile, y) * ramp(30.0, 38.0, y)
    }

    fn brow(&self, skin: Vec3, point: Vec3) -> Vec3 {
        let person = self.person;
        let outward = point.x.abs() - person.eye_offset;
        let middle = person.brow_arch * (outward - 5.0).powi(2) - person.brow_height - self.expression.brows;
        let depth = person.brow_thickness * (1.0 - outward / 45.0) - (point.y - middle).abs();
        let cover = ramp(-2.2, 1.8, depth) * ramp(27.0, 16.0, (outward - 1.0).abs());
        skin.lerp(&(person.hair.colour * 0.55), person.brow_density * cover)
    }

    fn eye(&self, skin: Vec3, point: Vec3) -> Vec3 {
        let (person, expression) = (self.person, self.expression);
        let outward = point.x.abs() - person.eye_offset;
        let (y, arc) = (point.y + person.eye_slant * outward, 1.0 - (outward / 14.5).powi(2));
        let hollow = bump(-3.0, 27.0, outward) * bump(-2.0, 20.0, y);
        let crease = bump(-4.0 - 5.0 * arc, 2.5, y) + person.age * bump(6.0 + 7.0 * arc, 3.0, y);
        let shade = (0.2 + 0.3 * person.eye_shadow + 0.1 * person.age) * hollow + 0.2 * crease * ramp(-0.6, 0.3, arc);
        let skin = skin * (1.0 - shade);
        if arc < -0.5 || y.abs() > 11.0 {
            return skin;
        }
        let lower = 0.8 * person.eye_opening * arc * (1.0 - 0.4 * expression.smile);
        let upper = lower - 2.0 * person.eye_opening * expression.eyes_open * arc.max(0.0);
        let from_pupil = Vec3::new(outward - expression.gaze[0] * point.x.signum(), y + 1.0 - expression.gaze[1], 0.0);
        let white = person.skin.lerp(&Vec3::repeat(0.8), 0.65) * (0.6 + 0.35 * arc);
        let eyeball = white
            .lerp(&person.iris, self.inside(6.1 - from_pupil.norm()))
            .lerp(&Vec3::repeat(0.02), self.inside(2.6 - from_pupil.norm()));
        let lash = 1.2 + 1.3 * person.eye_shadow;
        let lashes = self.inside(lash - (y - upper).abs()) + person.eye_shadow * self.inside(0.8 - (y - lower).abs());
        let open = skin.lerp(&eyeball, self.inside((y - upper).min(lower - y)));
        open.lerp(&Vec3::repeat(0.06), 0.85 * lashes.min(1.0) * ramp(-0.3, 0.2, arc))
    }

    fn nose(&self, skin: Vec3, point: Vec3) -> Vec3 {
        let (width, x, below) = (self.person.nose_width, point.x.abs(), point.y - NOSE_TIP_Y);
        let nostril = bump(width * 0.42, 8.0, x) * bump(9.0, 4.5, below);
        let around_wing = bump(1.0, 0.4, Vec3::new((x - width * 0.5) / 8.5, (below - 3.5) / 8.5, 0.0).norm());
        let underside = bump(0.0, width, x) * bump(11.0, 7.0, below);
        skin * (1.0 - 0.8 * nostril) * (1.0 - 0.25 * around_wing * ramp(0.4, 0.7, x / width) - 0.2 * underside)
    }

    fn mouth(&self, skin: Vec3, point: Vec3) -> Vec3 {
        let (person, &Expression { smile, mouth_open, .. }) = (self.person, self.expression);
        let outward = (point.x / (person.mouth_width + 7.0 * smile)).powi(2);
        if outward > 1.5 {
            return skin;
        }
        let arc = (1.0 - outward).max(0.0);
        let top = MOUTH_Y - smile * (6.0 * outward + 1.5 * mouth_open.min(2.0));
        let (below, gap) = (point.y - top, mouth_open * arc.sqrt() * (0.6 + 0.4 * arc));
        let thickness = person.lip_thickness * (1.0 - 0.25 * smile) * (1.0 - outward);
        let bow = 0.75 - 0.2 * bump(0.0, 6.0, point.x);
        let lips = ramp(-1.3, 1.3, (below + bow * thickness).min(gap + thickness - below));
        let skin = skin * (1.0 - 0.2 * arc * bump(gap + thickness + 4.0, 6.0, below));
        let colour = skin.lerp(&(person.lips * if below < 0.0 { 0.82 } else { 1.05 }), lips);
        let teeth = self.inside((below - 0.6).min(gap.min(9.5) - 1.2 - below)) * ramp(0.95, 0.3, outward);
        let cavity = Vec3::new(0.16, 0.05, 0.05).lerp(&Vec3::new(0.88, 0.84, 0.76), teeth);
        colour.lerp(&cavity, 0.9 * self.inside(0.7 + below.min(gap - below)) * ramp(1.25, 0.95, outward))
    }

    /// How much of a pixel a shape covers, whose centre lies `depth` inside the shape's edge.
    fn inside(&self, depth: f32) -> f32 {
        (depth / self.pixel + 0.5).clamp(0.0, 1.0)
    }
}
