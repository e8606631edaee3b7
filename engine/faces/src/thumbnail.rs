//! Small grey versions of images, by which re-saved, resized and mirrored copies are recognised.

use std::path::Path;

use anyhow::Result;
use image::{GrayImage, RgbImage};
use rayon::prelude::*;

use crate::photo::{load_luminance, luminance};

const SIDE: usize = 32;
/// The side of the blocks whose means are indexed.
const BLOCK: usize = 8;
const BLOCKS: usize = SIDE / BLOCK;
/// Images whose greys deviate less than this are all alike, copies or not.
const LEAST_CONTRAST: f32 = 8.0;
/// How far the block means of copies differ. This and the other tolerances are in units of an image's contrast.
const BLOCK_TOLERANCE: f32 = 0.12;
/// The most images that one is compared with. Only the frames of a still video come near it.
const MAX_CANDIDATES: usize = 128;

pub struct Thumbnail {
    /// Of the image.
    size: [u32; 2],
    greys: Box<[u8]>,
    mean: f32,
    contrast: f32,
}

impl Thumbnail {
    /// The length of [`Thumbnail::to_bytes`].
    pub const BYTES: usize = 8 + SIDE * SIDE;

    pub fn of(image: &RgbImage) -> Self {
        Self::of_luminance(&luminance(image))
    }

    /// For a JPEG file, this takes far less time than decoding its image.
    pub fn of_file(path: &Path) -> Result<Self> {
        Ok(Self::of_luminance(&load_luminance(path)?))
    }

    fn of_luminance(image: &GrayImage) -> Self {
        let (width, height) = (image.width() as usize, image.height() as usize);
        let mut lines = vec![0.0; SIDE * width];
        for (line, cell) in lines.chunks_exact_mut(width).zip(0..) {
            for (row, share) in shares(cell, height) {
                line.iter_mut()
                    .zip(&image.as_raw()[row * width..])
                    .for_each(|(sum, &grey)| *sum += share * f32::from(grey));
            }
        }
        let columns = Vec::from_iter((0..SIDE).map(|cell| Vec::from_iter(shares(cell, width))));
        let grey = |line: &[f32], cell: &[(usize, f32)]| cell.iter().map(|&(at, share)| share * line[at]).sum::<f32>();
        let greys =
            lines.chunks_exact(width).flat_map(|line| columns.iter().map(move |cell| (grey(line, cell) + 0.5) as u8));
        Self::new(image.dimensions().into(), greys.collect())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [self.size.map(u32::to_le_bytes).as_flattened(), &self.greys].concat()
    }

    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        Self::new([0, 1].map(|side| u32::from_le_bytes(bytes.as_chunks().0[side])), bytes[8..].into())
    }

    fn new(size: [u32; 2], greys: Box<[u8]>) -> Self {
        let values = greys.iter().map(|&grey| f32::from(grey));
        let mean = values.clone().sum::<f32>() / greys.len() as f32;
        let contrast = (values.map(|grey| (grey - mean).powi(2)).sum::<f32>() / greys.len() as f32).sqrt();
        Self { size, greys, mean, contrast }
    }

    /// The root mean square of the differences, in units of contrast.
    pub fn distance(&self, other: &Self) -> f32 {
        self.differences(other, false).0
    }

    /// Whether the two are about as bright and as contrasty, which the search for copies does not ask.
    pub fn has_tones_of(&self, other: &Self) -> bool {
        (self.mean - other.mean).abs() <= 2.0 && (self.contrast / other.contrast - 1.0).abs() <= 0.08
    }

    /// A grey in units of contrast. The addend keeps the noise of a dull image from growing.
    fn at(&self, x: usize, y: usize) -> f32 {
        (f32::from(self.greys[y * SIDE + x]) - self.mean) / (self.contrast + 4.0)
    }

    /// The root mean square and the largest of the differences, each averaged over two by two cells.
    fn differences(&self, other: &Self, mirrored: bool) -> (f32, f32) {
        let difference = |x, y| self.at(x, y) - other.at(if mirrored { SIDE - 1 - x } else { x }, y);
        let row = |y| -> [f32; SIDE] { std::array::from_fn(|x| difference(x, y)) };
        let (mut squares, mut largest, mut above) = (0.0, 0.0_f32, row(0));
        for below in (1..SIDE).map(row) {
            for x in 1..SIDE {
                let mean = (above[x - 1] + above[x] + below[x - 1] + below[x]) / 4.0;
                (squares, largest) = (squares + mean * mean, largest.max(mean.abs()));
            }
            above = below;
        }
        (squares.sqrt() / (SIDE - 1) as f32, largest)
    }

    /// JPEG at quality 20 stays within the first tolerances. Resizing adds more, the fewer pixels are left. Two persons
    /// in one pose before one wall, as in Pointing'04, are 0.25 apart.
    fn is_copy_of(&self, other: &Self) -> bool {
        let (mean_tolerance, largest_tolerance) = if self.size == other.size {
            (0.055, 0.2)
        } else {
            let shortest = self.size.into_iter().chain(other.size).fold(u32::MAX, u32::min);
            let tolerance = (0.035 + 5.0 / shortest as f32).clamp(0.055, 0.13);
            (tolerance, 6.0 * tolerance)
        };
        let differences = [false, true].into_iter().map(|mirrored| self.differences(other, mirrored));
        differences.into_iter().any(|(mean, largest)| mean <= mean_tolerance && largest <= largest_tolerance)
    }

    /// Of each block and its mirror image, the mean and half the gap. Mirroring changes neither.
    fn features(&self) -> Features {
        let block = |column: usize, row: usize| {
            let cells = (0..BLOCK * BLOCK).map(|at| self.at(column * BLOCK + at % BLOCK, row * BLOCK + at / BLOCK));
            cells.sum::<f32>() / (BLOCK * BLOCK) as f32
        };
        std::array::from_fn(|feature| {
            let (column, row) = (feature / BLOCKS, feature % BLOCKS);
            let (own, opposite) = (block(column, row), block(BLOCKS - 1 - column, row));
            if column < BLOCKS / 2 { (own + opposite) / 2.0 } else { (own - opposite).abs() / 2.0 }
        })
    }
}

/// The pixels under a cell of an axis of `length` pixels, each with its share of the cell.
fn shares(cell: usize, length: usize) -> impl Iterator<Item = (usize, f32)> {
    let (from, to) = (cell * length, (cell + 1) * length);
    let share = move |pixel: usize| (to.min((pixel + 1) * SIDE) - from.max(pixel * SIDE)) as f32 / length as f32;
    (from / SIDE..to.div_ceil(SIDE)).map(move |pixel| (pixel, share(pixel)))
}

type Features = [f32; BLOCKS * BLOCKS];

/// The pairs of indices whose images are copies of each other, the lower index first, in rising order.
pub fn find_copies(thumbnails: &[Thumbnail]) -> Vec<(usize, usize)> {
    let distinct = thumbnails.par_iter().enumerate().filter(|(_, thumbnail)| thumbnail.contrast >= LEAST_CONTRAST);
    let mut tree: Vec<_> = distinct.map(|(index, thumbnail)| (thumbnail.features(), index)).collect();
    build_tree(&mut tree, 0);
    let copies_of = |&(features, index): &(Features, usize)| {
        let mut near = Vec::new();
        search_tree(&tree, 0, &features, &mut near);
        near.retain(|&other| other != index && thumbnails[index].is_copy_of(&thumbnails[other]));
        near.into_iter().map(move |other| (index.min(other), index.max(other)))
    };
    let mut pairs: Vec<_> = tree.par_iter().flat_map_iter(copies_of).collect();
    pairs.par_sort_unstable();
    pairs.dedup();
    pairs
}

/// Orders the points as a k-d tree: each part's middle is its median along one axis.
fn build_tree(points: &mut [(Features, usize)], depth: usize) {
    if points.len() > 1 {
        let axis = depth % (BLOCKS * BLOCKS);
        let (low, _, high) = points.select_nth_unstable_by(points.len() / 2, |a, b| a.0[axis].total_cmp(&b.0[axis]));
        rayon::join(|| build_tree(low, depth + 1), || build_tree(high, depth + 1));
    }
}

/// Collects the points that are within the tolerance on every axis, those in the nearest cells first.
fn search_tree(points: &[(Features, usize)], depth: usize, wanted: &Features, found: &mut Vec<usize>) {
    let middle = points.len() / 2;
    let Some((features, index)) = points.get(middle).filter(|_| found.len() < MAX_CANDIDATES) else { return };
    let offset = wanted[depth % wanted.len()] - features[depth % wanted.len()];
    let (low, high) = (&points[..middle], &points[middle + 1..]);
    let (near, far) = if offset < 0.0 { (low, high) } else { (high, low) };
    search_tree(near, depth + 1, wanted, found);
    if offset.abs() <= BLOCK_TOLERANCE {
        if features.iter().zip(wanted).all(|(own, wanted)| (own - wanted).abs() <= BLOCK_TOLERANCE) {
            found.push(*index);
        }
        search_tree(far, depth + 1, wanted, found);
    }
}
