//! Winograd's 3 x 3 convolution (Lavin and Gray, 2016): a tile of M x M outputs from N x N products, not 9 M x M.

use std::ops::Range;

use super::epilogue::Epilogue;
use super::memory::{CACHE_LINE, Map, with_scratch};
use super::product::{Panel, Prefetcher, Product, Row, Run, even_pieces, panels_and_rows};
use super::transform::{self, Corner, Lavin, Transform};
use crate::network::{Conv, Shape, Window};
use crate::simd::bytes::ByteDot;
use crate::simd::lanes::Lanes;
use crate::workers::Workers;

/// Up to this size, weights stay in the second-level cache and can be read again for every few tiles.
const RESIDENT_WEIGHT_BYTES: usize = 600 << 10;
const TILES_ON_RESIDENT_WEIGHTS: usize = 48;
const TILES_ON_STREAMED_WEIGHTS: usize = 72;
const PREFETCH_BYTES: usize = 64 << 10;

pub struct Winograd {
    window: Window,
    channels: [usize; 2],
    /// N, the side of a tile's input.
    side: usize,
    panels: Vec<Panel>,
}

impl Winograd {
    /// The form that beats direct convolution, which may run on `bytes`, on maps of these shapes.
    pub fn if_faster<L: Lanes>(conv: Conv, input: Shape, output: Shape, bytes: Option<ByteDot>) -> Option<Self> {
        let window = conv.window;
        if window.kernel != [3, 3] || window.stride != [1, 1] || conv.groups != 1 || input.channels < L::WIDTH {
            return None;
        }
        // Costs are vector operations for one sample. Transforming a vector, or fetching one of weights, counts as five.
        let (input_vectors, output_vectors) = (input.channels.div_ceil(L::WIDTH), output.channels.div_ceil(L::WIDTH));
        let tap_cost = input.channels.div_ceil(L::PER_WORD) * output_vectors;
        let cost = |side: usize| {
            let tiles = output.height.div_ceil(side - 2) * output.width.div_ceil(side - 2);
            side * side * (tiles * (tap_cost + 5 * (input_vectors + output_vectors)) + 5 * tap_cost)
        };
        let live = |axis, outputs| (0..outputs).map(|at| window.live_taps(input, axis, at).len()).sum::<usize>();
        let products_per_operation = bytes.map_or(L::PER_WORD, |dot| if dot.is_fused() { 4 } else { 2 });
        let direct_cost =
            (live(0, output.height) * live(1, output.width) + 5 * 9) * tap_cost * L::PER_WORD / products_per_operation;
        // Winograd is more accurate than int8, so against that it need not be faster.
        let limit = if bytes.is_some() { direct_cost * 11 / 10 } else { direct_cost * 4 / 5 };
        // The larger tile magnifies rounding errors too much for bfloat16.
        let sides: &[usize] = if L::PER_WORD == 1 { &[4, 6] } else { &[4] };
        let side = sides.iter().copied().filter(|&side| cost(side) < limit).min_by_key(|&side| cost(side))?;
        let panels = Panel::cover::<L>(output.channels, L::TILE_VECTORS);
        Some(Self { window, channels: [input.channels, output.channels], side, panels })
    }

    fn depth<L: Lanes>(&self) -> usize {
        self.channels[0].next_multiple_of(L::PER_WORD)
    }

    /// Elements of packed weights before those of `panel` at one of the N x N points.
    fn offset<L: Lanes>(&self, panel: Panel, point: usize) -> usize {
        self.depth::<L>() * (self.side * self.side * panel.channel + point * panel.columns::<L>())
    }

    pub fn packed_words<L: Lanes>(&self) -> usize {
        self.side * self.side * self.depth::<L>() / L::PER_WORD * L::padded(self.channels[1])
    }

    pub fn pack<L: Lanes>(&self, weight: &[f32], packed: &mut [u32]) {
        let packed = bytemuck::cast_slice_mut::<_, L::Element>(packed);
        let kernel: &[_] =
            if self.side == 4 { &<Lavin as Transform<4, 2>>::KERNEL } else { &<Lavin as Transform<6, 4>>::KERNEL };
        let [inputs, outputs] = self.channels;
        let combine = |to: &mut [f32], [a, b, c]: [f32; 3], from: [&[f32]; 3]| {
            for (((to, x), y), z) in to.iter_mut().zip(from[0]).zip(from[1]).zip(from[2]) {
                *to = a * x + b * y + c * z;
            }
        };
        let (mut half_done, mut done) = ([(); 3].map(|()| vec![0.0; outputs]), vec![0.0; outputs]);
        for input in 0..inputs {
            let tap = |row: usize, column: usize| &weight[((row * 3 + column) * inputs + input) * outputs..];
            for (row, &down) in kernel.iter().enumerate() {
                for (column, to) in half_done.iter_mut().enumerate() {
                    combine(to, down, [0, 1, 2].map(|row| tap(row, column)));
                }
                for (column, &across) in kernel.iter().enumerate() {
                    combine(&mut done, across, half_done.each_ref().map(Vec::as_slice));
                    for &panel in &self.panels {
                        let values = &done[panel.channel..outputs.min(panel.channel + panel.columns::<L>())];
                        let packed = &mut packed[self.offset::<L>(panel, row * self.side + column)..];
                        panel.pack::<L, _>(packed, input, values, L::round);
                    }
                }
            }
        }
    }

    pub fn run<L: Lanes>(&self, workers: Workers<L>, weights: &[u32], input: Map<L>, epilogue: &Epilogue<L>) {
        let (lanes, output) = (workers.lanes, epilogue.output);
        assert!(weights.len() == self.packed_words::<L>() && input.samples == output.samples);
        assert!([input.shape.channels, output.shape.channels] == self.channels);
        let [down, across] = [output.shape.height, output.shape.width].map(|side| side.div_ceil(self.side - 2));
        let tiles = output.samples * down * across;
        let is_resident = size_of_val(weights) <= RESIDENT_WEIGHT_BYTES;
        let chunk = if is_resident { TILES_ON_RESIDENT_WEIGHTS } else { TILES_ON_STREAMED_WEIGHTS };
        workers.pool.share(tiles * weights.len() / L::WIDTH, &|share| {
            let (panels, share) = panels_and_rows(share, self.panels.len(), !is_resident && tiles <= chunk);
            let mut corners = Vec::with_capacity(chunk);
            for piece in even_pieces(share.of(tiles), chunk) {
                let step = self.side - 2;
                corners.clear();
                corners.extend(piece.map(|at| [at / (down * across), at / across % down * step, at % across * step]));
                if L::PER_WORD == 1 && self.side == 6 {
                    self.run_tiles::<L, 6, 4>(lanes, weights, &input, epilogue, &corners, panels.clone());
                } else {
                    self.run_tiles::<L, 4, 2>(lanes, weights, &input, epilogue, &corners, panels.clone());
                }
            }
        });
    }

    fn run_tiles<L: Lanes, const N: usize, const M: usize>(
        &self,
        lanes: L,
        weights: &[u32],
        input: &Map<L>,
        epilogue: &Epilogue<L>,
        corners: &[Corner],
        panels: Range<usize>,
    ) where
        Lavin: Transform<N, M>,
    {
        let weights = bytemuck::cast_slice::<_, L::Element>(weights);
        // One cache line of padding for each tile keeps the rows of a product from competing for one cache set.
        let (depth, columns) = (L::padded(self.channels[0]), L::TILE_VECTORS * L::WIDTH);
        let points_pitch = (N * N * depth + 1).next_multiple_of(CACHE_LINE / size_of::<L::Element>());
        let sums_pitch = N * N * columns + CACHE_LINE / size_of::<f32>();
        let points_bytes = corners.len() * points_pitch * size_of::<L::Element>();
        let rows = Row::evenly_spaced(corners.len(), points_pitch * size_of::<L::Element>(), sums_pitch);
        let runs = [Run { input: 0, depth: 0, words: self.depth::<L>() / L::PER_WORD }];
        with_scratch(points_bytes + corners.len() * sums_pitch * size_of::<f32>(), |scratch| {
            let (points, sums) = scratch.split_at_mut(points_bytes);
            let (points, sums): (&mut [L::Element], &mut [f32]) =
                (bytemuck::cast_slice_mut(points), bytemuck::cast_slice_mut(sums));
            transform::inputs::<L, N, M>(lanes, *input, self.window.pad_before, corners, points);
            for &panel in &self.panels[panels] {
                for point in 0..N * N {
                    let (input, weights) = (&points[point * depth..], &weights[self.offset::<L>(panel, point)..]);
                    let product = Product::of_sums(input, &runs, panel, weights, &mut sums[point * columns..]);
                    let mut prefetcher =
                        Prefetcher::new::<L>(product.weights.wrapping_byte_add(PREFETCH_BYTES), rows.len());
                    // SAFETY: both scratch areas hold all N x N points of each row, and the weights' size is asserted.
                    unsafe { product.compute(lanes, &rows, &mut prefetcher) }
                }
                transform::outputs::<L, N, M>(lanes, &sums[..corners.len() * sums_pitch], panel, corners, *epilogue);
            }
        });
    }
}
