//! A photo draped over a typical head, so that it can be seen from a little above or below.

use nalgebra::{Rotation3, Vector3};

use super::patch::Window;
use crate::zbuffer::ZBuffer;
use crate::{FaceBox, HeadPlace, Pose};

/// Points along each side. They lie about 5 mm apart, so several fall across the nose.
const GRID: usize = 96;
/// The passes that ease the depth from the head's edge to the backdrop's, over about 20 mm. No real head has the
/// typical outline, and a step would tear it in the wrong place.
const EASING_PASSES: usize = 40;

pub(super) struct DepthMesh {
    /// In pixels of the image, row by row.
    points: Vec<Vector3<f32>>,
    pivot: Vector3<f32>,
}

impl DepthMesh {
    /// Of the square `area` of an image.
    pub fn new(place: HeadPlace, pose: Pose, area: &FaceBox) -> Self {
        let middle = |cell: usize| (cell as f32 + 0.5) * area.width() / GRID as f32;
        let point = |(at, depth)| Vector3::new(area.x0 + middle(at % GRID), area.y0 + middle(at / GRID), depth);
        let points = eased(&place.depths(pose, area, GRID)).into_iter().enumerate().map(point).collect();
        Self { points, pivot: place.face_centre(pose) }
    }

    /// For each pixel of a view through `window`, row by row, the point of the image that `motion` brings there.
    pub fn sources(&self, motion: &Rotation3<f32>, window: &Window, size: u32) -> Vec<Option<[f32; 2]>> {
        let to_view = window.to_view(size);
        let moved = self.points.iter().map(|point| to_view(self.pivot + motion * (point - self.pivot)));
        let moved: Vec<_> = moved.collect();
        let (size, mut nearest) = (size as usize, ZBuffer::new(size as usize));
        let (along, across) = if window.is_mirrored() { (GRID, 1) } else { (1, GRID) };
        for first in (0..GRID - 1).flat_map(|row| row * GRID..(row + 1) * GRID - 1) {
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
        nearest.hits().map(|hit| Some(hit?.mix(|corner| self.points[corner]).xy().into())).collect()
    }
}

/// Fills in the depths around the head. The backdrop passes through its ears, at depth zero.
fn eased(head: &[Option<f32>]) -> Vec<f32> {
    let mut depths: Vec<f32> = head.iter().map(|depth| depth.unwrap_or(0.0)).collect();
    let mut next = depths.clone();
    for _ in 0..EASING_PASSES {
        for at in (1..GRID - 1).flat_map(|row| row * GRID + 1..(row + 1) * GRID - 1) {
            next[at] =
                head[at].unwrap_or((depths[at - 1] + depths[at + 1] + depths[at - GRID] + depths[at + GRID]) / 4.0);
        }
        std::mem::swap(&mut depths, &mut next);
    }
    depths
}
