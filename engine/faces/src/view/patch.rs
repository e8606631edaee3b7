//! Resampling: the part of an image around a face, from which any number of views are warped.

use std::borrow::Cow;

use fearless_simd::{Level, dispatch};
use nalgebra::{Rotation2, Vector2, Vector3};
use serde::{Deserialize, Serialize};

use super::pixels::Pixels;
use crate::{FaceBox, ImageRef, Region};

/// Positions are fixed-point numbers, which gives the same pixels on every processor.
const FRACTION_BITS: u32 = 16;

/// The parallelogram of an image that a view shows.
pub(super) struct Window {
    centre: Vector2<f64>,
    /// From the view's left edge to its right edge.
    across: Vector2<f64>,
    /// From the view's top edge to its bottom edge.
    down: Vector2<f64>,
}

impl Window {
    pub fn upright(frame: &FaceBox) -> Self {
        Self {
            centre: Vector2::from(frame.centre()).cast(),
            across: Vector2::x() * f64::from(frame.width()),
            down: Vector2::y() * f64::from(frame.height()),
        }
    }

    /// The window in which the image appears turned clockwise.
    pub fn turned(self, degrees: f32) -> Self {
        let turn = Rotation2::new(-f64::from(degrees).to_radians());
        Self { across: turn * self.across, down: turn * self.down, ..self }
    }

    pub fn mirrored(self) -> Self {
        Self { across: -self.across, ..self }
    }

    pub fn is_mirrored(&self) -> bool {
        self.across.perp(&self.down) < 0.0
    }

    /// From pixels of the image to those of a view of `size`. Depth stays as it is.
    pub fn to_view(&self, size: u32) -> impl Fn(Vector3<f32>) -> Vector3<f32> {
        let corner = (self.centre - (self.across + self.down) / 2.0).cast::<f32>();
        let per_area = f64::from(size) / self.across.perp(&self.down);
        let [across, down] = [self.across, self.down].map(|side| (side * per_area).cast::<f32>());
        move |point| Vector3::new((point.xy() - corner).perp(&down), across.perp(&(point.xy() - corner)), point.z)
    }
}

/// A part of an image with a border, shrunk by whole factors to under twice a view's resolution.
///
/// Bilinear sampling then misses no pixel, so a large face does not alias.
pub(super) struct Patch<'a> {
    pub columns: Axis,
    pub rows: Axis,
    /// Red, green, blue and one unused byte.
    pub pixels: Cow<'a, [[u8; 4]]>,
}

/// How one axis of a patch lies on the image.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Axis {
    /// Pixels of the image in one of the patch.
    shrink: usize,
    /// The first pixel inside the border, counted in the shrunken image.
    first: usize,
    /// Pixels inside the border.
    count: usize,
}

impl Axis {
    fn new([from, to]: [f32; 2], image_length: u32, frame_length: f32, size: u32) -> Self {
        let shrink = ((frame_length / size as f32) as usize).max(1);
        let length = (image_length as usize).div_ceil(shrink);
        let first = ((from / shrink as f32 - 1.0) as usize).min(length - 1);
        let end = ((to / shrink as f32 + 2.0) as usize).clamp(first + 1, length);
        Self { shrink, first, count: end - first }
    }

    /// One pixel of border comes before, and two after, so that a clamped position still has a next pixel.
    pub fn padded(&self) -> usize {
        self.count + 3
    }

    /// A distance in the image as a fixed-point distance in the patch.
    fn step(&self, distance: f64) -> i32 {
        (distance / self.shrink as f64 * f64::from(1 << FRACTION_BITS)).round() as i32
    }

    /// A position in the image as a fixed-point index into the padded patch, whose pixels have their centres at 0.5.
    fn position(&self, position: f64) -> i32 {
        self.step(position - (self.first as f64 - 0.5) * self.shrink as f64)
    }

    /// The greatest fixed-point index that is sampled.
    fn last(&self) -> i32 {
        ((self.count + 1) << FRACTION_BITS) as i32
    }
}

impl Patch<'_> {
    /// Takes the part `reach` of the image, for views that show about `frame` in `size` pixels.
    ///
    /// Around a face's box, the image's edge pixels repeat, since a black frame is unlike anything in a photo. A
    /// ready-made crop that is not square is filled up with black.
    pub fn new<'a>(
        image: impl Into<ImageRef<'a>>,
        region: &Region,
        reach: &FaceBox,
        frame: &FaceBox,
        size: u32,
    ) -> Self {
        let image = image.into();
        // A very oblong frame's reach is far longer than its short side, and indices must fit their fixed-point form.
        let least = reach.longer_side() / 16.0;
        let columns = Axis::new([reach.x0, reach.x1], image.width(), frame.width().max(least), size);
        let rows = Axis::new([reach.y0, reach.y1], image.height(), frame.height().max(least), size);
        let mut patch = Self { pixels: vec![[0; 4]; columns.padded() * rows.padded()].into(), columns, rows };
        let repeats_edges = *region != Region::WholeImage;
        dispatch!(Level::new(), _ => patch.copy_from(image, repeats_edges));
        if repeats_edges {
            patch.repeat_edges();
        }
        patch
    }

    fn repeat_edges(&mut self) {
        let (stride, columns, rows) = (self.columns.padded(), self.columns.count, self.rows.count);
        let pixels = self.pixels.to_mut();
        for line in pixels.chunks_exact_mut(stride) {
            (line[0], line[columns + 1]) = (line[1], line[columns]);
        }
        pixels.copy_within(stride..2 * stride, 0);
        pixels.copy_within(rows * stride..(rows + 1) * stride, (rows + 1) * stride);
    }

    #[inline(always)]
    fn copy_from(&mut self, image: ImageRef, repeats_edges: bool) {
        let Self { columns, rows, pixels } = self;
        let width = image.width() as usize;
        let left = columns.first * columns.shrink;
        let span = left * 3..(left + columns.count * columns.shrink).min(width) * 3;
        let bands = image.as_raw().chunks(width * 3 * rows.shrink);
        let lines = pixels.to_mut().chunks_exact_mut(columns.padded()).skip(1).take(rows.count);
        let mut sums = vec![0_u32; span.len()];
        for (band, line) in bands.skip(rows.first).zip(lines) {
            let line = &mut line[1..=columns.count];
            if columns.shrink == 1 && rows.shrink == 1 {
                for (pixel, &[red, green, blue]) in line.iter_mut().zip(band[span.clone()].as_chunks().0) {
                    *pixel = [red, green, blue, 0];
                }
                continue;
            }
            sums.fill(0);
            for row in band.chunks_exact(width * 3) {
                for (sum, &value) in sums.iter_mut().zip(&row[span.clone()]) {
                    *sum += u32::from(value);
                }
            }
            for (pixel, block) in line.iter_mut().zip(sums.as_chunks::<3>().0.chunks(columns.shrink)) {
                // The image's last block may be cut short.
                let count =
                    if repeats_edges { block.len() * band.len() / (width * 3) } else { columns.shrink * rows.shrink };
                let share = 1.0 / count as f32;
                let mean = |channel: usize| block.iter().map(|sum| sum[channel] as f32).sum::<f32>() * share + 0.5;
                *pixel = [mean(0) as u8, mean(1) as u8, mean(2) as u8, 0];
            }
        }
    }

    /// Warps the window to a square of `size` pixels.
    pub fn sample(&self, window: &Window, size: u32) -> Pixels {
        let Self { columns, rows, .. } = self;
        let (across, down) = (window.across / f64::from(size), window.down / f64::from(size));
        let corner = window.centre - (across + down) * (f64::from(size) - 1.0) / 2.0;
        let (step_x, step_y) = (columns.step(across.x), rows.step(across.y));
        self.view(size, |row| {
            let start = corner + down * row as f64;
            let (x, y) = (columns.position(start.x), rows.position(start.y));
            (0..size as i32)
                .map(move |at| [x.wrapping_add(step_x.wrapping_mul(at)), y.wrapping_add(step_y.wrapping_mul(at))])
        })
    }

    /// A square that shows these points of the image, row by row, and the patch's corner where there is none.
    pub fn gather(&self, sources: &[Option<[f32; 2]>], size: u32) -> Pixels {
        let [columns, rows] =
            [&self.columns, &self.rows].map(|axis| (axis.position(0.0) as f32, axis.step(1.0) as f32));
        let position = |[x, y]: [f32; 2]| [(columns.0 + columns.1 * x) as i32, (rows.0 + rows.1 * y) as i32];
        let lines: Vec<_> = sources.chunks(size as usize).collect();
        self.view(size, |row| lines[row].iter().map(|source| source.map_or([0; 2], position)))
    }

    fn view<Row: Iterator<Item = [i32; 2]>>(&self, size: u32, positions: impl Fn(usize) -> Row) -> Pixels {
        let mut view = Pixels::black(size as usize);
        dispatch!(Level::new(), _ => self.warp(positions, &mut view));
        view
    }

    /// Each row takes three loops, so that all but the loads are vectorised.
    #[inline(always)]
    fn warp<Row: Iterator<Item = [i32; 2]>>(&self, positions: impl Fn(usize) -> Row, view: &mut Pixels) {
        let (columns, rows, pixels) = (&self.columns, &self.rows, &*self.pixels);
        let (size, stride) = (view.size, columns.padded());
        let (last_x, last_y) = (columns.last(), rows.last());

        let mut indices = vec![0_u32; size];
        let mut fractions = vec![[0_u32; 2]; size];
        let mut above = vec![[[0; 4]; 2]; size];
        let mut below = above.clone();
        for (row, line) in view.values.chunks_exact_mut(size).enumerate() {
            for ((index, fraction), [x, y]) in indices.iter_mut().zip(&mut fractions).zip(positions(row)) {
                let (x, y) = (x.min(last_x).max(0) as u32, y.min(last_y).max(0) as u32);
                *index = (y >> FRACTION_BITS) * stride as u32 + (x >> FRACTION_BITS);
                *fraction = [(x >> (FRACTION_BITS - 8)) & 0xFF, (y >> (FRACTION_BITS - 8)) & 0xFF];
            }
            for ((&index, above), below) in indices.iter().zip(&mut above).zip(&mut below) {
                let square = &pixels[index as usize..][..stride + 2];
                above.copy_from_slice(&square[..2]);
                below.copy_from_slice(&square[stride..]);
            }
            for (((pixel, &[x, y]), above), below) in line.iter_mut().zip(&fractions).zip(&above).zip(&below) {
                let top = blend(u32::from_le_bytes(above[0]), u32::from_le_bytes(above[1]), x);
                let bottom = blend(u32::from_le_bytes(below[0]), u32::from_le_bytes(below[1]), x);
                *pixel = blend(top, bottom, y).to_le_bytes();
            }
        }
    }
}

/// Moves each byte of `from` towards that of `to` by `weight` / 256, two bytes in each multiplication.
#[inline(always)]
fn blend(from: u32, to: u32, weight: u32) -> u32 {
    const EVEN_BYTES: u32 = 0x00FF_00FF;
    const HALVES: u32 = 0x0080_0080;
    let mix = |from: u32, to: u32| (from & EVEN_BYTES) * (256 - weight) + (to & EVEN_BYTES) * weight + HALVES;
    ((mix(from, to) >> 8) & EVEN_BYTES) | (mix(from >> 8, to >> 8) & !EVEN_BYTES)
}
