//! Winograd's 3 x 3 convolution (Lavin and Gray, 2016): a tile of M x M outputs from N x N products, not 9 M x M.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::lanes::{Lanes, Vector};
use super::memory::{CACHE_LINE, Map, with_scratch};
use super::product::{Lookahead, Panel, Product, Row, Run, Target};
use super::sink::Sink;
use super::team::{Team, even_pieces};
use crate::network::{Conv, Shape, Window};

/// Up to this size, weights stay in the second-level cache and can be read again for every few tiles.
const RESIDENT_WEIGHT_BYTES: usize = 600 << 10;
const TILES_ON_RESIDENT_WEIGHTS: usize = 24;
const TILES_ON_STREAMED_WEIGHTS: usize = 72;
const LOOKAHEAD_BYTES: usize = 64 << 10;

/// One axis of the algorithm for tiles of `N` inputs and `M` outputs.
trait Transform<const N: usize, const M: usize> {
    const KERNEL: [[f32; 3]; N];
    fn input<L: Lanes>(lanes: L, d: [Vector<L>; N]) -> [Vector<L>; N];
    fn output<L: Lanes>(lanes: L, m: [Vector<L>; N]) -> [Vector<L>; M];
}

impl Transform<4, 2> for Winograd {
    const KERNEL: [[f32; 3]; 4] = [[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]];

    #[inline(always)]
    fn input<L: Lanes>(_: L, d: [Vector<L>; 4]) -> [Vector<L>; 4] {
        [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]
    }

    #[inline(always)]
    fn output<L: Lanes>(_: L, m: [Vector<L>; 4]) -> [Vector<L>; 2] {
        [m[0] + m[1] + m[2], m[1] - m[2] - m[3]]
    }
}

impl Transform<6, 4> for Winograd {
    const KERNEL: [[f32; 3]; 6] = [
        [1.0 / 4.0, 0.0, 0.0],
        [-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
        [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
        [1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
        [1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
        [0.0, 0.0, 1.0],
    ];

    #[inline(always)]
    fn input<L: Lanes>(_: L, d: [Vector<L>; 6]) -> [Vector<L>; 6] {
        let (even, odd) = (d[2].mul_add(-4.0, d[4]), d[1].mul_add(-4.0, d[3]));
        let (near_even, near_odd) = (d[4] - d[2], d[3] - d[1]);
        let (first, last) = ((d[0] - d[2]).mul_add(4.0, near_even), near_odd.mul_add(-4.0, d[5] - d[3]));
        [first, even + odd, even - odd, near_odd.mul_add(2.0, near_even), near_odd.mul_add(-2.0, near_even), last]
    }

    #[inline(always)]
    fn output<L: Lanes>(_: L, m: [Vector<L>; 6]) -> [Vector<L>; 4] {
        let (sum, difference, far_sum, far_difference) = (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]);
        let last = far_difference.mul_add(8.0, difference) + m[5];
        [m[0] + sum + far_sum, far_difference.mul_add(2.0, difference), far_sum.mul_add(4.0, sum), last]
    }
}

pub struct Winograd {
    window: Window,
    channels: [usize; 2],
    /// N, the side of a tile's input.
    side: usize,
    panels: Vec<Panel>,
}

/// A tile, by its sample and its first output row and column.
type Corner = [usize; 3];

impl Winograd {
    /// The form that beats direct convolution on maps of these shapes, if one does.
    pub fn if_faster<L: Lanes>(conv: Conv, input: Shape, output: Shape) -> Option<Self> {
        let window = conv.window;
        if window.kernel != [3, 3] || window.stride != [1, 1] || conv.groups != 1 || input.channels < L::WIDTH {
            return None;
        }
        // Costs are vector operations for one sample. Fetching a weight vector that few tiles share costs about ten.
        let (input_vectors, output_vectors) = (input.channels.div_ceil(L::WIDTH), output.channels.div_ceil(L::WIDTH));
        let tap_cost = input.channels.div_ceil(L::PER_WORD) * output_vectors;
        let cost = |side: usize| {
            let tiles = output.height.div_ceil(side - 2) * output.width.div_ceil(side - 2);
            side * side * (tiles * (tap_cost + 5 * (input_vectors + output_vectors)) + 5 * tap_cost)
        };
        let live = |axis, outputs| (0..outputs).map(|at| window.live_taps(input, axis, at).len()).sum::<usize>();
        let direct_cost = (live(0, output.height) * live(1, output.width) + 5 * 9) * tap_cost;
        // The larger tile magnifies rounding errors too much for bfloat16.
        let sides: &[usize] = if L::PER_WORD == 1 { &[4, 6] } else { &[4] };
        let side =
            sides.iter().copied().filter(|&side| cost(side) < direct_cost * 4 / 5).min_by_key(|&side| cost(side))?;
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

    pub fn packed_elements<L: Lanes>(&self) -> usize {
        self.side * self.side * self.depth::<L>() * L::padded(self.channels[1])
    }

    pub fn pack<L: Lanes>(&self, weight: &[f32], packed: &mut [L::Element]) {
        let kernel: &[_] =
            if self.side == 4 { &<Self as Transform<4, 2>>::KERNEL } else { &<Self as Transform<6, 4>>::KERNEL };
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
                        panel.pack::<L>(
                            &mut packed[self.offset::<L>(panel, row * self.side + column)..],
                            input,
                            values,
                        );
                    }
                }
            }
        }
    }

    pub fn run<L: Lanes>(&self, lanes: L, weights: &[L::Element], input: Map<L>, sink: &Sink<L>, team: Team) {
        let output = sink.output;
        assert!(weights.len() == self.packed_elements::<L>() && input.samples == output.samples);
        assert!([input.shape.channels, output.shape.channels] == self.channels);
        let [down, across] = [output.shape.height, output.shape.width].map(|side| side.div_ceil(self.side - 2));
        let tiles = output.samples * down * across;
        let is_resident = size_of_val(weights) <= RESIDENT_WEIGHT_BYTES;
        let chunk = if is_resident { TILES_ON_RESIDENT_WEIGHTS } else { TILES_ON_STREAMED_WEIGHTS };
        team.share(tiles * weights.len() / (L::WIDTH * L::PER_WORD), &|share| {
            let (panels, share) = share.grid(self.panels.len(), !is_resident && tiles <= chunk);
            let mut corners = Vec::with_capacity(chunk);
            for piece in even_pieces(share.of(tiles), chunk) {
                let step = self.side - 2;
                corners.clear();
                corners.extend(piece.map(|at| [at / (down * across), at / across % down * step, at % across * step]));
                if L::PER_WORD == 1 && self.side == 6 {
                    self.run_tiles::<L, 6, 4>(lanes, weights, &input, sink, &corners, panels.clone());
                } else {
                    self.run_tiles::<L, 4, 2>(lanes, weights, &input, sink, &corners, panels.clone());
                }
            }
        });
    }

    fn run_tiles<L: Lanes, const N: usize, const M: usize>(
        &self,
        lanes: L,
        weights: &[L::Element],
        input: &Map<L>,
        sink: &Sink<L>,
        corners: &[Corner],
        panels: Range<usize>,
    ) where
        Self: Transform<N, M>,
    {
        // A cache line more for each tile keeps the rows of a product from competing for one cache set.
        let (depth, columns) = (L::padded(self.channels[0]), L::TILE_VECTORS * L::WIDTH);
        let spread_pitch = (N * N * depth + 1).next_multiple_of(CACHE_LINE / size_of::<L::Element>());
        let sums_pitch = N * N * columns.min(L::padded(self.channels[1])) + CACHE_LINE / size_of::<f32>();
        let spread_bytes = corners.len() * spread_pitch * size_of::<L::Element>();
        let rows: Vec<_> =
            (0..corners.len()).map(|at| Row { input: at * spread_pitch, output: at * sums_pitch }).collect();
        let runs = [Run { input: 0, depth: 0, words: self.depth::<L>() / L::PER_WORD }];
        with_scratch(spread_bytes + corners.len() * sums_pitch * size_of::<f32>(), |scratch| {
            let (spread, sums) = scratch.split_at_mut(spread_bytes);
            let (spread, sums): (&mut [L::Element], &mut [f32]) =
                (bytemuck::cast_slice_mut(spread), bytemuck::cast_slice_mut(sums));
            lanes.vectorize(
                #[inline(always)]
                || {
                    for (&corner, tile) in corners.iter().zip(spread.chunks_exact_mut(spread_pitch)) {
                        self.spread::<L, N, M>(lanes, *input, corner, tile);
                    }
                },
            );
            for &panel in &self.panels[panels] {
                for point in 0..N * N {
                    let weights = weights[self.offset::<L>(panel, point)..].as_ptr();
                    let mut ahead = Lookahead::new::<L>(weights.wrapping_byte_add(LOOKAHEAD_BYTES), rows.len());
                    let target = Target::Sums(sums[point * panel.columns::<L>()..].as_mut_ptr());
                    let product =
                        Product { input: spread[point * depth..].as_ptr(), runs: &runs, panel, weights, target };
                    // SAFETY: both scratch areas hold all N x N points of each row, and the weights' size is asserted.
                    unsafe { product.compute(lanes, &rows, &mut ahead) }
                }
                lanes.vectorize(
                    #[inline(always)]
                    || {
                        let sink = *sink;
                        for (&corner, tile) in corners.iter().zip(sums.chunks_exact(sums_pitch)) {
                            Self::gather::<L, N, M>(lanes, tile, panel, corner, &sink);
                        }
                    },
                );
            }
        });
    }

    /// Transforms the input of the tile at `corner` into N x N rows of channels.
    #[inline(always)]
    fn spread<L: Lanes, const N: usize, const M: usize>(
        &self,
        lanes: L,
        input: Map<L>,
        corner: Corner,
        tile: &mut [L::Element],
    ) where
        Self: Transform<N, M>,
    {
        let [sample, top, left] = corner;
        let (top, left) = (top.wrapping_sub(self.window.pad_before[0]), left.wrapping_sub(self.window.pad_before[1]));
        let (Shape { height, width, .. }, depth) = (input.shape, L::padded(input.shape.channels));
        assert!(sample < input.samples && tile.len() >= N * N * depth);
        let first_pixel = (sample * height).wrapping_add(top).wrapping_mul(width).wrapping_add(left);
        let is_inside = top < height.saturating_sub(N - 1) && left < width.saturating_sub(N - 1);
        for channel in input.vectors() {
            let start = input.address(first_pixel, channel);
            let mut columns = [[lanes.splat(0.0); N]; N];
            for (x, column) in columns.iter_mut().enumerate() {
                let at = |y: usize| start.wrapping_add((y * width + x) * input.pitch);
                if is_inside {
                    for (y, value) in column.iter_mut().enumerate() {
                        // SAFETY: the whole tile is in the map.
                        *value = unsafe { lanes.load(at(y)) };
                    }
                } else if left.wrapping_add(x) < width {
                    for (y, value) in column.iter_mut().enumerate() {
                        if top.wrapping_add(y) < height {
                            // SAFETY: this pixel is in the map.
                            *value = unsafe { lanes.load(at(y)) };
                        }
                    }
                }
                *column = Self::input(lanes, *column);
            }
            for y in 0..N {
                for (x, value) in Self::input(lanes, columns.map(|column| column[y])).into_iter().enumerate() {
                    // SAFETY: the tile's length is asserted.
                    unsafe { lanes.store(tile.as_mut_ptr().add((y * N + x) * depth + channel), value) }
                }
            }
        }
    }

    /// Transforms a tile's N x N rows of sums into the outputs at `corner`.
    #[inline(always)]
    fn gather<L: Lanes, const N: usize, const M: usize>(
        lanes: L,
        tile: &[f32],
        panel: Panel,
        corner: Corner,
        sink: &Sink<L>,
    ) where
        Self: Transform<N, M>,
    {
        let ([sample, top, left], output, pitch) = (corner, sink.output, panel.columns::<L>());
        assert!(tile.len() >= N * N * pitch);
        for vector in 0..panel.vectors {
            let (offset, channel) = (vector * L::WIDTH, panel.channel + vector * L::WIDTH);
            let mut columns = [[lanes.splat(0.0); M]; N];
            for (x, column) in columns.iter_mut().enumerate() {
                let mut sums = [lanes.splat(0.0); N];
                for (y, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: the tile's length is asserted.
                    *sum = unsafe { lanes.plain().load(tile.as_ptr().add((y * N + x) * pitch + offset)) };
                }
                if x == 1 {
                    // Every output takes the second point of the second row exactly once.
                    sums[1] += lanes.read(sink.bias, channel);
                }
                *column = Self::output(lanes, sums);
            }
            for y in 0..M {
                if top + y >= output.shape.height {
                    break;
                }
                let (row, first) =
                    (Self::output(lanes, columns.map(|column| column[y])), output.pixel(sample, top + y, left));
                if left + M <= output.shape.width {
                    // SAFETY: the whole row is in the output.
                    unsafe { sink.write(lanes, row.map(|sum| [sum]), std::array::from_fn(|x| first + x), channel) }
                } else {
                    for (x, sum) in row.into_iter().enumerate().take(output.shape.width - left) {
                        // SAFETY: this pixel is in the output.
                        unsafe { sink.write(lanes, [[sum]], [first + x], channel) }
                    }
                }
            }
        }
    }
}
