//! Finds the nearest triangle at each pixel of a square.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16, u32x16};
use nalgebra::Vector3;

/// The side of a tile, whose pixels are tested against a triangle together.
const TILE: usize = 4;
const TILE_PIXELS: usize = TILE * TILE;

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
    #[inline(always)]
    pub fn mix(&self, value: impl Fn(usize) -> Vector3<f32>) -> Vector3<f32> {
        let ([a, b, c], [u, v]) = (self.corners, self.weights);
        value(a as usize) * (1.0 - u - v) + value(b as usize) * u + value(c as usize) * v
    }
}

/// Row by row.
#[derive(Clone)]
struct Tile {
    depths: [f32; TILE_PIXELS],
    weights: [[f32; TILE_PIXELS]; 2],
    /// Places in [`ZBuffer::triangles`].
    triangles: [u32; TILE_PIXELS],
}

pub(crate) struct ZBuffer {
    side: usize,
    tiles: Vec<Tile>,
    triangles: Vec<[u32; 3]>,
    level: Level,
}

impl ZBuffer {
    pub fn new(side: usize) -> Self {
        let empty = Tile { depths: [f32::INFINITY; _], weights: [[0.0; _]; 2], triangles: [0; _] };
        Self { side, tiles: vec![empty; side.div_ceil(TILE).pow(2)], triangles: Vec::new(), level: Level::new() }
    }

    pub fn side(&self) -> usize {
        self.side
    }

    /// Draws a triangle, in pixels, if it is clockwise. `corners` are the caller's numbers for its points.
    #[inline]
    pub fn fill(&mut self, points: [Vector3<f32>; 3], corners: [u32; 3]) {
        dispatch!(self.level, simd => self.fill_with(simd, points, corners));
    }

    #[inline(always)]
    fn fill_with<S: Simd>(&mut self, simd: S, [a, b, c]: [Vector3<f32>; 3], corners: [u32; 3]) {
        let (ab, ac) = (b - a, c - a);
        let area = ab.x * ac.y - ab.y * ac.x;
        let centres = |a: f32, b: f32, c: f32| {
            let pixel = |at: f32| ((at + 0.5) as i32).clamp(0, self.side as i32) as usize;
            pixel(a.min(b).min(c))..pixel(a.max(b).max(c))
        };
        let (columns, rows, per_area) = (centres(a.x, b.x, c.x), centres(a.y, b.y, c.y), 1.0 / area);
        if area <= 0.0 || columns.is_empty() || rows.is_empty() {
            return;
        }
        let number = u32x16::splat(simd, self.triangles.len() as u32);
        self.triangles.push(corners);
        let across = f32x16::from_fn(simd, |at| (at % TILE) as f32 + 0.5);
        let down = f32x16::from_fn(simd, |at| (at / TILE) as f32 + 0.5);
        for row in rows.start / TILE..rows.end.div_ceil(TILE) {
            for column in columns.start / TILE..columns.end.div_ceil(TILE) {
                let (x, y) = (across + (column * TILE) as f32 - a.x, down + (row * TILE) as f32 - a.y);
                let [u, v] = [(x * ac.y - y * ac.x) * per_area, (y * ab.x - x * ab.y) * per_area];
                let (depth, tile) =
                    (u * ab.z + a.z + v * ac.z, &mut self.tiles[row * self.side.div_ceil(TILE) + column]);
                // The allowance closes cracks that rounding would leave between neighbours.
                let inside = u.min(v).min(-u + 1.0 - v).simd_ge(-1e-4);
                let wins = inside & depth.simd_lt(f32x16::load_array_ref(simd, &tile.depths));
                let [of_second, of_third] = &mut tile.weights;
                for (old, new) in [(&mut tile.depths, depth), (of_second, u), (of_third, v)] {
                    wins.select(new, f32x16::load_array_ref(simd, old)).store_array(old);
                }
                wins.select(number, u32x16::load_array_ref(simd, &tile.triangles)).store_array(&mut tile.triangles);
            }
        }
    }

    /// Row by row.
    pub fn hits(&self) -> impl Iterator<Item = Option<Hit>> {
        (0..self.side).flat_map(move |row| (0..self.side).map(move |column| self.hit(column, row)))
    }

    #[inline(always)]
    pub fn hit(&self, column: usize, row: usize) -> Option<Hit> {
        let tile = self.tiles.get(row / TILE * self.side.div_ceil(TILE) + column / TILE)?;
        let at = row % TILE * TILE + column % TILE;
        (column.max(row) < self.side && tile.depths[at].is_finite()).then(|| Hit {
            depth: tile.depths[at],
            corners: self.triangles[tile.triangles[at] as usize],
            weights: [tile.weights[0][at], tile.weights[1][at]],
        })
    }
}
