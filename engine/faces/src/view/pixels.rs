//! The changes to a view after its warp, in integer loops that vectorise.

use fearless_simd::{Level, dispatch};
use image::RgbImage;
use nalgebra::{Matrix3, Vector3};

use crate::Normalize;

/// Values that are normalised together: whole pixels, and whole vectors on any processor.
const LANES: usize = 48;

/// A square view, row by row.
pub(super) struct Pixels {
    pub size: usize,
    /// Red, green, blue and one unused byte.
    pub values: Vec<[u8; 4]>,
}

impl Pixels {
    pub fn black(size: usize) -> Self {
        Self { size, values: vec![[0; 4]; size * size] }
    }

    /// Replaces each colour by `matrix * colour + offset`.
    pub fn recolour(&mut self, matrix: &Matrix3<f32>, offset: &Vector3<f32>) {
        const BITS: u32 = 10;
        let fixed = |value: f32| (value * (1 << BITS) as f32).round() as i32;
        let rows = [0, 1, 2].map(|i| [matrix[(i, 0)], matrix[(i, 1)], matrix[(i, 2)], offset[i] + 0.5].map(fixed));
        dispatch!(Level::new(), _ => {
            for pixel in &mut self.values {
                let packed = i32::from_le_bytes(*pixel);
                let (red, green, blue) = (packed & 0xFF, (packed >> 8) & 0xFF, (packed >> 16) & 0xFF);
                let mix = |[r, g, b, add]: [i32; 4]| ((r * red + g * green + b * blue + add) >> BITS).clamp(0, 255);
                *pixel = (mix(rows[0]) | mix(rows[1]) << 8 | mix(rows[2]) << 16).to_le_bytes();
            }
        });
    }

    /// A near-Gaussian blur: each pass of the kernel 1, 2, 1 adds a half to the variance.
    pub fn blur(&mut self, deviation: f32) {
        let passes = (2.0 * deviation * deviation).round() as usize;
        let row = self.size * 4;
        let values = self.values.as_flattened_mut();
        let mut scratch = vec![0; values.len()];
        dispatch!(Level::new(), _ => {
            for _ in 0..passes {
                for (from, to) in values.chunks_exact(row).zip(scratch.chunks_exact_mut(row)) {
                    smooth(from, to, 4, 1);
                }
                smooth(&scratch, values, row, 2);
            }
        });
    }

    /// Paints a rectangle, whose corner and extent are shares of the side.
    pub fn fill(&mut self, corner: [f32; 2], extent: [f32; 2], [red, green, blue]: [u8; 3]) {
        let pixel = |share: f32| ((share * self.size as f32) as usize).min(self.size);
        let [columns, rows] = [0, 1].map(|axis| pixel(corner[axis])..pixel(corner[axis] + extent[axis]));
        for row in rows {
            self.values[row * self.size..][columns.clone()].fill([red, green, blue, 0]);
        }
    }

    pub fn colour_at(&self, place: [f32; 2]) -> [u8; 3] {
        let [column, row] = place.map(|at| self.index_at(at));
        let [red, green, blue, _] = self.values[row * self.size + column];
        [red, green, blue]
    }

    /// Outside these columns and rows, the pixels at their edges repeat.
    pub fn keep_only(&mut self, columns: [f32; 2], rows: [f32; 2]) {
        let ([left, right], [top, bottom]) = (columns.map(|at| self.index_at(at)), rows.map(|at| self.index_at(at)));
        for line in self.values.chunks_exact_mut(self.size) {
            let (first, last) = (line[left], line[right]);
            line[..left].fill(first);
            line[right..].fill(last);
        }
        for (edge, rows) in [(top, 0..top), (bottom, bottom + 1..self.size)] {
            rows.for_each(|row| self.values.copy_within(edge * self.size..(edge + 1) * self.size, row * self.size));
        }
    }

    fn index_at(&self, place: f32) -> usize {
        (place as usize).min(self.size - 1)
    }

    /// Applies the gamma and writes normalised values, channels last.
    pub fn write(&self, gamma: f32, normalize: Normalize, out: &mut [f32]) {
        assert_eq!(out.len(), self.values.len() * 3, "the buffer must hold one input");
        let tones: [f32; 256] = std::array::from_fn(|value| 255.0 * (value as f32 / 255.0).powf(gamma));
        for (to, &[red, green, blue, _]) in out.as_chunks_mut().0.iter_mut().zip(&self.values) {
            *to = [tones[usize::from(red)], tones[usize::from(green)], tones[usize::from(blue)]];
        }
        dispatch!(Level::new(), _ => {
            let (mean, deviation) = match normalize.mean_and_deviation() {
                Some(fixed) => fixed,
                None => own_mean_and_deviation(out),
            };
            let means: [f32; LANES] = std::array::from_fn(|lane| mean[lane % 3]);
            let scales: [f32; LANES] = std::array::from_fn(|lane| 1.0 / deviation[lane % 3]);
            let (blocks, rest) = out.as_chunks_mut::<LANES>();
            for block in blocks {
                shift_and_scale(block, &means, &scales);
            }
            shift_and_scale(rest, &means, &scales);
        });
    }

    pub fn to_image(&self) -> RgbImage {
        RgbImage::from_fn(self.size as u32, self.size as u32, |x, y| {
            let [red, green, blue, _] = self.values[y as usize * self.size + x as usize];
            [red, green, blue].into()
        })
    }
}

/// The kernel 1, 2, 1 over values `step` apart. Alternating `rounding` between 1 and 2 keeps the mean brightness.
#[inline(always)]
fn smooth(from: &[u8], to: &mut [u8], step: usize, rounding: u16) {
    let end = from.len() - step;
    to[..step].copy_from_slice(&from[..step]);
    to[end..].copy_from_slice(&from[end..]);
    for (((to, &before), &at), &after) in to[step..].iter_mut().zip(from).zip(&from[step..]).zip(&from[2 * step..]) {
        *to = ((u16::from(before) + 2 * u16::from(at) + u16::from(after) + rounding) >> 2) as u8;
    }
}

#[inline(always)]
fn shift_and_scale(values: &mut [f32], means: &[f32; LANES], scales: &[f32; LANES]) {
    for ((value, mean), scale) in values.iter_mut().zip(means).zip(scales) {
        *value = (*value - mean) * scale;
    }
}

#[inline(always)]
fn own_mean_and_deviation(values: &[f32]) -> ([f32; 3], [f32; 3]) {
    let count = values.len() as f64;
    let mean = (sum_of(values, |value| value) / count) as f32;
    let variance = sum_of(values, |value| (value - mean) * (value - mean)) / count;
    ([mean; 3], [variance.max(1.0 / count).sqrt() as f32; 3])
}

/// Adds in fixed lanes, so the result does not depend on the width of the processor's vectors.
#[inline(always)]
fn sum_of(values: &[f32], term: impl Fn(f32) -> f32) -> f64 {
    let (blocks, rest) = values.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for block in blocks {
        for (sum, &value) in sums.iter_mut().zip(block) {
            *sum += term(value);
        }
    }
    sums.into_iter().chain(rest.iter().map(|&value| term(value))).map(f64::from).sum()
}
