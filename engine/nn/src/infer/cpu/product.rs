//! The one matrix kernel: rows of input, found anywhere in memory, times a packed panel of weights.
//!
//! Each word of a row is broadcast and multiplied with a few vectors of weights, into a tile of sums that stays in
//! registers. Every sum adds its terms in the same order whatever the tile, so results do not depend on the batch.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::epilogue::Epilogue;
use super::int8::Quantization;
use super::memory::CACHE_LINE;
use crate::simd::bytes::{self, ByteDot};
use crate::simd::lanes::{Lanes, Vector, WORD, vectorized};
use crate::simd::line::prefetch;
use crate::workers::Share;

/// Adjacent output channels whose weights are packed together: for each word of depth, `vectors` vectors.
#[derive(Clone, Copy)]
pub struct Panel {
    pub channel: usize,
    pub vectors: usize,
}

impl Panel {
    /// Panels of at most `max_vectors` that cover `channels`.
    pub fn cover<L: Lanes>(channels: usize, max_vectors: usize) -> Vec<Self> {
        let pieces = even_pieces(0..channels.div_ceil(L::WIDTH), max_vectors);
        pieces.map(|piece| Self { channel: piece.start * L::WIDTH, vectors: piece.len() }).collect()
    }

    pub fn columns<L: Lanes>(&self) -> usize {
        self.vectors * L::WIDTH
    }

    /// Puts `values`, the weights of the first columns at `depth`, in their places in this panel's `packed` weights.
    pub fn pack<L: Lanes, E>(&self, packed: &mut [E], depth: usize, values: &[f32], round: impl Fn(f32) -> E) {
        let per_word = WORD / size_of::<E>();
        let words = &mut packed[(depth - depth % per_word) * self.columns::<L>()..];
        for (word, &value) in words.chunks_exact_mut(per_word).zip(values) {
            word[depth % per_word] = round(value);
        }
    }
}

/// `range` in as few pieces of at most `limit` as can be, all nearly equal.
pub fn even_pieces(range: Range<usize>, limit: usize) -> impl Iterator<Item = Range<usize>> {
    let (start, len, count) = (range.start, range.len(), range.len().div_ceil(limit));
    (0..count).map(move |index| start + len * index / count..start + len * (index + 1) / count)
}

/// A thread's `share` as some of the panels and a share of the rows. Splitting by panel has it read only its own weights.
pub fn panels_and_rows(share: Share, panels: usize, weights_are_larger: bool) -> (Range<usize>, Share) {
    let is_even = |count: &usize| share.count.is_multiple_of(*count) && panels.is_multiple_of(*count);
    let count = (1..=share.count).rev().find(is_even).filter(|_| weights_are_larger).unwrap_or(1);
    let rows = Share { index: share.index / count, count: share.count / count };
    (Share { index: share.index % count, count }.of(panels), rows)
}

#[derive(Clone, Copy, Default)]
pub struct Row {
    /// Bytes from [`Product::input`] to the row.
    pub input: usize,
    /// Where the row's sums go: see [`Target`].
    pub output: usize,
    /// The quantisation scale of the input, if it has one.
    pub scale: f32,
}

impl Row {
    /// The rows of a dense input and output, with these distances from one row to the next.
    pub fn evenly_spaced(count: usize, input_bytes: usize, output_values: usize) -> Vec<Self> {
        (0..count).map(|row| Self { input: row * input_bytes, output: row * output_values, scale: 1.0 }).collect()
    }
}

/// A stretch of each row that is contiguous both in the input and in the weights.
#[derive(Clone, Copy)]
pub struct Run {
    /// Bytes from the start of the row.
    pub input: usize,
    /// Words of depth from the start of the panel.
    pub depth: usize,
    pub words: usize,
}

#[derive(Clone, Copy)]
pub enum Target<'a, L: Lanes> {
    /// Sums without an epilogue, at this address plus [`Row::output`].
    Sums(*mut f32),
    /// The pixel [`Row::output`], at the panel's channels.
    Epilogue(&'a Epilogue<'a, L>),
}

/// Walks ahead through the weights during the arithmetic, so that they are in the cache when their turn comes.
#[derive(Clone, Copy)]
pub struct Prefetcher {
    next: *const u8,
    step: usize,
}

impl Prefetcher {
    /// Moves from `start` about as fast as products of this many `rows` use up their weights.
    pub fn new<L: Lanes>(start: *const u32, rows: usize) -> Self {
        let tile_bytes = tile_rows::<L>(L::TILE_VECTORS) * L::TILE_VECTORS * L::WIDTH * WORD;
        Self { next: start.cast(), step: (tile_bytes * 4 / 3 / rows.max(1)).min(CACHE_LINE) }
    }

    #[inline(always)]
    fn advance(&mut self) {
        prefetch(self.next, 0);
        self.next = self.next.wrapping_add(self.step);
    }
}

pub struct Product<'a, L: Lanes> {
    pub input: *const u8,
    pub runs: &'a [Run],
    pub panel: Panel,
    pub weights: *const u32,
    /// Present in a product of bytes.
    pub quantization: Option<&'a Quantization>,
    pub target: Target<'a, L>,
}

/// The dot products that a kernel is compiled for.
const FLOATS: u8 = 0;
const FUSED_BYTES: u8 = 1;
const PAIRED_BYTES: u8 = 2;

type Kernel<'a, L> = unsafe fn(&Product<'a, L>, L, &[Row], &mut Prefetcher);

/// As many rows as leave registers for the weights and one broadcast word.
const fn tile_rows<L: Lanes>(vectors: usize) -> usize {
    if vectors == L::TILE_VECTORS { 6 } else { 8 }
}

impl<'a, L: Lanes> Product<'a, L> {
    /// A product of unquantised matrices into bare sums.
    pub fn of_sums<W>(input: &[L::Element], runs: &'a [Run], panel: Panel, weights: &[W], sums: &mut [f32]) -> Self {
        let (input, weights, target) =
            (input.as_ptr().cast(), weights.as_ptr().cast(), Target::Sums(sums.as_mut_ptr()));
        Self { input, runs, panel, weights, quantization: None, target }
    }

    /// # Safety
    /// Each run must be readable in each row and in the weights, and each row's output must be writable.
    pub unsafe fn compute(&self, lanes: L, rows: &[Row], prefetcher: &mut Prefetcher) {
        let kernels = match self.quantization.map(|int8| int8.dot.is_fused()) {
            Some(true) if const { ByteDot::exists::<L>(true) } => self.kernels::<FUSED_BYTES>(),
            Some(false) if const { ByteDot::exists::<L>(false) } => self.kernels::<PAIRED_BYTES>(),
            _ => self.kernels::<FLOATS>(),
        };
        // Tiles of two heights that differ by one, since a last tile of a row or two would run at a third of the speed.
        let tiles = rows.len().div_ceil(tile_rows::<L>(self.panel.vectors)).max(1);
        let height = rows.len() / tiles;
        let (taller, shorter) = rows.split_at(rows.len() % tiles * (height + 1));
        for (rows, height) in [(taller, height + 1), (shorter, height)] {
            if !rows.is_empty() {
                // SAFETY: passed on from the caller.
                unsafe { kernels[height - 1](self, lanes, rows, prefetcher) }
            }
        }
    }

    /// The kernels for the panel's width, for tiles of one to eight rows.
    fn kernels<const DOT: u8>(&self) -> [Kernel<'a, L>; 8] {
        macro_rules! by_height {
            ($vectors:literal) => { by_height!($vectors, 1 2 3 4 5 6 7 8) };
            ($vectors:literal, $($rows:literal)*) => {
                // Shapes that cannot occur are not compiled.
                [$(if const { $vectors <= L::TILE_VECTORS && $rows <= tile_rows::<L>($vectors) } {
                    Self::tiles::<$rows, $vectors, DOT>
                } else {
                    |_, _, _, _| unreachable!("panels and rows are cut to fit a tile")
                }),*]
            };
        }
        match self.panel.vectors {
            1 => by_height!(1),
            2 => by_height!(2),
            3 => by_height!(3),
            _ => by_height!(4),
        }
    }

    unsafe fn tiles<const R: usize, const V: usize, const DOT: u8>(
        &self,
        lanes: L,
        rows: &[Row],
        prefetcher: &mut Prefetcher,
    ) {
        vectorized!(lanes, || {
            let mut in_registers = *prefetcher;
            for tile in rows.as_chunks::<R>().0 {
                // SAFETY: passed on from the caller of `compute`.
                unsafe { self.tile::<R, V, DOT>(lanes, tile, &mut in_registers) }
            }
            *prefetcher = in_registers;
        });
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "plain loops over constants are sure to be unrolled")]
    unsafe fn tile<const R: usize, const V: usize, const DOT: u8>(
        &self,
        lanes: L,
        rows: &[Row; R],
        prefetcher: &mut Prefetcher,
    ) {
        let mut bias = [lanes.splat(0.0); V];
        if let Target::Epilogue(epilogue) = self.target {
            for vector in 0..V {
                bias[vector] = lanes.read(epilogue.bias, self.panel.channel + vector * L::WIDTH);
            }
        }
        let mut sums = [if DOT == FLOATS { bias } else { [lanes.splat(0.0); V] }; R];
        for run in self.runs {
            let inputs = rows.map(|row| self.input.wrapping_add(row.input).wrapping_add(run.input).cast::<f32>());
            let mut weights = self.weights.cast::<f32>().wrapping_add(run.depth * V * L::WIDTH);
            for word in 0..run.words {
                let mut columns = [lanes.splat(0.0); V];
                for vector in 0..V {
                    // SAFETY: the run lies in the weights.
                    columns[vector] = unsafe { lanes.as_f32().load(weights.add(vector * L::WIDTH)) };
                }
                for row in 0..R {
                    // SAFETY: the run lies in the row.
                    let input = lanes.splat(unsafe { inputs[row].add(word).read_unaligned() });
                    for vector in 0..V {
                        let (sum, column) = (&mut sums[row][vector], columns[vector]);
                        *sum = match DOT {
                            FLOATS => lanes.dot(*sum, input, column),
                            // SAFETY: `compute` chose this kernel by the `ByteDot` of these lanes.
                            _ => unsafe { bytes::dot::<L>(DOT == FUSED_BYTES, *sum, input, column) },
                        };
                    }
                }
                weights = weights.wrapping_add(V * L::WIDTH);
                prefetcher.advance();
            }
        }
        if DOT != FLOATS {
            let scales = self.quantization.map_or(&[][..], |int8| &int8.scales);
            for vector in 0..V {
                let scales = lanes.read(scales, self.panel.channel + vector * L::WIDTH);
                for row in 0..R {
                    let whole = Vector::<L>::float_from(sums[row][vector].bitcast::<<L::Simd as Simd>::i32s>());
                    sums[row][vector] = whole.mul_add(scales * rows[row].scale, bias[vector]);
                }
            }
        }
        match self.target {
            // SAFETY: each row's output is writable.
            Target::Epilogue(epilogue) => unsafe {
                epilogue.write(lanes, sums, rows.map(|row| row.output), self.panel.channel)
            },
            Target::Sums(output) => {
                for row in 0..R {
                    for vector in 0..V {
                        let to = output.wrapping_add(rows[row].output + vector * L::WIDTH);
                        // SAFETY: each row's output is writable.
                        unsafe { lanes.as_f32().store(to, sums[row][vector]) }
                    }
                }
            }
        }
    }
}
