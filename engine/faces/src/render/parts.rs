//! The meshes that a person is made of, at standard proportions.

use std::f32::consts::TAU;

use super::expression::Expression;
use super::mesh::Mesh;
use super::paint::Material;
use super::person::{Glasses, Hat, Person};
use super::{Vec3, anatomy, ramp};

const LENS_WIDTH: f32 = 26.0;

/// The parts that turn with the head.
pub(super) fn of_head(person: &Person, expression: &Expression) -> Vec<(Mesh, Material)> {
    let mut parts = vec![(anatomy::head(person, expression), Material::Head)];
    parts.extend(person.hat.iter().flat_map(hat));
    for side in [-1.0, 1.0] {
        parts.push(match person.hair.length {
            Some(length) => (hanging_hair(person, length, side), Material::Hair),
            None => (ear(side), Material::Ear),
        });
        parts.extend(person.glasses.iter().flat_map(|glasses| half_of_glasses(person, glasses, side)));
    }
    parts
}

/// The parts that follow the head only a little.
pub(super) fn of_body(person: &Person) -> Vec<(Mesh, Material)> {
    let neck = Vec3::new(person.neck_radius, 160.0, person.neck_radius + 4.0);
    vec![
        (Mesh::ellipsoid(Vec3::new(0.0, 125.0, 10.0), neck, 10), Material::Body),
        (Mesh::ellipsoid(Vec3::new(0.0, 275.0, 22.0), Vec3::new(215.0, 135.0, 110.0), 12), Material::Body),
    ]
}

fn ear(side: f32) -> Mesh {
    // An ear stands off at its back and its top, and leans back.
    Mesh::ellipsoid(Vec3::zeros(), Vec3::new(6.0, 29.0, 16.0), 6)
        .moved(|point| point + Vec3::new(side * (76.0 + 0.45 * point.z - 0.15 * point.y), 15.0, 6.0 - 0.2 * point.y))
}

fn hanging_hair(person: &Person, length: f32, side: f32) -> Mesh {
    let (hair, top) = (&person.hair, if person.hat.is_some() { -55.0 } else { -90.0 });
    // The two sides differ, as hair is seldom symmetric.
    let front = hair.front + 25.0 + 25.0 * person.noise.at(9.0 * side, 0.0);
    let radii = Vec3::new(36.0 + hair.thickness, (length - top) / 2.0, (105.0 - front) / 2.0);
    let centre = Vec3::new(side * 42.0, (length + top) / 2.0, (105.0 + front) / 2.0);
    Mesh::ellipsoid(Vec3::zeros(), radii, 12).moved(|point| {
        let waves = 1.0 + (0.1 + 0.2 * hair.curl) * person.noise.at((point.x + point.z) / 25.0 + side, point.y / 35.0);
        // It hangs straighter than an ellipsoid.
        let width = waves * (1.0 + 0.5 * ramp(0.2, 1.0, point.y / radii.y));
        centre + Vec3::new(point.x * width, point.y, point.z * width)
    })
}

fn hat(hat: &Hat) -> Vec<(Mesh, Material)> {
    let worn = |point: Vec3| point + Vec3::new(0.0, hat.edge + 18.0 + 0.18 * point.z, 3.0);
    let crown = Mesh::ellipsoid(Vec3::zeros(), Vec3::new(87.0, hat.height, 110.0), 12);
    let mut parts = vec![(crown.moved(|point| worn(Vec3::new(point.x, point.y.min(0.0), point.z))), Material::Hat)];
    let [sides, front] = hat.brim;
    if front > 0.0 {
        let radii = Vec3::new(84.0 + sides, 3.0, 105.0 + (front + sides) / 2.0);
        let brim = Mesh::ellipsoid(Vec3::new(0.0, -2.0, (sides - front) / 2.0), radii, 10);
        parts.push((brim.moved(worn), Material::Hat));
    }
    parts
}

/// A rim, half of the bridge, an arm, and the lens if it is dark.
fn half_of_glasses(person: &Person, glasses: &Glasses, side: f32) -> Vec<(Mesh, Material)> {
    let (middle, lens_height) = (person.eye_offset + 1.0, glasses.lens_height);
    let on_front = |x: f32, y: f32| Vec3::new(side * x, y, -102.0 + x * x / 260.0);
    let on_lens = |across: f32, down: f32| {
        let squared_off = |value: f32| value * (1.25 - 0.25 * value * value);
        on_front(middle + side * LENS_WIDTH * squared_off(across), 3.0 + lens_height * squared_off(down))
    };
    let rim = Vec::from_iter((0..=18).map(|step| (TAU * step as f32 / 18.0).sin_cos()).map(|(y, x)| on_lens(x, y)));
    let bridge = [on_front(0.0, -5.0), on_front(middle + 1.0 - LENS_WIDTH, -3.0)];
    let arm = [
        on_front(middle + LENS_WIDTH, -4.0),
        Vec3::new(side * 70.0, -5.0, -78.0),
        Vec3::new(side * 78.0, -7.0, -20.0),
        Vec3::new(side * 77.0, -8.0, 8.0),
    ];
    let wires = [(&rim[..], Vec3::z()), (&bridge, Vec3::z()), (&arm, Vec3::y())];
    let mut parts = Vec::from(wires.map(|(path, across)| Mesh::wire(path, glasses.wire_radius, across)));
    if glasses.is_dark {
        let disc = Mesh::ellipsoid(Vec3::zeros(), Vec3::repeat(1.0), 8);
        parts.push(disc.moved(|point| on_lens(point.x, point.y) + Vec3::z() * 2.0 * point.z));
    }
    parts.into_iter().map(|mesh| (mesh, Material::Glasses)).collect()
}
