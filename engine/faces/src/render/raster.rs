//! Finds the nearest surface at each pixel, and what lies in shadow.

use nalgebra::Rotation3;

use super::mesh::Mesh;
use super::paint::Material;
use super::{Vec3, ramp};
use crate::zbuffer::ZBuffer;

/// The side of the depth image that is taken from the lamp.
const SHADOW_SIDE: usize = 96;

/// From a part's own frame to the image's, whose side is 1.
pub(super) struct Placement {
    pub rotation: Rotation3<f32>,
    pub scale: f32,
    pub origin: Vec3,
    /// The image's side over the camera's distance. At 0 the view is orthographic.
    pub perspective: f32,
}

impl Placement {
    pub fn place(&self, point: Vec3) -> Vec3 {
        let point = self.origin + self.rotation * point * self.scale;
        let [x, y] = [point.x, point.y].map(|at| 0.5 + (at - 0.5) / (1.0 + self.perspective * point.z));
        Vec3::new(x, y, point.z)
    }
}

/// A point of a surface.
#[derive(Clone, Copy)]
pub(super) struct Surface {
    pub material: Material,
    /// On the part at standard proportions, where it is painted.
    pub point: Vec3,
    /// In the image's frame.
    pub normal: Vec3,
    /// In pixels of the depth image from the lamp.
    from_lamp: Vec3,
}

pub(super) struct Raster {
    corners: Vec<Surface>,
    nearest: ZBuffer,
    /// From the image's frame to that of a camera at the lamp.
    to_lamp: Rotation3<f32>,
    nearest_to_lamp: ZBuffer,
}

impl Raster {
    /// `lamp` points towards the lamp, which is not straight behind the person.
    pub fn new(side: usize, lamp: Vec3) -> Self {
        let to_lamp = Rotation3::rotation_between(&lamp, &-Vec3::z()).unwrap_or_default();
        Self { corners: Vec::new(), nearest: ZBuffer::new(side), to_lamp, nearest_to_lamp: ZBuffer::new(SHADOW_SIDE) }
    }

    /// Adds a mesh, each of whose points `place` takes to the image's frame.
    pub fn add(&mut self, mesh: Mesh, material: Material, place: impl Fn(Vec3) -> Vec3) {
        let (first, points, middle) = (self.corners.len(), mesh.points.clone(), Vec3::new(0.5, 0.5, 0.0));
        let placed = mesh.moved(place);
        for ((point, normal), position) in points.into_iter().zip(placed.normals()).zip(&placed.points) {
            let from_lamp = (self.to_lamp * (position - middle) + middle) * SHADOW_SIDE as f32;
            self.corners.push(Surface { material, point, normal: normal / (normal.norm() + 1e-12), from_lamp });
        }
        let side = self.nearest.side() as f32;
        for corners in placed.triangles() {
            let numbers = corners.map(|corner| (first + corner) as u32);
            self.nearest.fill(corners.map(|corner| placed.points[corner] * side), numbers);
            self.nearest_to_lamp.fill(corners.map(|corner| self.corners[first + corner].from_lamp), numbers);
        }
    }

    pub fn surface(&self, column: usize, row: usize) -> Option<Surface> {
        self.nearest.hit(column, row).map(|hit| {
            let normal = hit.mix(|corner| self.corners[corner].normal);
            Surface {
                material: self.corners[hit.corners[0] as usize].material,
                point: hit.mix(|corner| self.corners[corner].point),
                normal: normal * (1.0 / (normal.norm() + 1e-9)),
                from_lamp: hit.mix(|corner| self.corners[corner].from_lamp),
            }
        })
    }

    /// From 0 where the lamp reaches the surface to 1 where it does not.
    pub fn shadow(&self, surface: &Surface) -> f32 {
        // A step off the surface keeps it from shading itself.
        let point = surface.from_lamp + self.to_lamp * surface.normal;
        let [columns, rows] = [point.x, point.y].map(|at| {
            let at = (at - 0.5).clamp(0.0, SHADOW_SIDE as f32 - 1.001);
            let (cell, share) = (at as u32, at - at as u32 as f32);
            [(cell as usize, 1.0 - share), (cell as usize + 1, share)]
        });
        let hidden =
            |column, row| self.nearest_to_lamp.hit(column, row).map_or(0.0, |hit| ramp(0.5, 3.0, point.z - hit.depth));
        rows.iter()
            .map(|&(row, down)| {
                down * columns.iter().map(|&(column, across)| across * hidden(column, row)).sum::<f32>()
            })
            .sum()
    }
}
