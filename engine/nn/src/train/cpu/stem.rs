//! The first 1 x 1 convolution, which reads the 16-bit features where they lie, with their channels in the lanes.
#![allow(unsafe_code)]

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use half::f16;

use super::Pass;
use super::crew::split;
use super::lanes::{Disjoint, LANES, Line, floats_mut, prefetch, splat, sums, transpose, widen};
use super::parameters::{Parameters, adam, lines};
use super::tile::{self, BLOCK, Plain, Product, Tile, add_outer, array, cover, has_wide_registers};
use crate::network::Shape;
use crate::train::adam::Update;
use crate::train::dropout::Dropout;
use crate::train::layout::Slot;
use crate::train::program::{Layer, LayerKind, Program};

type Halves = [f16; LANES];

/// Positions whose features fit the first-level cache together.
const POSITION_BLOCK: usize = 16;
/// How many vectors of features are asked for ahead of their use, to cover the latency of main memory.
const PREFETCH_DISTANCE: usize = 256;

pub struct Stem {
    /// How many of the program's layers it stands for: the convolution, and any dropout before it.
    pub layers: usize,
    input: Shape,
    outputs: usize,
    kernel: Slot,
    dropout: Option<Dropout>,
    /// This step's dropout factors as `[sample, input vector]`, if it has any.
    masks: Vec<Line>,
    /// The kernel as `[padded output channel, input vector]`.
    turned: Vec<Line>,
}

impl Stem {
    /// `None` if the first layers cannot read the features directly, and need [`copy_features`].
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
        (is_plain && input.channels.is_multiple_of(LANES) && later_sources.all(|source| source.map >= *target)).then(
            || Self {
                layers,
                input: *input,
                outputs: output.channels,
                kernel: conv.weight,
                dropout,
                masks: Vec::new(),
                turned: Line::zeros(output.channels.next_multiple_of(BLOCK) * input.channels / LANES),
            },
        )
    }

    fn draw_masks<S: Simd>(&mut self, pass: &Pass<S>, samples: usize) {
        let vectors = self.vectors();
        self.masks.clear();
        if let Some((dropout, step)) = self.dropout.zip(pass.step) {
            self.masks.resize(samples * vectors, Line([0.0; LANES]));
            let masks = Disjoint::new(floats_mut(&mut self.masks));
            split!(pass.crew, samples, 12 * samples * vectors, |samples| {
                for sample in samples {
                    // SAFETY: a unit owns its sample.
                    let mask = unsafe { masks.slice(sample * vectors * LANES, vectors * LANES) };
                    for (channel, factor) in mask.iter_mut().enumerate() {
                        *factor = dropout.factor(step.seed, sample, channel);
                    }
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

    pub fn forward<S: Simd>(&mut self, pass: &Pass<S>, parameters: &Parameters, features: &[&[f16]], y: &mut [Line]) {
        let (simd, vectors, positions, outputs) =
            (pass.crew.simd, self.vectors(), self.input.positions(), self.outputs);
        let kernel = parameters.lines(self.kernel).as_chunks::<LANES>().0;
        let turned = Disjoint::new(&mut self.turned);
        split!(pass.crew, kernel.len(), 0, |blocks| {
            for index in blocks {
                let rows = transpose(array(splat(simd, 0.0), |input| kernel[index][input].load(simd)));
                for (output, row) in (index / vectors * LANES..outputs).zip(rows) {
                    // SAFETY: a unit owns its panel's rows at its vector of input channels.
                    unsafe { turned.at(output * vectors + index % vectors) }.store(row);
                }
            }
        });
        self.draw_masks(pass, features.len());
        let y = Disjoint::new(floats_mut(y));
        split!(pass.crew, positions.div_ceil(2), self.cost(features.len()), |pairs| {
            let (start, end) = (2 * pairs.start, positions.min(2 * pairs.end));
            for (sample, map) in features.iter().enumerate() {
                let map = map.as_chunks::<LANES>().0;
                let next = features.get(sample + 1).map_or(map, |next| next.as_chunks().0);
                let store = |position: usize, first: usize, totals: &[f32]| {
                    for (output, &total) in (first..outputs).zip(totals) {
                        let line = (sample / LANES * positions + position) * outputs + output;
                        // SAFETY: a unit owns its pair of positions.
                        unsafe { *y.at(line * LANES + sample % LANES) = total };
                    }
                };
                for first in (0..outputs).step_by(BLOCK) {
                    let kernel = &self.turned[first * vectors..][..BLOCK * vectors];
                    for position in (start..end).step_by(2) {
                        let pair = [position, (position + 1).min(end - 1)];
                        let wanted = position * vectors + PREFETCH_DISTANCE;
                        let ahead = match wanted.checked_sub(end * vectors) {
                            Some(beyond) => (next, start * vectors + beyond),
                            None => (map, wanted),
                        };
                        let totals = dot_products(
                            simd,
                            (kernel, self.mask(sample)),
                            pair.map(|at| &map[at * vectors..][..vectors]),
                            ahead,
                        );
                        store(pair[0], first, &totals[..BLOCK]);
                        store(pair[1], first, &totals[BLOCK..]);
                    }
                }
            }
        });
    }

    /// `dy` has [`BLOCK`] spare lines at its end, for tiles that overhang the last channel.
    pub fn update<S: Simd>(
        &self,
        pass: &Pass<S>,
        (parameters, update): (&mut Parameters, Update),
        features: &[&[f16]],
        dy: &[Line],
    ) {
        let (simd, vectors, positions, outputs) =
            (pass.crew.simd, self.vectors(), self.input.positions(), self.outputs);
        let weights = Disjoint::new(&mut parameters.weights[lines(self.kernel)]);
        let moments = Disjoint::new(&mut parameters.moments[lines(self.kernel)]);
        split!(pass.crew, vectors.div_ceil(2), self.cost(features.len()), |pairs| {
            let (start, end) = (2 * pairs.start, vectors.min(2 * pairs.end));
            let width = end - start;
            let mut gradient = Line::zeros(outputs.next_multiple_of(LANES) * width);
            for (sample, map) in features.iter().enumerate() {
                let map = map.as_chunks::<LANES>().0;
                let next = features.get(sample + 1).map_or(map, |next| next.as_chunks().0);
                for position in (0..positions).step_by(POSITION_BLOCK) {
                    let count = POSITION_BLOCK.min(positions - position);
                    let ahead = if position + count < positions { &map[(position + count) * vectors..] } else { next };
                    for first in (0..outputs).step_by(BLOCK) {
                        let product = KernelGradient {
                            simd,
                            count,
                            x: (&map[position * vectors + start..], vectors),
                            ahead: &ahead[start..],
                            dy: (&dy[(sample / LANES * positions + position) * outputs + first..], outputs),
                            lane: sample % LANES,
                            mask: self.mask(sample).map(|mask| &mask[start..]),
                            gradient: (&mut gradient[first * width..], width),
                        };
                        cover::<S>(BLOCK.min(outputs - first), width, product);
                    }
                }
            }
            let zero = splat(simd, 0.0);
            for panel in 0..outputs.div_ceil(LANES) {
                for vector in start..end {
                    let rows = array(zero, |lane| {
                        let output = panel * LANES + lane;
                        if output < outputs { gradient[output * width + vector - start].load(simd) } else { zero }
                    });
                    for (line, gradient) in ((panel * vectors + vector) * LANES..).zip(transpose(rows)) {
                        // SAFETY: a unit owns its two vectors of input channels.
                        unsafe { adam(update, weights.at(line), moments.at(line), gradient) };
                    }
                }
            }
        });
    }
}

#[inline(always)]
fn masked<S: Simd>(values: f32x16<S>, mask: Option<&[Line]>, vector: usize) -> f32x16<S> {
    match mask {
        Some(mask) => values * mask[vector].load(values.simd),
        None => values,
    }
}

/// Each of two positions' features times each of the [`BLOCK`] rows of `kernel`.
#[inline(always)]
fn dot_products<S: Simd>(
    simd: S,
    (kernel, mask): (&[Line], Option<&[Line]>),
    x: [&[Halves]; 2],
    ahead: (&[Halves], usize),
) -> [f32; 2 * BLOCK] {
    let vectors = x[0].len();
    let kernel: [&[Line]; BLOCK] = array(&[][..], |row| &kernel[row * vectors..][..vectors]);
    let mask = mask.map(|mask| &mask[..vectors]);
    if const { has_wide_registers::<S>() } {
        let mut products = [splat(simd, 0.0); 2 * BLOCK];
        for (vector, (upper, lower)) in x[0].iter().zip(&x[1][..vectors]).enumerate() {
            prefetch(ahead.0, ahead.1 + 2 * vector);
            let (upper, lower) = (masked(widen(simd, upper), mask, vector), masked(widen(simd, lower), mask, vector));
            for (row, kernel) in kernel.iter().enumerate() {
                let weights = kernel[vector].load(simd);
                products[row] = upper.mul_add(weights, products[row]);
                products[BLOCK + row] = lower.mul_add(weights, products[BLOCK + row]);
            }
        }
        return sums(products);
    }
    let mut totals = [0.0; 2 * BLOCK];
    for (quarter, totals) in totals.as_chunks_mut::<4>().0.iter_mut().enumerate() {
        let mut products = [splat(simd, 0.0); 4];
        let kernel = &kernel.as_chunks::<4>().0[quarter % 2];
        for (vector, x) in x[quarter / 2][..vectors].iter().enumerate() {
            prefetch(ahead.0, ahead.1 + (quarter * vectors + vector) / 2);
            let x = masked(widen(simd, x), mask, vector);
            for (product, kernel) in products.iter_mut().zip(kernel) {
                *product = x.mul_add(kernel[vector].load(simd), *product);
            }
        }
        *totals = sums(products);
    }
    totals
}

/// Adds `count` positions of one sample. Rows are output channels, and columns are vectors of input channels.
/// Each operand comes with the distance between its positions or rows.
struct KernelGradient<'a, S> {
    simd: S,
    count: usize,
    x: (&'a [Halves], usize),
    ahead: &'a [Halves],
    dy: (&'a [Line], usize),
    lane: usize,
    mask: Option<&'a [Line]>,
    gradient: (&'a mut [Line], usize),
}

impl<S: Simd> Product for KernelGradient<'_, S> {
    #[inline(always)]
    fn tile<const R: usize, const V: usize>(&mut self, row: usize, column: usize) {
        let (simd, lane) = (self.simd, self.lane % LANES);
        let mut sums: Tile<S, R, V> = tile::zeros(simd);
        for position in 0..self.count {
            let at = position * self.x.1 + column;
            let (x, dy) = (&self.x.0[at..][..V], &self.dy.0[position * self.dy.1 + row..][..R]);
            prefetch(self.ahead, at);
            add_outer(Plain(simd), &mut sums, |r| dy[r].0[lane], |v| widen(simd, &x[v]));
        }
        for (row, sums) in (row..).zip(sums) {
            let lines = &mut self.gradient.0[row * self.gradient.1 + column..][..V];
            for v in 0..V {
                lines[v].store_or_add(masked(sums[v], self.mask, column + v), true);
            }
        }
    }
}

/// Brings the features into the layout of all other maps.
pub fn copy_features<S: Simd>(pass: &Pass<S>, features: &[&[f16]], x: &mut [Line]) {
    let (simd, elements, x) = (pass.crew.simd, features[0].len(), Disjoint::new(x));
    split!(pass.crew, elements.div_ceil(LANES), features.len() * elements / 2, |vectors| {
        for (group, maps) in features.chunks(LANES).enumerate() {
            for first in vectors.clone().map(|vector| vector * LANES) {
                let samples = array(splat(simd, 0.0), |sample| {
                    let rest = &maps[sample][first..];
                    match rest.first_chunk() {
                        Some(halves) => widen(simd, halves),
                        None => widen(simd, &std::array::from_fn(|lane| rest.get(lane).copied().unwrap_or_default())),
                    }
                });
                // SAFETY: a unit owns its 16 elements of the map.
                let lines = unsafe { x.slice(group * elements + first, LANES.min(elements - first)) };
                for (line, vector) in lines.iter_mut().zip(transpose(samples)) {
                    line.store(vector);
                }
            }
        }
    });
}
