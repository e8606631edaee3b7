//! The shapes that a person is made of, in a head of standard proportions.

use std::f32::consts::{PI, TAU};

use super::mesh::Mesh;
use super::paint::Material;
use super::person::Person;
use super::{MOUTH_Y, NOSE_TIP_Y, Vec3, bump, ramp};

/// Level cuts through the head, from crown to chin: y, half the width, and the z of the front and of the back.
const CUTS: [[f32; 4]; 15] = [
    [-112.0, 0.0, 8.0, 8.0],
    [-107.0, 26.0, -27.0, 41.0],
    [-93.0, 48.0, -57.0, 69.0],
    [-70.0, 65.0, -79.0, 89.0],
    [-42.0, 74.0, -90.0, 99.0],
    [-18.0, 76.0, -94.0, 101.0],
    [2.0, 75.0, -91.0, 98.0],
    [20.0, 73.0, -91.0, 91.0],
    [36.0, 70.0, -92.0, 80.0],
    [52.0, 66.0, -95.0, 64.0],
    [68.0, 61.0, -94.0, 44.0],
    [85.0, 52.0, -89.0, 20.0],
    [100.0, 39.0, -89.0, -12.0],
    [110.0, 23.0, -82.0, -42.0],
    [114.0, 0.0, -66.0, -66.0],
];
const RINGS_PER_CUT: usize = 4;
const RING_LENGTH: usize = 52;

/// The points that bound a face's landmarks: brows, jaw, chin and the tip of the nose.
pub(super) fn outline(person: &Person) -> impl Iterator<Item = Vec3> {
    let sides =
        [[73.0, 5.0, -15.0], [58.0, 70.0, -25.0], [32.0, 102.0, -58.0], [52.0, -20.0, -68.0], [25.0, -25.0, -90.0]];
    let middle = [Vec3::new(0.0, 112.0, -78.0), Vec3::new(0.0, NOSE_TIP_Y, -92.0 - person.nose_height)];
    let points = sides.into_iter().flat_map(|[x, y, z]| [Vec3::new(x, y, z), Vec3::new(-x, y, z)]).chain(middle);
    points.map(|point| point.component_mul(&person.proportions))
}

/// The parts that turn with the head.
pub(super) fn head_parts(person: &Person) -> Vec<(Mesh, Material)> {
    let mut parts = vec![(head(person), Material::Head)];
    if person.has_long_hair {
        let radii = Vec3::new(78.0, 118.0, 66.0).add_scalar(person.hair_thickness);
        parts.push((Mesh::ellipsoid(Vec3::new(0.0, 25.0, 36.0), radii, 14), Material::Hair));
    }
    for side in [-1.0, 1.0] {
        if !person.has_long_hair {
            let mut ear = Mesh::ellipsoid(Vec3::new(side * 77.0, 14.0, 6.0), Vec3::new(7.0, 28.0, 16.0), 6);
            // An ear stands off at its back and its top.
            ear.points.iter_mut().for_each(|point| point.x += side * (0.4 * (point.z - 6.0) - 0.1 * (point.y - 14.0)));
            parts.push((ear, Material::Ear));
        }
        if let Some(lens_height) = person.glasses {
            parts.extend(half_of_glasses(person, lens_height, side).map(|wire| (wire, Material::Frames)));
        }
    }
    parts
}

/// The parts that follow the head only a little.
pub(super) fn body_parts() -> Vec<(Mesh, Material)> {
    vec![
        (Mesh::ellipsoid(Vec3::new(0.0, 115.0, 14.0), Vec3::new(50.0, 135.0, 52.0), 10), Material::Neck),
        (Mesh::ellipsoid(Vec3::new(0.0, 275.0, 22.0), Vec3::new(205.0, 122.0, 105.0), 14), Material::Shirt),
    ]
}

pub(super) fn head(person: &Person) -> Mesh {
    // Points crowd towards the face, where the detail is.
    let around: Vec<(f32, f32)> = (0..RING_LENGTH)
        .map(|index| 2.0 * index as f32 / RING_LENGTH as f32 - 1.0)
        .map(|share| (PI * (0.4 * share + 0.6 * share.powi(3))).sin_cos())
        .collect();
    // Long hair's edge runs steeply across the rings, and would turn out jagged if it rose as fast.
    let rise = if person.has_long_hair { 70.0 } else { 18.0 };
    let points = (0..=(CUTS.len() - 1) * RINGS_PER_CUT).flat_map(|ring| {
        let [y, half_width, front, back] = cut(ring);
        let half_width = half_width * (1.0 + (person.jaw - 1.0) * ramp(10.0, 80.0, y));
        around.iter().map(move |&(sin, cos)| {
            // A face is flatter than an ellipse.
            let forward = cos + 0.18 * sin * sin * cos.max(0.0);
            let mut point = Vec3::new(half_width * sin, y, (front + back) / 2.0 - (back - front) / 2.0 * forward);
            let hair = person.hair_thickness * ramp(0.0, rise, person.depth_in_hair(point));
            if cos > 0.0 {
                point.z -= protrusion(person, point.x.abs(), y);
            }
            point + point.normalize() * hair
        })
    });
    Mesh::new(points.collect(), RING_LENGTH)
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
fn protrusion(person: &Person, x: f32, y: f32) -> f32 {
    let nose_profile = ((y + 12.0) / (NOSE_TIP_Y + 12.0)).clamp(0.0, 1.0) * ramp(NOSE_TIP_Y + 15.0, NOSE_TIP_Y, y);
    let nose = person.nose_height * nose_profile * bump(0.0, person.nose_width * (0.7 + 0.3 * ramp(0.0, 35.0, y)), x);
    let wings = 7.0 * bump(person.nose_width * 0.55, 12.0, x) * bump(NOSE_TIP_Y + 4.0, 12.0, y);
    let sockets = -7.0 * bump(person.eye_offset - 4.0, 27.0, x) * bump(-2.0, 19.0, y);
    let cheeks = 4.0 * bump(44.0, 30.0, x) * bump(30.0, 30.0, y);
    let lips = 5.0 * bump(0.0, person.mouth_width * 1.5, x) * bump(MOUTH_Y, 16.0, y);
    nose + wings + sockets + cheeks + lips
}

/// A rim, half of the bridge, and an arm.
fn half_of_glasses(person: &Person, lens_height: f32, side: f32) -> [Mesh; 3] {
    const LENS_WIDTH: f32 = 25.0;
    const RADIUS: f32 = 1.9;
    let on_front = |x: f32, y: f32| Vec3::new(side * x, y, -104.0 + x * x / 260.0);
    let rim = Vec::from_iter((0..=18).map(|step| {
        let (sin, cos) = (TAU * step as f32 / 18.0).sin_cos();
        let squared_off = |value: f32| value * (1.25 - 0.25 * value * value);
        on_front(person.eye_offset + 1.0 + LENS_WIDTH * squared_off(cos), 2.0 + lens_height * squared_off(sin))
    }));
    let bridge = [on_front(0.0, -5.0), on_front(person.eye_offset + 2.0 - LENS_WIDTH, -3.0)];
    let hinge = on_front(person.eye_offset + LENS_WIDTH, -4.0);
    let arm = [
        hinge,
        Vec3::new(side * 70.0, -5.0, -78.0),
        Vec3::new(side * 80.0, -7.0, -20.0),
        Vec3::new(side * 79.0, -8.0, 8.0),
    ];
    [Mesh::wire(&rim, RADIUS, Vec3::z()), Mesh::wire(&bridge, RADIUS, Vec3::z()), Mesh::wire(&arm, RADIUS, Vec3::y())]
}
