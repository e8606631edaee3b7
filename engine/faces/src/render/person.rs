//! What differs between rendered persons.

use super::{Vec3, ramp};
use crate::random::{Draw, Stream, stream};

/// From light to dark.
const SKINS: [[f32; 3]; 4] = [[0.96, 0.80, 0.70], [0.87, 0.66, 0.51], [0.66, 0.45, 0.32], [0.40, 0.26, 0.19]];
/// Black, brown, auburn, blond and grey.
const HAIRS: [[f32; 3]; 6] = [
    [0.07, 0.06, 0.06],
    [0.13, 0.09, 0.07],
    [0.30, 0.19, 0.11],
    [0.48, 0.24, 0.11],
    [0.76, 0.61, 0.35],
    [0.7, 0.7, 0.7],
];
const IRISES: [[f32; 3]; 3] = [[0.18, 0.10, 0.05], [0.33, 0.27, 0.12], [0.25, 0.42, 0.55]];

pub(super) struct Person {
    /// Factors on the head's width, height and depth.
    pub proportions: Vec3,
    /// A factor on the width of the jaw.
    pub jaw: f32,
    pub nose_height: f32,
    pub nose_width: f32,
    /// From the middle of the face to that of an eye.
    pub eye_offset: f32,
    pub eye_opening: f32,
    pub brow_thickness: f32,
    pub mouth_width: f32,
    pub lip_thickness: f32,
    /// The y of the hair's edge above the forehead.
    pub hairline: f32,
    /// How far the hair's edge slopes across the forehead.
    pub parting: f32,
    pub hair_thickness: f32,
    pub has_long_hair: bool,
    /// From 0 for shaved to 1 for a full beard.
    pub beard: f32,
    /// Half the height of the lenses.
    pub glasses: Option<f32>,
    pub skin: Vec3,
    pub hair: Vec3,
    pub iris: Vec3,
    pub frames: Vec3,
    pub shirt: Vec3,
}

impl Person {
    pub fn draw(random: &mut Stream) -> Self {
        let has_long_hair = random.chance(0.3);
        let has_beard = random.chance(0.3) && !has_long_hair;
        Self {
            proportions: Vec3::from_fn(|_, _| random.between(0.94, 1.06)),
            jaw: random.between(0.9, 1.12),
            nose_height: random.between(18.0, 27.0),
            nose_width: random.between(17.0, 24.0),
            eye_offset: random.between(29.0, 34.0),
            eye_opening: random.between(4.5, 6.5),
            brow_thickness: random.between(2.0, 4.2),
            mouth_width: random.between(22.0, 29.0),
            lip_thickness: random.between(6.0, 9.5),
            hairline: random.between(-80.0, -50.0),
            parting: random.within(0.2),
            hair_thickness: random.between(if has_long_hair { 7.0 } else { 1.0 }, 14.0),
            has_long_hair,
            beard: if has_beard { random.between(0.3, 0.95) } else { 0.0 },
            glasses: random.chance(0.3).then(|| random.between(13.0, 20.0)),
            skin: shade_of(&SKINS, random),
            hair: shade_of(&HAIRS, random),
            iris: shade_of(&IRISES, random),
            frames: colour(random) * 0.35,
            shirt: colour(random),
        }
    }

    /// One of average shape, with short hair.
    pub fn typical() -> Self {
        Self {
            proportions: Vec3::repeat(1.0),
            jaw: 1.0,
            nose_height: 22.0,
            nose_width: 21.0,
            eye_offset: 31.0,
            mouth_width: 26.0,
            hairline: -65.0,
            parting: 0.0,
            hair_thickness: 10.0,
            has_long_hair: false,
            ..Self::draw(&mut stream(0, "person", "typical"))
        }
    }

    /// How far a point of the head lies inside the hair's edge. It is negative on bare skin.
    pub fn depth_in_hair(&self, point: Vec3) -> f32 {
        let forehead = self.hairline + self.parting * point.x;
        let (side, nape) = if self.has_long_hair { (90.0, 90.0) } else { (-8.0, 55.0) };
        let edge =
            forehead + (side - forehead) * ramp(-68.0, -12.0, point.z) + (nape - side) * ramp(12.0, 55.0, point.z);
        edge - point.y
    }
}

/// A colour somewhere along a palette.
fn shade_of(palette: &[[f32; 3]], random: &mut Stream) -> Vec3 {
    let position = random.between(0.0, palette.len() as f32 - 1.001);
    let index = position as usize;
    Vec3::from(palette[index]).lerp(&Vec3::from(palette[index + 1]), position.fract())
}

/// Any colour, but seldom a loud one.
pub(super) fn colour(random: &mut Stream) -> Vec3 {
    let grey = random.between(0.2, 0.8);
    Vec3::from_fn(|_, _| grey + random.within(0.18))
}
