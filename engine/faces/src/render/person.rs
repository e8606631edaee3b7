//! What differs between rendered persons.

use super::noise::Noise;
use super::{Vec3, ramp};
use crate::random::{Draw, Stream, stream};

/// From light to dark.
const SKINS: [[f32; 3]; 5] =
    [[0.95, 0.80, 0.73], [0.90, 0.69, 0.58], [0.82, 0.60, 0.47], [0.64, 0.44, 0.32], [0.38, 0.25, 0.19]];
/// Black, brown, auburn, blond and grey.
const HAIRS: [[f32; 3]; 7] = [
    [0.06, 0.055, 0.06],
    [0.10, 0.08, 0.07],
    [0.16, 0.11, 0.08],
    [0.30, 0.20, 0.13],
    [0.46, 0.29, 0.17],
    [0.74, 0.61, 0.42],
    [0.7, 0.7, 0.7],
];
const IRISES: [[f32; 3]; 4] = [[0.09, 0.06, 0.04], [0.18, 0.10, 0.05], [0.28, 0.25, 0.15], [0.28, 0.38, 0.47]];

pub(super) struct Person {
    pub build: Build,
    pub nose_height: f32,
    pub nose_width: f32,
    /// How far the bridge of the nose stands out between the eyes.
    pub nose_bridge: f32,
    pub socket_depth: f32,
    pub cheeks: f32,
    /// From the middle of the face to that of an eye.
    pub eye_offset: f32,
    pub eye_opening: f32,
    /// How much the outer corners of the eyes rise, as a slope.
    pub eye_slant: f32,
    /// How dark the lashes and lids are, from 0 to 1.
    pub eye_shadow: f32,
    pub brow_height: f32,
    pub brow_arch: f32,
    pub brow_thickness: f32,
    pub brow_density: f32,
    pub mouth_width: f32,
    pub lip_thickness: f32,
    /// How deep the lines and how uneven the skin is, from 0 to 1.
    pub age: f32,
    /// From 0 for shaved to 1 for a full beard.
    pub beard: f32,
    /// How far the beard reaches to either side.
    pub beard_width: f32,
    pub hair: Hair,
    pub glasses: Option<Glasses>,
    pub hat: Option<Hat>,
    pub neck_radius: f32,
    /// The y at which the shirt begins below the chin.
    pub neckline: f32,
    /// The strength of the pattern on shirt and hat.
    pub pattern: f32,
    pub skin: Vec3,
    pub lips: Vec3,
    pub iris: Vec3,
    pub shirt: Vec3,
    pub noise: Noise,
}

/// How a head departs from the standard one.
pub(super) struct Build {
    /// Factors on the head's width, height and depth.
    pub proportions: Vec3,
    /// A factor on the width of the jaw.
    pub jaw: f32,
    /// How far the forehead, the nose, the mouth and the chin are moved.
    pub shifts: [Vec3; 4],
}

pub(super) struct Hair {
    /// The y of the hair's edge above the forehead.
    pub line: f32,
    /// How far that edge slopes across the forehead.
    pub parting: f32,
    /// How far single locks reach past that edge.
    pub raggedness: f32,
    pub thickness: f32,
    /// The y down to which hair hangs, if it covers the ears.
    pub length: Option<f32>,
    /// The z of the edge of hanging hair.
    pub front: f32,
    /// From 0 for straight hair to 1 for curls.
    pub curl: f32,
    pub colour: Vec3,
}

pub(super) struct Glasses {
    /// Half the height of a lens.
    pub lens_height: f32,
    pub wire_radius: f32,
    pub is_dark: bool,
    pub colour: Vec3,
}

pub(super) struct Hat {
    /// The y of its edge on the forehead.
    pub edge: f32,
    pub height: f32,
    /// How far its brim stands out to the sides, and to the front.
    pub brim: [f32; 2],
    pub colour: Vec3,
}

impl Person {
    pub fn draw(random: &mut Stream) -> Self {
        let (hair, skin) = (Hair::draw(random), shade_of(&SKINS, random));
        let has_beard = random.chance(0.4) && hair.length.is_none();
        let make_up = if hair.length.is_some() { random.between(0.0, 1.0) } else { random.between(0.0, 0.3) };
        let redness = random.between(0.0, 0.15) + 0.35 * make_up * make_up;
        Self {
            build: Build::draw(random),
            nose_height: random.between(18.0, 27.0),
            nose_width: random.between(18.0, 26.0),
            nose_bridge: random.between(0.0, 6.0),
            socket_depth: random.between(5.0, 13.0),
            cheeks: random.between(1.0, 8.0),
            eye_offset: random.between(29.5, 34.5),
            eye_opening: random.between(3.6, 5.8),
            eye_slant: random.between(-0.06, 0.14),
            eye_shadow: make_up,
            brow_height: random.between(15.0, 23.0),
            brow_arch: random.between(0.003, 0.013),
            brow_thickness: random.between(2.0, 5.0) - make_up,
            brow_density: random.between(0.35, 1.0),
            mouth_width: random.between(22.0, 28.0),
            lip_thickness: random.between(5.0, 11.0),
            age: random.between(0.0, 1.0) * (1.0 - 0.6 * make_up),
            beard: if has_beard { random.between(0.15, 1.0) } else { 0.0 },
            beard_width: random.between(25.0, 130.0),
            hair,
            glasses: random.chance(0.2).then(|| Glasses::draw(random)),
            hat: random.chance(0.15).then(|| Hat::draw(random)),
            neck_radius: random.between(46.0, 62.0),
            neckline: random.between(115.0, 230.0),
            pattern: random.between(0.0, 1.0).powi(2),
            skin,
            lips: skin.component_mul(&Vec3::new(0.88, 0.72 - redness, 0.76 - redness)),
            iris: shade_of(&IRISES, random),
            shirt: colour(random),
            noise: Noise::draw(random),
        }
    }

    /// One of average shape, with short hair.
    pub fn typical() -> Self {
        let person = Self::draw(&mut stream(0, "person", "typical"));
        Self {
            build: Build::STANDARD,
            nose_height: 22.0,
            nose_width: 22.0,
            nose_bridge: 3.0,
            socket_depth: 9.0,
            cheeks: 4.0,
            eye_offset: 32.0,
            mouth_width: 25.0,
            hair: Hair { line: -65.0, parting: 0.0, thickness: 10.0, length: None, curl: 0.0, ..person.hair },
            hat: None,
            ..person
        }
    }
}

impl Build {
    pub const STANDARD: Self =
        Self { proportions: Vec3::new(1.0, 1.0, 1.0), jaw: 1.0, shifts: [Vec3::new(0.0, 0.0, 0.0); 4] };

    fn draw(random: &mut Stream) -> Self {
        let reaches = [[1.0, 8.0, 5.0], [1.5, 3.5, 1.5], [1.0, 3.5, 4.0], [2.0, 7.0, 6.0]];
        let shifts = reaches.map(|reach| Vec3::from(reach.map(|reach| random.within(reach))));
        // A child's face is short below the eyes.
        let youth = random.between(0.0, 1.0).powi(3);
        let as_child = [[-5.0, -4.0], [-7.0, 3.0], [-12.0, 3.0], [-19.0, 6.0]].map(|[y, z]| Vec3::new(0.0, y, z));
        Self {
            proportions: Vec3::from_fn(|_, _| 1.0 + random.within(0.07)),
            jaw: random.between(0.86, 1.16),
            shifts: std::array::from_fn(|part| shifts[part] + youth * as_child[part]),
        }
    }
}

impl Hair {
    fn draw(random: &mut Stream) -> Self {
        let length = random.chance(0.45).then(|| random.between(70.0, 240.0));
        let is_balding = random.chance(0.15) && length.is_none();
        let fringe = if random.chance(0.25) { random.between(10.0, 45.0) } else { 0.0 };
        Self {
            line: if is_balding { random.between(-150.0, -85.0) } else { random.between(-80.0, -58.0) + fringe },
            parting: random.within(if length.is_some() { 0.6 } else { 0.15 }),
            raggedness: random.between(2.0, 7.0) + 0.3 * fringe,
            thickness: if is_balding { 2.0 } else { random.between(if length.is_some() { 8.0 } else { 2.0 }, 22.0) },
            length,
            front: random.between(-72.0, -25.0),
            curl: random.between(0.0, 1.0).powi(2),
            colour: shade_of(&HAIRS, random),
        }
    }

    /// How far a point of the head lies inside the hair's edge. It is negative on bare skin.
    pub fn depth(&self, point: Vec3) -> f32 {
        let forehead = self.line + self.parting * point.x;
        let edge = if self.length.is_some() {
            forehead + (100.0 - forehead) * ramp(self.front - 25.0, self.front + 25.0, point.z)
        } else {
            let temple = (-8.0 - forehead) * ramp(-70.0, -20.0, point.z) * ramp(30.0, 60.0, point.x.abs());
            let sideburn = 25.0 * ramp(-42.0, -30.0, point.z) * ramp(-10.0, -20.0, point.z) * ramp(-40.0, 0.0, point.y);
            let nape = ramp(12.0, 55.0, point.z);
            (forehead + temple + sideburn) * (1.0 - nape) + 55.0 * nape
        };
        edge - point.y
    }
}

impl Glasses {
    fn draw(random: &mut Stream) -> Self {
        Self {
            lens_height: random.between(13.0, 22.0),
            wire_radius: random.between(0.7, 2.4),
            is_dark: random.chance(0.35),
            colour: colour(random) * 0.45,
        }
    }
}

impl Hat {
    fn draw(random: &mut Stream) -> Self {
        let brim = random.between(15.0, 65.0);
        let kinds = [[0.0, 0.0], [0.0, brim], [brim, brim]];
        Self {
            edge: random.between(-62.0, -28.0),
            height: random.between(85.0, 120.0),
            brim: kinds[random.between(0.0, 2.99) as usize],
            colour: colour(random),
        }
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
    let (grey, loudness) = (random.between(0.05, 0.9), random.between(0.02, 0.25));
    Vec3::from_fn(|_, _| (grey + random.within(loudness)).max(0.02))
}
