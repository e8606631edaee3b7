//! Batch norm, a skip connection and PReLU in one layer.
#![allow(unsafe_code)]

use std::ops::Range;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::parameters::Parameters;
use super::pass::Pass;
use crate::network::Shape;
use crate::simd::lanes::Lanes;
use crate::simd::line::{Line, floats, splat, sums};
use crate::train::NORM_MOMENTUM;
use crate::train::program::{Channelwise, InputGradient};
use crate::workers::{Disjoint, split};

/// Channels that are worked on together: their lines are adjacent, and their sums are reduced at once.
const BLOCK: usize = 4;

/// What a channel was normalised with, which the backward pass needs again.
#[derive(Clone, Copy)]
pub struct Statistics {
    mean: f32,
    inverse_deviation: f32,
}

impl Statistics {
    pub const IDENTITY: Self = Self { mean: 0.0, inverse_deviation: 1.0 };
}

/// The maps that a layer reads.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub shape: Shape,
    pub x: &'a [Line],
    pub skip: Option<&'a [Line]>,
}

/// One channel's `z = scale x + shift + skip` and `y = z`, or `slope z` where `z` is not positive.
#[derive(Clone, Copy)]
struct Transform {
    scale: f32,
    shift: f32,
    slope: f32,
}

impl Transform {
    #[inline(always)]
    fn new(layer: &Channelwise, weights: &[f32], channel: usize, statistics: Statistics) -> Self {
        let slope = layer.slope.map_or(f32::from(!layer.rectifies), |slope| weights[slope.start + channel]);
        let Some(norm) = layer.norm else { return Self { scale: 1.0, shift: 0.0, slope } };
        let scale = weights[norm.weight.start + channel] * statistics.inverse_deviation;
        Self { scale, shift: weights[norm.bias.start + channel] - scale * statistics.mean, slope }
    }

    #[inline(always)]
    fn before_activation<L: Lanes>(&self, lanes: L, inputs: &Inputs, line: usize) -> f32x16<L::Simd> {
        let z = inputs.x[line].load(lanes).mul_add(self.scale, self.shift);
        match inputs.skip {
            Some(skip) => z + skip[line].load(lanes),
            None => z,
        }
    }
}

/// The lines of one channel in one group of samples.
#[inline(always)]
fn lines(shape: Shape, group: usize, channel: usize) -> impl Iterator<Item = usize> {
    (group * shape.positions()..(group + 1) * shape.positions()).map(move |row| row * shape.channels + channel)
}

#[inline(always)]
fn channels(blocks: Range<usize>, shape: Shape) -> Range<usize> {
    blocks.start * BLOCK..shape.channels.min(blocks.end * BLOCK)
}

/// The batch's mean and variance of the block of channels from `first`. Entries past the last channel are unused.
#[inline(always)]
fn batch_moments<L: Lanes>(pass: &Pass<L>, inputs: &Inputs, first: usize) -> ([f32; BLOCK], [f32; BLOCK]) {
    let (lanes, share) = (pass.workers.lanes, 1.0 / (pass.samples * inputs.shape.positions()) as f32);
    let mut totals = [splat(lanes, 0.0); BLOCK];
    for (group, mask) in pass.masks.iter().enumerate() {
        for line in lines(inputs.shape, group, first) {
            for (total, x) in totals.iter_mut().zip(&inputs.x[line..line + BLOCK]) {
                *total = x.load(lanes).mul_add(mask.load(lanes), *total);
            }
        }
    }
    let means = sums(totals).map(|total| total * share);
    let mut squares = [splat(lanes, 0.0); BLOCK];
    for (group, mask) in pass.masks.iter().enumerate() {
        for line in lines(inputs.shape, group, first) {
            for ((square, x), mean) in squares.iter_mut().zip(&inputs.x[line..line + BLOCK]).zip(means) {
                let centred = (x.load(lanes) - mean) * mask.load(lanes);
                *square = centred.mul_add(centred, *square);
            }
        }
    }
    (means, sums(squares).map(|total| total * share))
}

/// `statistics` has a place for each channel. In training, the running statistics move towards the batch's.
pub fn forward<L: Lanes>(
    pass: &Pass<L>,
    (layer, statistics): (&Channelwise, &mut [Statistics]),
    parameters: &mut Parameters,
    inputs: Inputs,
    y: &mut [Line],
) {
    let (lanes, shape, weights) = (pass.workers.lanes, inputs.shape, floats(&parameters.weights));
    let mut variances = vec![0.0; shape.channels];
    let (y, shared_statistics, shared_variances) =
        (Disjoint::new(y), Disjoint::new(statistics), Disjoint::new(&mut variances));
    split!(pass.workers.units(shape.channels.div_ceil(BLOCK), 10 * inputs.x.len()), |blocks| {
        for block in blocks {
            let first = block * BLOCK;
            let (means, variances) = match layer.norm {
                Some(_) if pass.step.is_some() => batch_moments(pass, &inputs, first),
                Some(norm) => [norm.running_mean, norm.running_variance]
                    .map(|slot| std::array::from_fn(|index| weights[slot.start + first + index]))
                    .into(),
                None => ([0.0; BLOCK], [1.0; BLOCK]),
            };
            let epsilon = layer.norm.map_or(0.0, |norm| norm.epsilon);
            let inverse_deviations = variances.map(|variance| 1.0 / (variance + epsilon).sqrt());
            for (index, channel) in channels(block..block + 1, shape).enumerate() {
                let statistics = Statistics { mean: means[index], inverse_deviation: inverse_deviations[index] };
                // SAFETY: a unit owns its block of channels.
                unsafe {
                    (*shared_statistics.at(channel), *shared_variances.at(channel)) = (statistics, variances[index])
                };
                let transform = Transform::new(layer, weights, channel, statistics);
                for row in 0..pass.masks.len() * shape.positions() {
                    let line = row * shape.channels + channel;
                    let z = transform.before_activation(lanes, &inputs, line);
                    // SAFETY: a unit owns its block of channels.
                    unsafe { y.at(line) }.store(z.simd_gt(0.0).select(z, z * transform.slope));
                }
            }
        }
    });
    if let Some(norm) = layer.norm.filter(|_| pass.step.is_some()) {
        let count = (pass.samples * shape.positions()) as f32;
        let weights = parameters.floats_mut();
        for (running, batch) in weights[norm.running_mean.range()].iter_mut().zip(statistics) {
            *running += NORM_MOMENTUM * (batch.mean - *running);
        }
        for (running, variance) in weights[norm.running_variance.range()].iter_mut().zip(variances) {
            *running += NORM_MOMENTUM * (variance * (count / (count - 1.0)) - *running);
        }
    }
}

/// Turns `dy` into the gradient before the activation, which is also the skip connection's.
pub fn backward<L: Lanes>(
    pass: &Pass<L>,
    (layer, statistics): (&Channelwise, &[Statistics]),
    parameters: &mut Parameters,
    (inputs, dy): (Inputs, &mut [Line]),
    (dx, mode): (&mut [Line], InputGradient),
) {
    let (lanes, shape, weights) = (pass.workers.lanes, inputs.shape, floats(&parameters.weights));
    let (dy, dx, gradients) = (Disjoint::new(dy), Disjoint::new(dx), Disjoint::new(&mut parameters.gradients));
    let share = if layer.norm.is_some() { 1.0 / (pass.samples * shape.positions()) as f32 } else { 0.0 };
    split!(pass.workers.units(shape.channels.div_ceil(BLOCK), 16 * inputs.x.len()), |blocks| {
        let zero = splat(lanes, 0.0);
        for channel in channels(blocks, shape) {
            let Statistics { mean, inverse_deviation } = statistics[channel];
            let transform = Transform::new(layer, weights, channel, statistics[channel]);
            let [mut of_bias, mut of_weight, mut of_slope, mut residue] = [zero; 4];
            for (group, mask) in pass.masks.iter().enumerate() {
                for line in lines(shape, group, channel) {
                    // SAFETY: a unit owns its block of channels.
                    let slot = unsafe { dy.at(line) };
                    let (z, gradient) = (transform.before_activation(lanes, &inputs, line), slot.load(lanes));
                    let dz = z.simd_gt(0.0).select(gradient, gradient * transform.slope);
                    let centred = inputs.x[line].load(lanes) - mean;
                    slot.store(dz);
                    of_bias += dz;
                    of_weight = dz.mul_add(centred, of_weight);
                    of_slope = gradient.mul_add(z.min(0.0), of_slope);
                    residue = centred.mul_add(mask.load(lanes), residue);
                }
            }
            let [of_bias, of_weight, of_slope, residue] =
                sums([of_bias, of_weight * inverse_deviation, of_slope, residue]);
            let slots = [layer.norm.map(|norm| norm.bias), layer.norm.map(|norm| norm.weight), layer.slope];
            for (slot, gradient) in slots.into_iter().zip([of_bias, of_weight, of_slope]) {
                if let Some(slot) = slot {
                    // SAFETY: a unit owns its block of channels.
                    unsafe { *gradients.at(slot.start + channel) = gradient };
                }
            }
            if mode == InputGradient::Unused {
                continue;
            }
            let through_variance = of_weight * share * inverse_deviation;
            // The mean is rounded, so the centred values sum to `residue`, not to zero. `dx` must not inherit that.
            let through_mean = (of_bias - residue * through_variance) * share;
            for (group, mask) in pass.masks.iter().enumerate() {
                let scale = mask.load(lanes) * transform.scale;
                for line in lines(shape, group, channel) {
                    // SAFETY: a unit owns its block of channels.
                    let (dz, dx) = unsafe { (dy.at(line).load(lanes), dx.at(line)) };
                    let centred = inputs.x[line].load(lanes) - mean;
                    dx.store_or_add(
                        centred.mul_add(-through_variance, dz - through_mean) * scale,
                        mode == InputGradient::Add,
                    );
                }
            }
        }
    });
}
