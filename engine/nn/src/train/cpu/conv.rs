//! Convolutions and dense layers, as sums of small matrix products over the links of each position.
#![allow(unsafe_code)]
#![expect(clippy::needless_range_loop, reason = "each index serves both operands of a product, inside closures")]

use std::ops::Range;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::parameters::{Parameters, UPDATE_COST, lines};
use super::pass::Geometry;
use crate::network::Shape;
use crate::simd::lanes::Lanes;
use crate::simd::line::{LANES, Line, prefetch, splat, transpose};
use crate::simd::tile::{BLOCK, Tile, add_outer, array, for_each_tile};
use crate::train::adam::Update;
use crate::train::layout::Slot;
use crate::train::program::InputGradient;
use crate::workers::{Disjoint, Workers, split};

/// The map that a product writes. A unit of work is a block of its channels at one position.
struct Destination<'a> {
    lines: Disjoint<'a, Line>,
    shape: Shape,
    adds: bool,
    maps_outweigh_kernel: bool,
}

impl<'a> Destination<'a> {
    fn new(lines: &'a mut [Line], shape: Shape, adds: bool, geometry: Geometry) -> Self {
        let maps_outweigh_kernel = geometry.groups * shape.positions() * LANES > geometry.taps * shape.channels;
        Self { lines: Disjoint::new(lines), shape, adds, maps_outweigh_kernel }
    }

    fn units(&self) -> usize {
        self.shape.channels.div_ceil(BLOCK) * self.shape.positions()
    }

    /// A unit's first channel and its position, in an order that reads the larger of the kernel and the maps only once.
    #[inline(always)]
    fn locate(&self, unit: usize) -> (usize, usize) {
        let (blocks, positions) = (self.shape.channels.div_ceil(BLOCK), self.shape.positions());
        if self.maps_outweigh_kernel {
            (unit % blocks * BLOCK, unit / blocks)
        } else {
            (unit / positions * BLOCK, unit % positions)
        }
    }

    /// Stores a tile whose rows are channels from `first`, and whose columns are groups of samples from `group`.
    ///
    /// # Safety
    /// The channels and the position must be those of the calling thread's unit.
    #[inline(always)]
    unsafe fn store<S: Simd, const R: usize, const V: usize>(&self, sums: &Tile<S, R, V>, at: [usize; 3]) {
        let ([group, position, first], channels) = (at, self.shape.channels);
        for v in 0..V {
            let start = ((group + v) * self.shape.positions() + position) * channels + first;
            // SAFETY: passed on to the caller.
            let lines = unsafe { self.lines.slice(start, R.min(channels - first)) };
            // A loop of fixed length keeps the tile in registers.
            for (row, sums) in sums.iter().enumerate() {
                if let Some(line) = lines.get_mut(row) {
                    line.store_or_add(sums[v], self.adds);
                }
            }
        }
    }
}

pub fn forward<L: Lanes>(
    workers: Workers<L>,
    geometry: Geometry,
    (kernel, bias): (&[Line], Option<&[f32]>),
    (x, y): (&[Line], &mut [Line]),
) {
    let (lanes, inputs) = (workers.lanes, geometry.input.channels);
    let y = Destination::new(y, geometry.output, false, geometry);
    split!(workers.units(y.units(), geometry.cost()), move |units| {
        for (block, position) in units.map(|unit| y.locate(unit)) {
            for_each_tile!(L, BLOCK.min(y.shape.channels - block), geometry.groups, |row, group, R, V| {
                let (first, mut sums) = (block + row, [[splat(lanes, 0.0); V]; R]);
                let lane = (first % LANES).min(LANES - R);
                if let Some(bias) = bias {
                    for (sums, &bias) in sums.iter_mut().zip(&bias[first..first + R]) {
                        *sums = [splat(lanes, bias); V];
                    }
                }
                for link in &geometry.links.by_output[position] {
                    let kernel = &kernel[geometry.kernel_line(first / LANES, link.tap, 0)..][..inputs];
                    let x: [_; V] = array(&[][..], |v| &x[geometry.input_line(group + v, link.input, 0)..][..inputs]);
                    for (input, weights) in kernel.iter().enumerate() {
                        add_outer(lanes, &mut sums, |r| weights.0[lane + r], |v| x[v][input].load(lanes));
                    }
                }
                // SAFETY: the tile lies in this unit.
                unsafe { y.store(&sums, [group, position, first]) };
            });
        }
    });
}

pub fn input_gradient<L: Lanes>(
    workers: Workers<L>,
    geometry: Geometry,
    (kernel, dy): (&[Line], &[Line]),
    (dx, mode): (&mut [Line], InputGradient),
) {
    if mode == InputGradient::Unused {
        return;
    }
    let (lanes, dx) = (workers.lanes, Destination::new(dx, geometry.input, mode == InputGradient::Add, geometry));
    split!(workers.units(dx.units(), geometry.cost()), move |units| {
        for (block, position) in units.map(|unit| dx.locate(unit)) {
            for_each_tile!(L, BLOCK.min(dx.shape.channels - block), geometry.groups, |row, group, R, V| {
                let (first, mut sums) = (block + row, [[splat(lanes, 0.0); V]; R]);
                for link in &geometry.links.by_input[position] {
                    for panel in 0..geometry.panels() {
                        let kernel = &kernel[geometry.kernel_line(panel, link.tap, first)..][..R];
                        let outputs = LANES.min(geometry.output.channels - panel * LANES);
                        let start = |v| geometry.output_line(group + v, link.output, panel * LANES);
                        let dy: [_; V] = array(&[][..], |v| &dy[start(v)..][..outputs]);
                        // Panels lie far apart, so the processor cannot guess the next block's lines.
                        (0..R).for_each(|r| prefetch(kernel.as_ptr(), BLOCK + r));
                        for output in 0..outputs {
                            add_outer(lanes, &mut sums, |r| kernel[r].0[output], |v| dy[v][output].load(lanes));
                        }
                    }
                }
                // SAFETY: the tile lies in this unit.
                unsafe { dx.store(&sums, [group, position, first]) };
            });
        }
    });
}

/// The lines of scratch space that a [`KernelGradient`] needs.
pub fn scratch_len(geometry: Geometry) -> usize {
    geometry.panels() * geometry.groups * geometry.output.positions() * LANES
}

/// The two operands whose product is a kernel's gradient.
#[derive(Clone, Copy)]
pub struct KernelGradient<'a, L> {
    pub workers: Workers<'a, L>,
    pub geometry: Geometry<'a>,
    /// Has [`BLOCK`] spare lines at its end, for tiles that overhang the last channel.
    x: &'a [Line],
    /// With the output channels in the lanes, as `[panel, group, position]` and then the sample.
    dy: &'a [[Line; LANES]],
}

impl<'a, L: Lanes> KernelGradient<'a, L> {
    /// Transposes `dy` into `scratch`, and on the way sums it into the bias' gradient.
    pub fn new(
        workers: Workers<'a, L>,
        geometry: Geometry<'a>,
        (x, dy): (&'a [Line], &[Line]),
        bias_gradient: Option<&mut [f32]>,
        scratch: &'a mut [Line],
    ) -> Self {
        let (lanes, bias_gradient, len) = (workers.lanes, bias_gradient.map(Disjoint::new), scratch_len(geometry));
        let (channels, transposed) = (geometry.output.channels, scratch[..len].as_chunks_mut::<LANES>().0);
        split!(workers.rows(transposed, geometry.groups * geometry.output.positions(), 6 * len), |panel, rows| {
            let (zero, ones) = (splat(lanes, 0.0), splat(lanes, L::ONES));
            let mut total = zero;
            for (row, lines) in rows.iter_mut().enumerate() {
                let dy = &dy[row * channels..][..channels][panel * LANES..];
                let samples = transpose(array(zero, |lane| if lane < dy.len() { dy[lane].load(lanes) } else { zero }));
                let mut sum = zero;
                for (line, sample) in lines.iter_mut().zip(samples) {
                    line.store(sample);
                    sum = lanes.dot(sum, sample, ones);
                }
                total += sum;
            }
            if let Some(gradient) = &bias_gradient {
                // SAFETY: one thread has this panel.
                total.store_slice(unsafe { gradient.slice(panel * LANES, LANES) });
            }
        });
        Self { workers, geometry, x, dy: transposed }
    }

    /// A unit is a block of input channels at one tap.
    pub fn units(&self) -> usize {
        self.geometry.taps * self.geometry.input.channels.div_ceil(BLOCK)
    }

    /// Calls `consume(panel, tap, input channel, gradient)` for all that `units` own, nearly in the kernel's order.
    #[inline(always)]
    pub fn for_each(self, units: Range<usize>, mut consume: impl FnMut(usize, usize, usize, f32x16<L::Simd>)) {
        let Self { workers: Workers { lanes, .. }, geometry, x, dy } = self;
        let (inputs, panels, positions) = (geometry.input.channels, geometry.panels(), geometry.output.positions());
        let blocks = inputs.div_ceil(BLOCK);
        for first_panel in (0..panels).step_by(2) {
            for (tap, block) in units.clone().map(|unit| (unit / blocks, unit % blocks * BLOCK)) {
                for_each_tile!(L, BLOCK.min(inputs - block), 2.min(panels - first_panel), |row, column, R, V| {
                    let (first, panel) = (block + row, first_panel + column);
                    let mut sums = [[splat(lanes, 0.0); V]; R];
                    for group in 0..geometry.groups {
                        for link in &geometry.links.by_tap[tap] {
                            let x = &x[geometry.input_line(group, link.input, first)..][..R];
                            // Positions of a wide map lie too far apart for the processor to guess the next one.
                            (0..R).for_each(|r| prefetch(x.as_ptr(), 2 * inputs + r));
                            let at = |v| ((panel + v) * geometry.groups + group) * positions + link.output;
                            let dy: [_; V] = array(&dy[0], |v| &dy[at(v)]);
                            for sample in 0..LANES {
                                add_outer(lanes, &mut sums, |r| x[r].0[sample], |v| dy[v][sample].load(lanes));
                            }
                        }
                    }
                    // Indexing a copy lets the sums themselves stay in registers.
                    let finished = sums;
                    for v in 0..V {
                        for (input, sums) in (first..inputs).zip(&finished) {
                            consume(panel + v, tap, input, sums[v]);
                        }
                    }
                });
            }
        }
    }

    /// Hands the gradient to Adam, which steps the `kernel`.
    pub fn apply(self, kernel: Slot, parameters: &mut Parameters, update: Update) {
        let cost = self.geometry.cost() + lines(kernel).len() * UPDATE_COST;
        let weights = Disjoint::new(&mut parameters.weights[lines(kernel)]);
        let moments = Disjoint::new(&mut parameters.moments[lines(kernel)]);
        split!(self.workers.units(self.units(), cost), |units| {
            split!(self.for_each(units), |panel, tap, input, gradient| {
                let line = self.geometry.kernel_line(panel, tap, input);
                // SAFETY: a unit owns its block of input channels at its tap.
                unsafe { update.apply(weights.at(line), moments.at(line), gradient) };
            });
        });
    }
}
