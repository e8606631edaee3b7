//! Shares one step among threads. Each output is computed whole by one of them, so the split changes no result.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::desk::{self, Desk, MAX_DESKS};

/// Below this many vector operations, a share does not repay handing it over.
const MIN_SHARE: usize = 8_000;

/// Idle threads of rayon's pool, which stand by until this is dropped. Busy ones never come, and are not waited for.
pub struct Assistants(Arc<[Desk]>);

impl Assistants {
    pub fn call(count: usize) -> Self {
        let desks: Arc<[Desk]> = (0..count.min(MAX_DESKS)).map(|_| Desk::default()).collect();
        for index in 0..desks.len() {
            let desks = desks.clone();
            rayon::spawn(move || desks[index].assist());
        }
        Self(desks)
    }

    /// Its user must not call rayon, which could set that very thread to assist.
    pub fn team(&self) -> Team<'_> {
        Team(&self.0)
    }
}

impl Drop for Assistants {
    fn drop(&mut self) {
        self.0.iter().for_each(Desk::close);
    }
}

/// The thread that runs a pass, and its assistants.
#[derive(Clone, Copy)]
pub struct Team<'a>(&'a [Desk]);

/// One of `count` equal shares.
#[derive(Clone, Copy)]
pub struct Share {
    index: usize,
    count: usize,
}

impl Team<'_> {
    fn shares(self, operations: usize) -> usize {
        (operations / MIN_SHARE).clamp(1, self.0.len() + 1)
    }

    /// Runs `work` on each share of a step that takes about this many vector `operations`.
    pub fn share(self, operations: usize, work: &(dyn Fn(Share) + Sync)) {
        let count = self.shares(operations);
        desk::share(&self.0[..count - 1], count, &|indices| indices.for_each(|index| work(Share { index, count })));
    }

    /// Runs `work` on each share of the rows of `bytes`, with the number of its first row.
    pub fn share_rows(self, bytes: &mut [u8], pitch: usize, work: &(dyn Fn(usize, &mut [u8]) + Sync)) {
        let operations = bytes.len() / 2;
        let rows = (bytes.len() / pitch).div_ceil(self.shares(operations));
        let parts: Vec<_> = bytes.chunks_mut(rows * pitch).map(Mutex::new).collect();
        self.share(operations, &|share| {
            for index in share.of(parts.len()) {
                work(index * rows, &mut parts[index].lock().expect("each part is locked once"));
            }
        });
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
