//! A photo draped over a typical head, so that it can be seen from a little above or below.

use std::borrow::Cow;

use nalgebra::{Rotation3, Vector3};
use serde::{Deserialize, Serialize};

use super::patch::Window;
use crate::zbuffer::ZBuffer;
use crate::{FaceBox, HeadPlace, Pose};

/// Points along each side. They lie about 5 mm apart, so several fall across the nose.
const FINEST_GRID: usize = 96;
/// The passes over the finest grid that ease the depth from the head's edge to the backdrop's, over about 20 mm. No real
/// head has the typical outline, and a step would tear it in the wrong place.
const EASING_PASSES: usize = 40;

/// Where a mesh lies on its image.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Grid {
    area: FaceBox,
    /// Points along each side.
    pub side: usize,
    pivot: [f32; 3],
}

pub(super) struct DepthMesh<'a> {
    pub grid: Grid,
    /// In pixels of the image, row by row.
    pub depths: Cow<'a, [f32]>,
}

impl DepthMesh<'_> {
    /// Of the square `area` of an image, for views of `size`. Small views need fewer points, and are made far more often.
    pub fn new(place: HeadPlace, pose: Pose, area: &FaceBox, size: u32) -> Self {
        let side = (size as usize * 3 / 4).min(FINEST_GRID);
        let grid = Grid { area: *area, side, pivot: place.face_centre(pose).into() };
        Self { grid, depths: eased(&place.depths(pose, area, side), side).into() }
    }

    fn points(&self) -> Vec<Vector3<f32>> {
        let Grid { area, side, .. } = self.grid;
        let middles = Vec::from_iter((0..side).map(|cell| (cell as f32 + 0.5) * area.width() / side as f32));
        let mut points = Vec::with_capacity(self.depths.len());
        for (depths, y) in self.depths.chunks_exact(side).zip(&middles) {
            points.extend(depths.iter().zip(&middles).map(|(&depth, x)| Vector3::new(area.x0 + x, area.y0 + y, depth)));
        }
        points
    }

    /// For each pixel of a view through `window`, row by row, the point of the image that `motion` brings there.
    pub fn sources(&self, motion: &Rotation3<f32>, window: &Window, size: u32) -> Vec<Option<[f32; 2]>> {
        let (to_view, points) = (window.to_view(size), self.points());
        let (side, pivot) = (self.grid.side, Vector3::from(self.grid.pivot));
        let moved = Vec::from_iter(points.iter().map(|point| to_view(pivot + motion * (point - pivot))));
        // A bit for each edge of the view that a point lies beyond.
        let beyond = |at: f32| u8::from(at < 0.0) | u8::from(at > size as f32) << 1;
        let outside = Vec::from_iter(moved.iter().map(|point| beyond(point.x) | beyond(point.y) << 2));
        let (size, mut nearest) = (size as usize, ZBuffer::new(size as usize));
        let (along, across) = if window.is_mirrored() { (side, 1) } else { (1, side) };
        for row in 0..side - 1 {
            for first in row * side..(row + 1) * side - 1 {
                let last = first + along + across;
                if outside[first] & outside[first + along] & outside[first + across] & outside[last] == 0 {
                    for [a, b, c] in [[first, first + along, last], [first, last, first + across]] {
                        nearest.fill([moved[a], moved[b], moved[c]], [a as u32, b as u32, c as u32]);
                    }
                }
            }
        }
        let mut sources = vec![None; size * size];
        for (row, line) in sources.chunks_exact_mut(size).enumerate() {
            for (column, source) in line.iter_mut().enumerate() {
                *source = nearest.hit(column, row).map(|hit| hit.mix(|corner| points[corner]).xy().into());
            }
        }
        sources
    }
}

/// Fills in the depths around the head. The backdrop passes through its ears, at depth zero.
fn eased(head: &[Option<f32>], side: usize) -> Vec<f32> {
    let mut depths: Vec<f32> = head.iter().map(|depth| depth.unwrap_or(0.0)).collect();
    let mut next = depths.clone();
    for _ in 0..EASING_PASSES * side.pow(2) / FINEST_GRID.pow(2) {
        for at in (1..side - 1).flat_map(|row| row * side + 1..(row + 1) * side - 1) {
            next[at] =
                head[at].unwrap_or((depths[at - 1] + depths[at + 1] + depths[at - side] + depths[at + side]) / 4.0);
        }
        std::mem::swap(&mut depths, &mut next);
    }
    depths
}
