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
        let moved = points.iter().map(|point| to_view(pivot + motion * (point - pivot)));
        let moved: Vec<_> = moved.collect();
        let (size, mut nearest) = (size as usize, ZBuffer::new(size as usize));
        let (along, across) = if window.is_mirrored() { (side, 1) } else { (1, side) };
        for first in (0..side - 1).flat_map(|row| row * side..(row + 1) * side - 1) {
            let last = first + along + across;
            let cell = [first, first + along, last, first + across].map(|corner| moved[corner]);
            let is_beside = |axis: usize| {
                cell.iter().all(|point| point[axis] < 0.0) || cell.iter().all(|point| point[axis] > size as f32)
            };
            if is_beside(0) || is_beside(1) {
                continue;
            }
            for corners in [[first, first + along, last], [first, last, first + across]] {
                nearest.fill(corners.map(|corner| moved[corner]), corners.map(|corner| corner as u32));
            }
        }
        nearest.hits().map(|hit| Some(hit?.mix(|corner| points[corner]).xy().into())).collect()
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
