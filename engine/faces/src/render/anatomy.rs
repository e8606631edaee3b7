//! The shape of a head of standard proportions, and how a person's own departs from it.

use std::f32::consts::PI;

use super::expression::Expression;
use super::mesh::Mesh;
use super::person::{Build, Person};
use super::{MOUTH_Y, NOSE_TIP_Y, Vec3, bump, ramp};

/// Level cuts through the head, from crown to chin: y, half the width, and the z of the front and of the back.
const CUTS: [[f32; 4]; 15] = [
    [-112.0, 0.0, 8.0, 8.0],
    [-107.0, 26.0, -27.0, 41.0],
    [-93.0, 48.0, -57.0, 69.0],
    [-70.0, 64.0, -79.0, 89.0],
    [-42.0, 72.0, -90.0, 99.0],
    [-18.0, 74.0, -95.0, 101.0],
    [2.0, 74.0, -91.0, 98.0],
    [20.0, 73.0, -91.0, 91.0],
    [36.0, 70.0, -93.0, 80.0],
    [52.0, 66.0, -97.0, 64.0],
    [68.0, 61.0, -96.0, 44.0],
    [85.0, 52.0, -90.0, 22.0],
    [100.0, 39.0, -91.0, -6.0],
    [110.0, 23.0, -84.0, -36.0],
    [114.0, 0.0, -66.0, -66.0],
];
/// How far the cuts rise to the front in a head of zero pitch, in degrees. It aligns that zero with 300W-LP's.
const LEVEL_PITCH: f32 = 3.5;
const RINGS_PER_CUT: usize = 4;
const RING_LENGTH: usize = 52;

/// The points that bound a face's landmarks: brows, jaw, chin and the tip of the nose.
pub(super) fn outline(person: &Person, expression: &Expression) -> impl Iterator<Item = Vec3> {
    let sides =
        [[73.0, 5.0, -15.0], [58.0, 70.0, -25.0], [32.0, 102.0, -58.0], [52.0, -20.0, -68.0], [25.0, -25.0, -90.0]];
    let middle = [Vec3::new(0.0, 112.0, -78.0), Vec3::new(0.0, NOSE_TIP_Y, -92.0 - person.nose_height)];
    let points = sides.into_iter().flat_map(|[x, y, z]| [Vec3::new(x, y, z), Vec3::new(-x, y, z)]).chain(middle);
    points.map(|point| person.build.shape(with_jaw_dropped(point, expression)))
}

impl Build {
    /// Where a point of the standard head lies on this one.
    pub fn shape(&self, point: Vec3) -> Vec3 {
        let (x, y) = (point.x.abs(), point.y);
        let middle = bump(0.0, 70.0, x);
        let shares = [
            ramp(-15.0, -85.0, y),
            middle * bump(NOSE_TIP_Y, 34.0, y),
            middle * bump(MOUTH_Y, 36.0, y),
            ramp(66.0, 110.0, y),
        ];
        let shift: Vec3 = self.shifts.iter().zip(shares).map(|(shift, share)| shift * share).sum();
        let mut moved = point + shift * ramp(30.0, -60.0, point.z);
        moved.x *= 1.0 + (self.jaw - 1.0) * ramp(10.0, 80.0, y) * ramp(10.0, 50.0, x);
        let (point, (sin, cos)) = (moved.component_mul(&self.proportions), LEVEL_PITCH.to_radians().sin_cos());
        Vec3::new(point.x, cos * point.y + sin * point.z, cos * point.z - sin * point.y)
    }
}

pub(super) fn head(person: &Person, expression: &Expression) -> Mesh {
    // Points crowd towards the face, where the detail is.
    let around: Vec<(f32, f32)> = (0..RING_LENGTH)
        .map(|index| 2.0 * index as f32 / RING_LENGTH as f32 - 1.0)
        .map(|share| (PI * (0.4 * share + 0.6 * share.powi(3))).sin_cos())
        .collect();
    let hair = &person.hair;
    // Long hair's edge runs steeply across the rings, and would turn out jagged if it rose as fast.
    let rise = if hair.length.is_some() { 70.0 } else { 25.0 };
    let thickness = if person.hat.is_some() { hair.thickness.min(5.0) } else { hair.thickness };
    let points = (0..=(CUTS.len() - 1) * RINGS_PER_CUT).flat_map(|ring| {
        let [y, half_width, front, back] = cut(ring);
        // A face is flatter than an ellipse at the eyes, but not at the mouth.
        let flatness = 0.22 * ramp(70.0, 20.0, y);
        around.iter().map(move |&(sin, cos)| {
            let forward = cos + flatness * sin * sin * cos.max(0.0);
            let mut point = Vec3::new(half_width * sin, y, (front + back) / 2.0 - (back - front) / 2.0 * forward);
            let tufts = 1.0 + (0.25 + 0.4 * hair.curl) * person.noise.at(point.x / 22.0, (y + point.z) / 22.0);
            let hair = thickness * tufts * ramp(0.0, rise, hair.depth(point));
            if cos > 0.0 {
                point.z -= protrusion(person, expression, point.x.abs(), y);
            }
            with_jaw_dropped(point + point.normalize() * hair, expression)
        })
    });
    Mesh::new(points.collect(), RING_LENGTH)
}

fn with_jaw_dropped(point: Vec3, expression: &Expression) -> Vec3 {
    // A smile parts the lips more than the teeth.
    let drop = (expression.mouth_open - 6.0 * expression.smile.max(0.0)).max(0.0);
    let share = ramp(-6.0, 8.0, point.y - MOUTH_Y) * ramp(20.0, -80.0, point.z);
    point + Vec3::new(0.0, 1.0, 0.45) * drop * share
}

/// A Catmull-Rom spline through [`CUTS`].
fn cut(ring: usize) -> [f32; 4] {
    let (index, t) = (ring / RINGS_PER_CUT, (ring % RINGS_PER_CUT) as f32 / RINGS_PER_CUT as f32);
    let [a, b, c, d] = [0, 1, 2, 3].map(|offset| CUTS[(index + offset).clamp(1, CUTS.len()) - 1]);
    std::array::from_fn(|i| {
        let cubic = 3.0 * (b[i] - c[i]) + d[i] - a[i];
        let square = 2.0 * a[i] - 5.0 * b[i] + 4.0 * c[i] - d[i];
        b[i] + 0.5 * t * (c[i] - a[i] + t * (square + t * cubic))
    })
}

/// How far the face stands out from the bare skull, at `x` from its middle.
fn protrusion(person: &Person, expression: &Expression, x: f32, y: f32) -> f32 {
    let along = ((y + 6.0) / (NOSE_TIP_Y + 4.0)).clamp(0.0, 1.0);
    let ridge = person.nose_bridge * ramp(-16.0, 4.0, y) * (1.0 - along) + person.nose_height * along;
    let across = bump(0.0, person.nose_width * (0.72 + 0.28 * ramp(0.0, 35.0, y)), x);
    let nose = ridge * ramp(NOSE_TIP_Y + 16.0, NOSE_TIP_Y, y) * across;
    let wings = 8.0 * bump(person.nose_width * 0.55, 11.0, x) * bump(NOSE_TIP_Y + 4.0, 13.0, y);
    let sockets = -person.socket_depth * bump(person.eye_offset - 5.0, 29.0, x) * bump(-1.0, 22.0, y);
    let eyes = 3.5 * bump(person.eye_offset, 16.0, x) * bump(0.0, 11.0, y);
    let cheeks = (person.cheeks + 4.0 * expression.smile) * bump(42.0, 30.0, x) * bump(32.0, 30.0, y);
    let pout = 5.5 - 4.0 * expression.smile;
    let lips = bump(0.0, person.mouth_width * 1.4, x) * (pout * bump(MOUTH_Y, 19.0, y) - 2.0 * bump(MOUTH_Y, 5.0, y));
    nose + wings + sockets + eyes + cheeks + lips
}
