//! Convolutions and dense layers, as sums of small matrix products over the links of each position.
#![allow(unsafe_code)]

use std::ops::Range;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::Pass;
use super::crew::split;
use super::expansion::Expansion;
use super::lanes::{Disjoint, LANES, Line, prefetch, splat, transpose};
use super::parameters::{Parameters, UPDATE_COST, adam, lines};
use super::tile::{self, BLOCK, Format, Product, Tile, add_outer, array, cover};
use crate::network::Shape;
use crate::train::adam::Update;
use crate::train::program::{Convolution, InputGradient, Layer, Link, Links};

/// The sizes that index a convolution's maps and its kernel, `[panel, tap, padded input channel]`.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub input: Shape,
    pub output: Shape,
    pub taps: usize,
    pub groups: usize,
}

impl Sizes {
    pub fn new(layer: &Layer, links: &Links, groups: usize) -> Self {
        Self { input: layer.input, output: layer.output, taps: links.by_tap.len(), groups }
    }

    #[inline(always)]
    pub fn panels(&self) -> usize {
        self.output.channels.div_ceil(LANES)
    }

    #[inline(always)]
    pub fn kernel_line(&self, panel: usize, tap: usize, input: usize) -> usize {
        (panel * self.taps + tap) * self.input.channels.next_multiple_of(BLOCK) + input
    }

    #[inline(always)]
    pub fn input_line(&self, group: usize, position: usize, channel: usize) -> usize {
        (group * self.input.positions() + position) * self.input.channels + channel
    }

    #[inline(always)]
    pub fn output_line(&self, group: usize, position: usize, channel: usize) -> usize {
        (group * self.output.positions() + position) * self.output.channels + channel
    }

    /// The first channel and the position of a unit of work. The larger of the kernel and the maps is read only once.
    #[inline(always)]
    fn block_and_position(&self, unit: usize, channels: usize, positions: usize) -> (usize, usize) {
        if self.groups * positions * LANES > self.taps * channels {
            let blocks = channels.div_ceil(BLOCK);
            (unit % blocks * BLOCK, unit / blocks)
        } else {
            (unit / positions * BLOCK, unit % positions)
        }
    }

    fn cost(&self, links: &Links) -> usize {
        links.count * self.groups * self.input.channels * self.output.channels
    }
}

pub fn forward<S: Simd, F: Format>(
    (pass, format): (&Pass<S>, F),
    (sizes, links): (Sizes, &Links),
    (kernel, bias): (&[Line], Option<&[f32]>),
    x: &[Line],
    y: &mut [Line],
) {
    let y = &Disjoint::new(y);
    let (channels, positions) = (sizes.output.channels, sizes.output.positions());
    split!(pass.crew, channels.div_ceil(BLOCK) * positions, sizes.cost(links), in format, |units| {
        for unit in units {
            let (first, position) = sizes.block_and_position(unit, channels, positions);
            let product =
                Forward { format, sizes, links: &links.by_output[position], kernel, bias, x, y, first, position };
            cover::<S>(BLOCK.min(channels - first), sizes.groups, product);
        }
    });
}

/// Rows are output channels, and columns are groups of samples.
struct Forward<'a, F> {
    format: F,
    sizes: Sizes,
    links: &'a [Link],
    kernel: &'a [Line],
    bias: Option<&'a [f32]>,
    x: &'a [Line],
    y: &'a Disjoint<'a, Line>,
    first: usize,
    position: usize,
}

impl<F: Format> Product for Forward<'_, F> {
    #[inline(always)]
    fn tile<const R: usize, const V: usize>(&mut self, row: usize, group: usize) {
        let (format, simd, sizes) = (self.format, self.format.simd(), self.sizes);
        let (first, inputs) = (self.first + row, sizes.input.channels);
        let lane = (first % LANES).min(LANES - R);
        let mut sums: Tile<F::Simd, R, V> = tile::zeros(simd);
        if let Some(bias) = self.bias {
            for (sums, &bias) in sums.iter_mut().zip(&bias[first..first + R]) {
                *sums = [splat(simd, bias); V];
            }
        }
        for link in self.links {
            let kernel = &self.kernel[sizes.kernel_line(first / LANES, link.tap, 0)..][..inputs];
            let x: [&[Line]; V] = array(&[][..], |v| &self.x[sizes.input_line(group + v, link.input, 0)..][..inputs]);
            for (input, weights) in kernel.iter().enumerate() {
                add_outer(format, &mut sums, |r| weights.0[lane + r], |v| x[v][input].load(simd));
            }
        }
        let rows = R.min(sizes.output.channels - first);
        for v in 0..V {
            // SAFETY: a unit owns its block of channels at its position.
            let y = unsafe { self.y.slice(sizes.output_line(group + v, self.position, first), rows) };
            store_column(y, &sums, v, false);
        }
    }
}

#[inline(always)]
fn store_column<S: Simd, const R: usize, const V: usize>(
    lines: &mut [Line],
    sums: &Tile<S, R, V>,
    v: usize,
    add: bool,
) {
    // A loop of fixed length keeps the tile in registers.
    for (row, sums) in sums.iter().enumerate() {
        if let Some(line) = lines.get_mut(row) {
            line.store_or_add(sums[v], add);
        }
    }
}

pub fn input_gradient<S: Simd, F: Format>(
    (pass, format): (&Pass<S>, F),
    (sizes, links): (Sizes, &Links),
    kernel: &[Line],
    dy: &[Line],
    (dx, mode): (&mut [Line], InputGradient),
) {
    if mode == InputGradient::Unused {
        return;
    }
    let (dx, add) = (&Disjoint::new(dx), mode == InputGradient::Add);
    let (channels, positions) = (sizes.input.channels, sizes.input.positions());
    split!(pass.crew, channels.div_ceil(BLOCK) * positions, sizes.cost(links), in format, |units| {
        for unit in units {
            let (first, position) = sizes.block_and_position(unit, channels, positions);
            let product =
                Backward { format, sizes, links: &links.by_input[position], kernel, dy, dx, add, first, position };
            cover::<S>(BLOCK.min(channels - first), sizes.groups, product);
        }
    });
}

/// Rows are input channels, and columns are groups of samples.
struct Backward<'a, F> {
    format: F,
    sizes: Sizes,
    links: &'a [Link],
    kernel: &'a [Line],
    dy: &'a [Line],
    dx: &'a Disjoint<'a, Line>,
    add: bool,
    first: usize,
    position: usize,
}

impl<F: Format> Product for Backward<'_, F> {
    #[inline(always)]
    fn tile<const R: usize, const V: usize>(&mut self, row: usize, group: usize) {
        let (format, simd, sizes) = (self.format, self.format.simd(), self.sizes);
        let first = self.first + row;
        let mut sums: Tile<F::Simd, R, V> = tile::zeros(simd);
        for link in self.links {
            for panel in 0..sizes.panels() {
                let at = sizes.kernel_line(panel, link.tap, first);
                let kernel = &self.kernel[at..][..R];
                let outputs = LANES.min(sizes.output.channels - panel * LANES);
                let dy: [&[Line]; V] =
                    array(&[][..], |v| &self.dy[sizes.output_line(group + v, link.output, panel * LANES)..][..outputs]);
                // Panels lie far apart, so the processor cannot guess the next block's lines.
                (0..R).for_each(|r| prefetch(self.kernel, at + BLOCK + r));
                #[expect(clippy::needless_range_loop, reason = "it indexes both operands, inside closures")]
                for output in 0..outputs {
                    add_outer(format, &mut sums, |r| kernel[r].0[output], |v| dy[v][output].load(simd));
                }
            }
        }
        let rows = R.min(sizes.input.channels - first);
        for v in 0..V {
            // SAFETY: a unit owns its block of channels at its position.
            let dx = unsafe { self.dx.slice(sizes.input_line(group + v, self.position, first), rows) };
            store_column(dx, &sums, v, self.add);
        }
    }
}

/// Takes a convolution's gradient to its weights. `turned` is scratch space of [`turned_len`] lines.
pub fn update<S: Simd, F: Format>(
    (pass, format): (&Pass<S>, F),
    (sizes, conv): (Sizes, &Convolution),
    (parameters, update): (&mut Parameters, Update),
    (x, dy): (&[Line], &[Line]),
    turned: &mut [Line],
) {
    let bias_gradient = conv.bias.map(|bias| &mut parameters.gradients[bias.range()]);
    turn((pass, format), sizes, dy, turned, bias_gradient);
    let operands = Operands { sizes, links: &conv.links, x, turned };
    match conv.expansion {
        Some(expansion) => Expansion::new(sizes, conv.weight, expansion).update(pass, &operands, parameters, update),
        None => update_kernel((pass, format), &operands, parameters, conv, update),
    }
}

pub fn turned_len(sizes: Sizes) -> usize {
    sizes.panels() * sizes.groups * sizes.output.positions() * LANES
}

/// Puts the output channels in the lanes, as `[panel, group, position, sample]`. Their sum is the bias' gradient.
fn turn<S: Simd, F: Format>(
    (pass, format): (&Pass<S>, F),
    sizes: Sizes,
    dy: &[Line],
    turned: &mut [Line],
    bias_gradient: Option<&mut [f32]>,
) {
    let (simd, turned, bias_gradient) = (format.simd(), Disjoint::new(turned), bias_gradient.map(Disjoint::new));
    let (channels, rows) = (sizes.output.channels, sizes.groups * sizes.output.positions());
    split!(pass.crew, sizes.panels(), 6 * turned_len(sizes), in format, |panels| {
        let (zero, ones) = (splat(simd, 0.0), splat(simd, F::ONES));
        for panel in panels {
            let mut total = zero;
            for row in 0..rows {
                let dy = &dy[row * channels..][..channels][panel * LANES..];
                let samples = transpose(array(zero, |lane| if lane < dy.len() { dy[lane].load(simd) } else { zero }));
                // SAFETY: a unit owns its panel.
                let turned = unsafe { turned.slice((panel * rows + row) * LANES, LANES) };
                let mut sum = zero;
                for (line, sample) in turned.iter_mut().zip(samples) {
                    line.store(sample);
                    sum = format.dot(sum, sample, ones);
                }
                total += sum;
            }
            if let Some(gradient) = &bias_gradient {
                // SAFETY: a unit owns its panel.
                total.store_slice(unsafe { gradient.slice(panel * LANES, LANES) });
            }
        }
    });
}

/// What a kernel's gradient is the product of.
pub struct Operands<'a> {
    pub sizes: Sizes,
    links: &'a Links,
    /// Has [`BLOCK`] spare lines at its end, for tiles that overhang the last channel.
    x: &'a [Line],
    turned: &'a [Line],
}

impl Operands<'_> {
    pub fn cost(&self) -> usize {
        self.sizes.cost(self.links)
    }

    /// A unit is a block of input channels at one tap.
    pub fn units(&self) -> usize {
        self.sizes.taps * self.sizes.input.channels.div_ceil(BLOCK)
    }

    /// Calls `consume(panel, tap, input channel, gradient)` for all that `units` own, nearly in the kernel's order.
    #[inline(always)]
    pub fn gradients<F: Format>(
        &self,
        format: F,
        units: Range<usize>,
        mut consume: impl FnMut(usize, usize, usize, f32x16<F::Simd>),
    ) {
        let (inputs, panels) = (self.sizes.input.channels, self.sizes.panels());
        let blocks = inputs.div_ceil(BLOCK);
        for first_panel in (0..panels).step_by(2) {
            for unit in units.clone() {
                let (tap, first) = (unit / blocks, unit % blocks * BLOCK);
                let product = KernelGradient { format, operands: self, tap, first, first_panel, consume: &mut consume };
                cover::<F::Simd>(BLOCK.min(inputs - first), 2.min(panels - first_panel), product);
            }
        }
    }
}

/// Rows are input channels, and columns are panels.
struct KernelGradient<'a, F, C> {
    format: F,
    operands: &'a Operands<'a>,
    tap: usize,
    first: usize,
    first_panel: usize,
    consume: &'a mut C,
}

impl<F: Format, C: FnMut(usize, usize, usize, f32x16<F::Simd>)> Product for KernelGradient<'_, F, C> {
    #[inline(always)]
    fn tile<const R: usize, const V: usize>(&mut self, row: usize, column: usize) {
        let (format, simd) = (self.format, self.format.simd());
        let (first, panel) = (self.first + row, self.first_panel + column);
        let Operands { sizes, links, x, turned } = *self.operands;
        let turned = turned.as_chunks::<LANES>().0;
        let mut sums: Tile<F::Simd, R, V> = tile::zeros(simd);
        for group in 0..sizes.groups {
            for link in &links.by_tap[self.tap] {
                let x = &x[sizes.input_line(group, link.input, first)..][..R];
                // Positions of a wide map lie too far apart for the processor to guess the next one.
                (0..R).for_each(|r| prefetch(x, 2 * sizes.input.channels + r));
                let at = |v| ((panel + v) * sizes.groups + group) * sizes.output.positions() + link.output;
                let dy: [&[Line; LANES]; V] = array(&turned[0], |v| &turned[at(v)]);
                #[expect(clippy::needless_range_loop, reason = "it indexes both operands, inside closures")]
                for sample in 0..LANES {
                    add_outer(format, &mut sums, |r| x[r].0[sample], |v| dy[v][sample].load(simd));
                }
            }
        }
        let finished = sums;
        for v in 0..V {
            for (input, sums) in (first..sizes.input.channels).zip(&finished) {
                (self.consume)(panel + v, self.tap, input, sums[v]);
            }
        }
    }
}

fn update_kernel<S: Simd, F: Format>(
    (pass, format): (&Pass<S>, F),
    operands: &Operands,
    parameters: &mut Parameters,
    conv: &Convolution,
    update: Update,
) {
    let (sizes, kernel) = (operands.sizes, lines(conv.weight));
    let cost = operands.cost() + kernel.len() * UPDATE_COST;
    let weights = Disjoint::new(&mut parameters.weights[kernel.clone()]);
    let moments = Disjoint::new(&mut parameters.moments[kernel]);
    split!(pass.crew, operands.units(), cost, in format, |units| {
        operands.gradients(
            format,
            units,
            #[inline(always)]
            |panel, tap, input, gradient| {
                let line = sizes.kernel_line(panel, tap, input);
                // SAFETY: a unit owns its block of input channels at its tap.
                unsafe { adam(update, weights.at(line), moments.at(line), gradient) };
            },
        );
    });
}
