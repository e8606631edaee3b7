//! Finds the nearest surface at each pixel.

use nalgebra::Rotation3;

use super::Vec3;
use super::mesh::Mesh;
use super::paint::Material;
use crate::zbuffer::ZBuffer;

/// From a part's own frame to the image's, whose side is 1.
pub(super) struct Placement {
    pub rotation: Rotation3<f32>,
    pub scale: f32,
    pub origin: Vec3,
}

impl Placement {
    pub fn place(&self, point: Vec3) -> Vec3 {
        self.origin + self.rotation * point * self.scale
    }
}

/// A point of a surface.
#[derive(Clone, Copy)]
pub(super) struct Surface {
    pub material: Material,
    /// In the part's own frame.
    pub point: Vec3,
    /// In the image's frame, and not of unit length.
    pub normal: Vec3,
}

pub(super) struct Raster {
    corners: Vec<Surface>,
    nearest: ZBuffer,
}

impl Raster {
    pub fn new(side: usize) -> Self {
        Self { corners: Vec::new(), nearest: ZBuffer::new(side) }
    }

    /// Adds a mesh, stretched by `proportions` before it is placed.
    pub fn add(&mut self, mesh: &Mesh, material: Material, proportions: Vec3, placement: &Placement) {
        let first = self.corners.len();
        self.corners.extend(mesh.points.iter().zip(mesh.normals()).map(|(&point, normal)| Surface {
            material,
            point,
            normal: placement.rotation * normal.component_div(&proportions) / (normal.norm() + 1e-9),
        }));
        let place = |point: &Vec3| placement.place(point.component_mul(&proportions)) * self.nearest.side() as f32;
        let placed: Vec<Vec3> = mesh.points.iter().map(place).collect();
        mesh.triangles().for_each(|corners| {
            self.nearest.fill(corners.map(|corner| placed[corner]), corners.map(|corner| (first + corner) as u32));
        });
    }

    pub fn surface(&self, column: u32, row: u32) -> Option<Surface> {
        self.nearest.hit(column as usize, row as usize).map(|hit| Surface {
            material: self.corners[hit.corners[0] as usize].material,
            point: hit.mix(|corner| self.corners[corner].point),
            normal: hit.mix(|corner| self.corners[corner].normal),
        })
    }
}
