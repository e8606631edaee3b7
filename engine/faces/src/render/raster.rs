//! Finds the nearest surface at each pixel.

use nalgebra::Rotation3;

use super::Vec3;
use super::mesh::Mesh;
use super::paint::Material;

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

#[derive(Clone, Copy)]
struct Hit {
    depth: f32,
    corners: [u32; 3],
    /// Those of the second and the third corner.
    weights: [f32; 2],
}

pub(super) struct Raster {
    side: usize,
    corners: Vec<Surface>,
    hits: Vec<Hit>,
}

impl Raster {
    pub fn new(side: usize) -> Self {
        let nothing = Hit { depth: f32::INFINITY, corners: [0; 3], weights: [0.0; 2] };
        Self { side, corners: Vec::new(), hits: vec![nothing; side * side] }
    }

    /// Adds a mesh, stretched by `proportions` before it is placed.
    pub fn add(&mut self, mesh: &Mesh, material: Material, proportions: Vec3, placement: &Placement) {
        let first = self.corners.len();
        self.corners.extend(mesh.points.iter().zip(mesh.normals()).map(|(&point, normal)| Surface {
            material,
            point,
            normal: placement.rotation * normal.component_div(&proportions) / (normal.norm() + 1e-9),
        }));
        let place = |point: &Vec3| placement.place(point.component_mul(&proportions)) * self.side as f32;
        let placed: Vec<Vec3> = mesh.points.iter().map(place).collect();
        mesh.triangles().for_each(|corners| {
            self.fill(corners.map(|corner| placed[corner]), corners.map(|corner| (first + corner) as u32));
        });
    }

    fn fill(&mut self, [a, b, c]: [Vec3; 3], corners: [u32; 3]) {
        let (ab, ac) = (b - a, c - a);
        let area = ab.x * ac.y - ab.y * ac.x;
        if area <= 0.0 {
            return;
        }
        let centres = |a: f32, b: f32, c: f32| {
            (a.min(b).min(c) + 0.5) as usize..((a.max(b).max(c) + 0.5) as usize).min(self.side)
        };
        let (columns, rows, per_area) = (centres(a.x, b.x, c.x), centres(a.y, b.y, c.y), 1.0 / area);
        for row in rows {
            for column in columns.clone() {
                let (x, y) = (column as f32 + 0.5 - a.x, row as f32 + 0.5 - a.y);
                let weights = [(x * ac.y - y * ac.x) * per_area, (ab.x * y - ab.y * x) * per_area];
                let depth = a.z + weights[0] * ab.z + weights[1] * ac.z;
                let hit = &mut self.hits[row * self.side + column];
                // The allowance closes cracks that rounding would leave between neighbours.
                if weights[0].min(weights[1]).min(1.0 - weights[0] - weights[1]) >= -1e-4 && depth < hit.depth {
                    *hit = Hit { depth, corners, weights };
                }
            }
        }
    }

    pub fn surface(&self, column: u32, row: u32) -> Option<Surface> {
        let Hit { depth, corners, weights: [u, v] } = self.hits[row as usize * self.side + column as usize];
        depth.is_finite().then(|| {
            let [a, b, c] = corners.map(|corner| &self.corners[corner as usize]);
            Surface {
                material: a.material,
                point: a.point * (1.0 - u - v) + b.point * u + c.point * v,
                normal: a.normal * (1.0 - u - v) + b.normal * u + c.normal * v,
            }
        })
    }
}
