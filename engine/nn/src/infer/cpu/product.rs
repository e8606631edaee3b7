//! The one matrix kernel: rows of input, found anywhere in memory, times a packed panel of weights.
//!
//! Each word of a row is broadcast and multiplied with a few vectors of weights, into a tile of sums that stays in
//! registers. Every sum adds its terms in the same order whatever the tile, so results do not depend on the batch.

use super::lanes::Lanes;
use super::sink::Sink;
use super::team::even_pieces;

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
    pub fn pack<L: Lanes>(&self, packed: &mut [L::Element], depth: usize, values: &[f32]) {
        let words = &mut packed[(depth - depth % L::PER_WORD) * self.columns::<L>()..];
        for (word, &value) in words.chunks_exact_mut(L::PER_WORD).zip(values) {
            word[depth % L::PER_WORD] = L::round(value);
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Row {
    /// Elements from [`Product::input`] to the row.
    pub input: usize,
    /// Where the row's sums go: see [`Target`].
    pub output: usize,
}

/// A stretch of each row that is contiguous, and so are its weights.
#[derive(Clone, Copy)]
pub struct Run {
    /// Elements from the start of the row.
    pub input: usize,
    /// Words of depth from the start of the panel.
    pub depth: usize,
    pub words: usize,
}

#[derive(Clone, Copy)]
pub enum Target<'a, L: Lanes> {
    /// Bare sums, [`Row::output`] values on from here.
    Sums(*mut f32),
    /// The pixel [`Row::output`], at the panel's channels.
    Sink(&'a Sink<'a, L>),
}

/// Walks ahead through the weights during the arithmetic, so that they are in the cache when their turn comes.
#[derive(Clone, Copy)]
pub struct Lookahead {
    next: *const u8,
    step: usize,
}

impl Lookahead {
    /// Moves from `start` about as fast as products of this many `rows` use up their weights.
    pub fn new<L: Lanes>(start: *const L::Element, rows: usize) -> Self {
        let tile_bytes = tile_rows::<L>(L::TILE_VECTORS) * L::TILE_VECTORS * L::WIDTH * size_of::<f32>();
        Self { next: start.cast(), step: (tile_bytes * 4 / 3 / rows.max(1)).min(super::memory::CACHE_LINE) }
    }

    #[inline(always)]
    fn advance(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE is part of x86-64, and a prefetch may name any address.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T1>(self.next.cast());
        }
        self.next = self.next.wrapping_add(self.step);
    }
}

pub struct Product<'a, L: Lanes> {
    pub input: *const L::Element,
    pub runs: &'a [Run],
    pub panel: Panel,
    pub weights: *const L::Element,
    pub target: Target<'a, L>,
}

/// As many rows as leave registers for the weights and one broadcast word.
const fn tile_rows<L: Lanes>(vectors: usize) -> usize {
    if vectors == L::TILE_VECTORS { 6 } else { 8 }
}

impl<L: Lanes> Product<'_, L> {
    /// # Safety
    /// Each run must be readable in each row and in the weights, and each row's output must be writable.
    pub unsafe fn compute(&self, lanes: L, rows: &[Row], ahead: &mut Lookahead) {
        let kernels = match self.panel.vectors {
            1 => Self::kernels::<1>(),
            2 => Self::kernels::<2>(),
            3 if L::HAS_32_REGISTERS => Self::kernels::<3>(),
            4 if L::HAS_32_REGISTERS => Self::kernels::<4>(),
            _ => unreachable!("panels are cut to fit a tile"),
        };
        // Tiles of two heights that differ by one, since a last tile of a row or two would run at a third of the speed.
        let tiles = rows.len().div_ceil(tile_rows::<L>(self.panel.vectors)).max(1);
        let height = rows.len() / tiles;
        let (taller, shorter) = rows.split_at(rows.len() % tiles * (height + 1));
        for (rows, height) in [(taller, height + 1), (shorter, height)] {
            if !rows.is_empty() {
                // SAFETY: passed on from the caller.
                unsafe { kernels[height - 1](self, lanes, rows, ahead) }
            }
        }
    }

    /// By the height of their tile, from one.
    fn kernels<const V: usize>() -> [unsafe fn(&Self, L, &[Row], &mut Lookahead); 8] {
        macro_rules! heights {
            ($($rows:literal)*) => {
                [$(if const { $rows <= tile_rows::<L>(V) } { Self::tiles::<$rows, V> } else { Self::tiles::<1, V> }),*]
            };
        }
        heights!(1 2 3 4 5 6 7 8)
    }

    unsafe fn tiles<const R: usize, const V: usize>(&self, lanes: L, rows: &[Row], ahead: &mut Lookahead) {
        lanes.vectorize(
            #[inline(always)]
            || {
                let mut in_registers = *ahead;
                for tile in rows.as_chunks::<R>().0 {
                    // SAFETY: passed on from the caller of `compute`.
                    unsafe { self.tile::<R, V>(lanes, tile, &mut in_registers) }
                }
                *ahead = in_registers;
            },
        );
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "plain loops over constants are sure to be unrolled")]
    unsafe fn tile<const R: usize, const V: usize>(&self, lanes: L, rows: &[Row; R], ahead: &mut Lookahead) {
        let mut start = [lanes.splat(0.0); V];
        if let Target::Sink(sink) = self.target {
            for vector in 0..V {
                start[vector] = lanes.read(sink.bias, self.panel.channel + vector * L::WIDTH);
            }
        }
        let mut sums = [start; R];
        for run in self.runs {
            let inputs = rows.map(|row| self.input.wrapping_add(row.input).wrapping_add(run.input).cast::<f32>());
            let mut weights = self.weights.cast::<f32>().wrapping_add(run.depth * V * L::WIDTH);
            for word in 0..run.words {
                let mut columns = start;
                for vector in 0..V {
                    // SAFETY: the run lies in the weights.
                    columns[vector] = unsafe { lanes.plain().load(weights.add(vector * L::WIDTH)) };
                }
                for row in 0..R {
                    // SAFETY: the run lies in the row.
                    let input = lanes.splat(unsafe { inputs[row].add(word).read_unaligned() });
                    for vector in 0..V {
                        sums[row][vector] = lanes.dot(sums[row][vector], input, columns[vector]);
                    }
                }
                weights = weights.wrapping_add(V * L::WIDTH);
                ahead.advance();
            }
        }
        match self.target {
            // SAFETY: each row's output is writable.
            Target::Sink(sink) => unsafe { sink.write(lanes, sums, rows.map(|row| row.output), self.panel.channel) },
            Target::Sums(output) => {
                for row in 0..R {
                    for vector in 0..V {
                        let to = output.wrapping_add(rows[row].output + vector * L::WIDTH);
                        // SAFETY: each row's output is writable.
                        unsafe { lanes.plain().store(to, sums[row][vector]) }
                    }
                }
            }
        }
    }
}
