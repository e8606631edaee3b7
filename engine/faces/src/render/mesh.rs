//! Surfaces made of rings of points.

use std::f32::consts::{PI, TAU};

use super::Vec3;

/// Rings from top to bottom. Each starts at the back and passes the front from left to right.
pub(super) struct Mesh {
    pub points: Vec<Vec3>,
    ring_length: usize,
}

impl Mesh {
    pub fn new(points: Vec<Vec3>, ring_length: usize) -> Self {
        Self { points, ring_length }
    }

    pub fn ellipsoid(centre: Vec3, radii: Vec3, rings: usize) -> Self {
        let circle = circle(2 * rings);
        let points = (0..=rings).flat_map(|ring| {
            let (radius, height) = (PI * ring as f32 / rings as f32).sin_cos();
            circle.iter().map(move |&(x, z)| centre + Vec3::new(x * radius, -height, z * radius).component_mul(&radii))
        });
        Self::new(points.collect(), circle.len())
    }

    /// A wire along a path that never runs along `across`.
    pub fn wire(path: &[Vec3], radius: f32, across: Vec3) -> Self {
        let circle = circle(5);
        let points = path.iter().enumerate().flat_map(|(index, &centre)| {
            let along = (path[(index + 1).min(path.len() - 1)] - path[index.saturating_sub(1)]).normalize();
            let third = across.cross(&along).normalize();
            circle.iter().map(move |&(x, z)| centre + (along.cross(&third) * x + third * z) * radius)
        });
        Self::new(points.collect(), circle.len())
    }

    pub fn moved(mut self, to: impl Fn(Vec3) -> Vec3) -> Self {
        self.points.iter_mut().for_each(|point| *point = to(*point));
        self
    }

    /// Outward, and not of unit length.
    pub fn normals(&self) -> Vec<Vec3> {
        let mut normals = vec![Vec3::zeros(); self.points.len()];
        for corners in self.triangles() {
            let [a, b, c] = corners.map(|corner| self.points[corner]);
            let normal = (c - a).cross(&(b - a));
            corners.iter().for_each(|&corner| normals[corner] += normal);
        }
        normals
    }

    /// Indices of points, clockwise in the image when seen from outside.
    pub fn triangles(&self) -> impl Iterator<Item = [usize; 3]> {
        let length = self.ring_length;
        (0..self.points.len() - length).step_by(length).flat_map(move |first| {
            (first..first + length).flat_map(move |at| {
                let next = if at + 1 == first + length { first } else { at + 1 };
                [[at, next, next + length], [at, next + length, at + length]]
            })
        })
    }
}

/// The x and z of points on the unit circle, in the order of a ring.
fn circle(count: usize) -> Vec<(f32, f32)> {
    (0..count).map(|index| (TAU * index as f32 / count as f32).sin_cos()).map(|(sin, cos)| (-sin, cos)).collect()
}
