//! The first 1 x 1 convolution, which reads the 16-bit features where they lie, with their channels in the lanes.
#![allow(unsafe_code)]

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use half::f16;

use super::parameters::{Parameters, lines};
use super::pass::Pass;
use crate::network::Shape;
use crate::simd::lanes::{Lanes, vectorized};
use crate::simd::line::{LANES, Line, floats_mut, prefetch, splat, sums, transpose, widen};
use crate::simd::tile::{BLOCK, add_outer, array, for_each_tile};
use crate::simd::words::Words;
use crate::train::adam::Update;
use crate::train::dropout::Dropout;
use crate::train::layout::Slot;
use crate::train::program::{Layer, LayerKind, Program};
use crate::workers::{Disjoint, split};

type Halves = [f16; LANES];

/// Positions whose features fit the first-level cache together.
const POSITION_BLOCK: usize = 16;
/// How many vectors of features are asked for ahead of their use, to cover the latency of main memory.
const PREFETCH_DISTANCE: usize = 256;

pub struct Stem {
    /// How many of the program's layers it computes: the convolution, and any dropout before it.
    pub layers: usize,
    input: Shape,
    outputs: usize,
    kernel: Slot,
    dropout: Option<Dropout>,
    /// This step's dropout factors as `[sample, input vector]`, if it has any.
    masks: Vec<Line>,
    /// The kernel as `[padded output channel, input vector]`.
    transposed: Vec<Line>,
    /// The output's gradient in f32, as `[group, position, channel]`. Tiles overhang its last channel.
    dy: Vec<Line>,
}

impl Stem {
    /// `None` if the first layers cannot read the features directly, and need a copy.
    pub fn new(program: &Program) -> Option<Self> {
        let dropout = if let LayerKind::Dropout(dropout) = program.layers.first()?.kind { Some(dropout) } else { None };
        let layers = 1 + usize::from(dropout.is_some());
        let Layer { kind: LayerKind::Convolution(conv), input, output, target, .. } = program.layers.get(layers - 1)?
        else {
            return None;
        };
        let is_plain = conv.links.is_pointwise() && conv.bias.is_none() && conv.expansion.is_none();
        let mut later_sources =
            program.layers[layers..].iter().flat_map(|layer| layer.kind.skip().into_iter().chain([layer.source]));
        if !(is_plain && input.channels.is_multiple_of(LANES) && later_sources.all(|source| source.map >= *target)) {
            return None;
        }
        let transposed = Line::zeros(output.channels.next_multiple_of(BLOCK) * input.channels / LANES);
        let (input, outputs, kernel) = (*input, output.channels, conv.weight);
        Some(Self { layers, input, outputs, kernel, dropout, masks: Vec::new(), transposed, dy: Vec::new() })
    }

    fn draw_masks<L: Lanes>(&mut self, pass: &Pass<L>) {
        let len = pass.features.len() * self.vectors();
        self.masks.clear();
        if let Some((dropout, step)) = self.dropout.zip(pass.step) {
            self.masks.resize(len, Line::ZERO);
            split!(pass.workers.rows(floats_mut(&mut self.masks), self.input.channels, 12 * len), |sample, mask| {
                for (channel, factor) in mask.iter_mut().enumerate() {
                    *factor = dropout.factor(step.seed, sample, channel);
                }
            });
        }
    }

    #[inline(always)]
    fn mask(&self, sample: usize) -> Option<&[Line]> {
        self.masks.get(sample * self.vectors()..(sample + 1) * self.vectors())
    }

    fn vectors(&self) -> usize {
        self.input.channels / LANES
    }

    fn cost(&self, samples: usize) -> usize {
        samples * self.input.positions() * self.vectors() * self.outputs
    }

    pub fn forward<L: Lanes>(&mut self, pass: &Pass<L>, parameters: &Parameters, y: &mut [Line]) {
        let (lanes, vectors, positions, outputs) =
            (pass.workers.lanes.as_f32(), self.vectors(), self.input.positions(), self.outputs);
        let kernel = parameters.lines(self.kernel).as_chunks::<LANES>().0;
        vectorized!(lanes, || for (index, block) in kernel.iter().enumerate() {
            let rows = transpose(array(splat(lanes, 0.0), |input| block[input].load(lanes)));
            for (output, row) in (index / vectors * LANES..outputs).zip(rows) {
                self.transposed[output * vectors + index % vectors].store(row);
            }
        });
        self.draw_masks(pass);
        let (features, y) = (&pass.features, Disjoint::new(bytemuck::cast_slice_mut::<_, L::Element>(y)));
        let stride = pass.extent(self.input).stride;
        split!(pass.workers.units(positions.div_ceil(2), self.cost(features.len())), |pairs| {
            let (start, end) = (2 * pairs.start, positions.min(2 * pairs.end));
            for (sample, map) in features.iter().enumerate() {
                let map = map.as_chunks::<LANES>().0;
                let next = features.get(sample + 1).map_or(map, |next| next.as_chunks().0);
                let store = |position: usize, first: usize, totals: &[f32]| {
                    for (output, &total) in (first..outputs).zip(totals) {
                        let line = output / L::PER_WORD * stride + position * pass.groups + sample / LANES;
                        // SAFETY: a unit owns its pair of positions.
                        unsafe {
                            *y.at((line * LANES + sample % LANES) * L::PER_WORD + output % L::PER_WORD) =
                                L::round(total)
                        };
                    }
                };
                for first in (0..outputs).step_by(BLOCK) {
                    let kernel = &self.transposed[first * vectors..][..BLOCK * vectors];
                    for position in (start..end).step_by(2) {
                        let pair = [position, (position + 1).min(end - 1)];
                        let wanted = position * vectors + PREFETCH_DISTANCE;
                        let ahead = match wanted.checked_sub(end * vectors) {
                            Some(beyond) => next.as_ptr().wrapping_add(start * vectors + beyond),
                            None => map.as_ptr().wrapping_add(wanted),
                        };
                        let x = pair.map(|at| &map[at * vectors..][..vectors]);
                        let totals = dot_products(lanes, (kernel, self.mask(sample)), x, ahead);
                        store(pair[0], first, &totals[..BLOCK]);
                        store(pair[1], first, &totals[BLOCK..]);
                    }
                }
            }
        });
    }

    fn unpack_gradient<L: Words>(&mut self, pass: &Pass<L>, dy: &[Line]) {
        let (lanes, extent, positions) = (pass.workers.lanes, pass.extent(self.input), self.input.positions());
        self.dy.resize(extent.rows * self.outputs + BLOCK, Line::ZERO);
        split!(pass.workers.rows(&mut self.dy[..extent.rows * self.outputs], self.outputs, dy.len()), |row, lines| {
            let dy = dy[row % positions * pass.groups + row / positions..].iter().step_by(extent.stride);
            for (lines, dy) in lines.chunks_mut(L::PER_WORD).zip(dy) {
                for (line, channel) in lines.iter_mut().zip(lanes.unpack(dy)) {
                    line.store(channel);
                }
            }
        });
    }

    pub fn update<L: Words>(&mut self, pass: &Pass<L>, parameters: &mut Parameters, update: Update, dy: &[Line]) {
        self.unpack_gradient(pass, dy);
        self.update_kernel(pass, parameters, update);
    }

    fn update_kernel<L: Lanes>(&self, pass: &Pass<L>, parameters: &mut Parameters, update: Update) {
        let (lanes, vectors, positions, outputs) =
            (pass.workers.lanes.as_f32(), self.vectors(), self.input.positions(), self.outputs);
        let features = &pass.features[..pass.samples];
        let weights = Disjoint::new(&mut parameters.weights[lines(self.kernel)]);
        let moments = Disjoint::new(&mut parameters.moments[lines(self.kernel)]);
        split!(pass.workers.units(vectors.div_ceil(2), self.cost(features.len())), move |pairs| {
            let (start, end) = (2 * pairs.start, vectors.min(2 * pairs.end));
            let width = end - start;
            let mut gradient = Line::zeros(outputs.next_multiple_of(LANES) * width);
            for (sample, map) in features.iter().enumerate() {
                let map = map.as_chunks::<LANES>().0;
                let next = features.get(sample + 1).map_or(map, |next| next.as_chunks().0);
                for position in (0..positions).step_by(POSITION_BLOCK) {
                    let count = POSITION_BLOCK.min(positions - position);
                    let ahead = if position + count < positions { &map[(position + count) * vectors..] } else { next };
                    let (x, ahead) = (&map[position * vectors + start..], ahead[start..].as_ptr());
                    let (lane, mask) = (sample % LANES, self.mask(sample));
                    for first in (0..outputs).step_by(BLOCK) {
                        let dy = &self.dy[(sample / LANES * positions + position) * outputs + first..];
                        // Rows are output channels, and columns are vectors of input channels.
                        for_each_tile!(L, BLOCK.min(outputs - first), width, |row, column, R, V| {
                            let mut sums = [[splat(lanes, 0.0); V]; R];
                            for at in 0..count {
                                let (x, dy) = (&x[at * vectors + column..][..V], &dy[at * outputs + row..][..R]);
                                prefetch(ahead, at * vectors + column);
                                add_outer(lanes, &mut sums, |r| dy[r].0[lane], |v| widen(lanes, &x[v]));
                            }
                            for (output, sums) in (first + row..).zip(sums) {
                                let lines = &mut gradient[output * width + column..][..V];
                                for v in 0..V {
                                    lines[v].store_or_add(masked(lanes, sums[v], mask, start + column + v), true);
                                }
                            }
                        });
                    }
                }
            }
            let zero = splat(lanes, 0.0);
            for panel in 0..outputs.div_ceil(LANES) {
                for vector in start..end {
                    let rows = array(zero, |lane| {
                        let output = panel * LANES + lane;
                        if output < outputs { gradient[output * width + vector - start].load(lanes) } else { zero }
                    });
                    for (line, gradient) in ((panel * vectors + vector) * LANES..).zip(transpose(rows)) {
                        // SAFETY: a unit owns its two vectors of input channels.
                        unsafe { update.apply(weights.at(line), moments.at(line), gradient) };
                    }
                }
            }
        });
    }
}

#[inline(always)]
fn masked<L: Lanes>(lanes: L, values: f32x16<L::Simd>, mask: Option<&[Line]>, vector: usize) -> f32x16<L::Simd> {
    match mask {
        Some(mask) => values * mask[vector].load(lanes),
        None => values,
    }
}

/// Each of two positions' features times each of the [`BLOCK`] rows of `kernel`.
#[inline(always)]
fn dot_products<L: Lanes>(
    lanes: L,
    (kernel, mask): (&[Line], Option<&[Line]>),
    x: [&[Halves]; 2],
    ahead: *const Halves,
) -> [f32; 2 * BLOCK] {
    let vectors = x[0].len();
    let kernel: [&[Line]; BLOCK] = array(&[][..], |row| &kernel[row * vectors..][..vectors]);
    let mask = mask.map(|mask| &mask[..vectors]);
    if const { L::WIDTH == LANES } {
        let mut products = [splat(lanes, 0.0); 2 * BLOCK];
        for (vector, (upper, lower)) in x[0].iter().zip(&x[1][..vectors]).enumerate() {
            prefetch(ahead, 2 * vector);
            let (upper, lower) =
                (masked(lanes, widen(lanes, upper), mask, vector), masked(lanes, widen(lanes, lower), mask, vector));
            for (row, kernel) in kernel.iter().enumerate() {
                let weights = kernel[vector].load(lanes);
                products[row] = upper.mul_add(weights, products[row]);
                products[BLOCK + row] = lower.mul_add(weights, products[BLOCK + row]);
            }
        }
        return sums(products);
    }
    let mut totals = [0.0; 2 * BLOCK];
    for (quarter, totals) in totals.as_chunks_mut::<4>().0.iter_mut().enumerate() {
        let mut products = [splat(lanes, 0.0); 4];
        let kernel = &kernel.as_chunks::<4>().0[quarter % 2];
        for (vector, x) in x[quarter / 2][..vectors].iter().enumerate() {
            prefetch(ahead, (quarter * vectors + vector) / 2);
            let x = masked(lanes, widen(lanes, x), mask, vector);
            for (product, kernel) in products.iter_mut().zip(kernel) {
                *product = x.mul_add(kernel[vector].load(lanes), *product);
            }
        }
        *totals = sums(products);
    }
    totals
}
