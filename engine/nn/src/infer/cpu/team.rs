//! Shares one step among threads. Each output is computed whole by one of them, so the split changes no result.

use std::ops::Range;

use rayon::prelude::*;

/// Below this many vector operations, a share does not repay handing it over.
const MIN_SHARE: usize = 20_000;

/// The number of threads that a pass may use.
#[derive(Clone, Copy)]
pub struct Team(pub usize);

/// One of `count` equal shares.
#[derive(Clone, Copy)]
pub struct Share {
    index: usize,
    count: usize,
}

impl Team {
    /// Runs `work` on each share of a step that takes about this many vector `operations`.
    pub fn share(self, operations: usize, work: &(dyn Fn(Share) + Sync)) {
        match (operations / MIN_SHARE).min(self.0) {
            0 | 1 => work(Share { index: 0, count: 1 }),
            count => (0..count).into_par_iter().for_each(|index| work(Share { index, count })),
        }
    }

    /// Runs `work` on each share of the rows of `bytes`, with the number of its first row.
    pub fn share_rows(self, bytes: &mut [u8], pitch: usize, work: &(dyn Fn(usize, &mut [u8]) + Sync)) {
        match (bytes.len() / 4 / MIN_SHARE).min(self.0) {
            0 | 1 => work(0, bytes),
            count => {
                let rows = (bytes.len() / pitch).div_ceil(count);
                bytes.par_chunks_mut(rows * pitch).enumerate().for_each(|(index, bytes)| work(index * rows, bytes));
            }
        }
    }
}

impl Share {
    pub fn of(self, items: usize) -> Range<usize> {
        items * self.index / self.count..items * (self.index + 1) / self.count
    }

    /// A share of the panels and a share of the rows. Where weights outweigh maps, each thread reads only its own.
    pub fn grid(self, panels: usize, weights_are_larger: bool) -> (Range<usize>, Self) {
        let is_even = |count: &usize| self.count.is_multiple_of(*count) && panels.is_multiple_of(*count);
        let count = (1..=self.count).rev().find(is_even).filter(|_| weights_are_larger).unwrap_or(1);
        let rows = Self { index: self.index / count, count: self.count / count };
        (Self { index: self.index % count, count }.of(panels), rows)
    }
}

/// `range` in as few pieces of at most `limit` as can be, all nearly equal.
pub fn even_pieces(range: Range<usize>, limit: usize) -> impl Iterator<Item = Range<usize>> {
    let count = range.len().div_ceil(limit);
    (0..count).map(move |index| {
        let piece = Share { index, count }.of(range.len());
        range.start + piece.start..range.start + piece.end
    })
}
