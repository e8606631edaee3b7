//! Finds the nearest triangle at each pixel of a square.

use nalgebra::Vector3;

/// A point of a triangle.
#[derive(Clone, Copy)]
pub(crate) struct Hit {
    pub depth: f32,
    pub corners: [u32; 3],
    /// Those of the second and the third corner.
    weights: [f32; 2],
}

impl Hit {
    /// What lies here between the `values` of the corners.
    #[inline]
    pub fn mix(&self, value: impl Fn(usize) -> Vector3<f32>) -> Vector3<f32> {
        let ([a, b, c], [u, v]) = (self.corners.map(|corner| value(corner as usize)), self.weights);
        a * (1.0 - u - v) + b * u + c * v
    }
}

pub(crate) struct ZBuffer {
    side: usize,
    hits: Vec<Hit>,
}

impl ZBuffer {
    pub fn new(side: usize) -> Self {
        Self { side, hits: vec![Hit { depth: f32::INFINITY, corners: [0; 3], weights: [0.0; 2] }; side * side] }
    }

    pub fn side(&self) -> usize {
        self.side
    }

    /// Draws a triangle, in pixels, if it is clockwise. `corners` are the caller's numbers for its points.
    #[inline]
    pub fn fill(&mut self, [a, b, c]: [Vector3<f32>; 3], corners: [u32; 3]) {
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

    /// Row by row.
    pub fn hits(&self) -> impl Iterator<Item = Option<&Hit>> {
        self.hits.iter().map(|hit| hit.depth.is_finite().then_some(hit))
    }

    pub fn hit(&self, column: usize, row: usize) -> Option<&Hit> {
        Some(&self.hits[row * self.side + column]).filter(|hit| hit.depth.is_finite())
    }
}
