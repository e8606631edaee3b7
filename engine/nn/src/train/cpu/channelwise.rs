//! Batch norm, a skip connection and PReLU or ReLU in one layer.
//!
//! The batch's mean and variance are kept where the running ones would have their gradients.
#![allow(unsafe_code)]

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::parameters::Parameters;
use super::pass::{Pass, Planes, fetch_ahead};
use crate::simd::lanes::vectorized;
use crate::simd::line::{Line, floats_mut, splat, sums};
use crate::simd::words::Words;
use crate::train::NORM_MOMENTUM;
use crate::train::layout::Slot;
use crate::train::program::{Channelwise, InputGradient, Norm};

/// One channel's `z = scale x + shift + skip` and `y = z`, or `slope z` where `z` is not positive.
#[derive(Clone, Copy)]
struct Transform {
    mean: f32,
    inverse_deviation: f32,
    scale: f32,
    shift: f32,
    slope: f32,
}

impl Transform {
    #[inline(always)]
    fn new<L: Words>(planes: &Planes<L>, layer: &Channelwise, channel: usize) -> Self {
        let weight = |slot: Slot| planes.weights[slot.start + channel];
        let slope = layer.slope.map_or(f32::from(!layer.rectifies), weight);
        let Some(norm) = layer.norm else {
            return Self { mean: 0.0, inverse_deviation: 1.0, scale: 1.0, shift: 0.0, slope };
        };
        // SAFETY: this thread has the channel.
        let of_batch = |slot: Slot| unsafe { *planes.gradients.at(slot.start + channel) };
        let statistic = |slot| if planes.pass.step.is_some() { of_batch(slot) } else { weight(slot) };
        let (mean, variance) = (statistic(norm.running_mean), statistic(norm.running_variance));
        let inverse_deviation = 1.0 / (variance + norm.epsilon).sqrt();
        let scale = weight(norm.weight) * inverse_deviation;
        Self { mean, inverse_deviation, scale, shift: weight(norm.bias) - scale * mean, slope }
    }

    #[inline(always)]
    fn of_plane<L: Words>(planes: &Planes<L>, layer: &Channelwise, first: usize) -> [Self; 2] {
        [Self::new(planes, layer, first), Self::new(planes, layer, first + L::PER_WORD - 1)]
    }

    #[inline(always)]
    fn before_activation<S: Simd>(&self, x: f32x16<S>, skip: Option<f32x16<S>>) -> f32x16<S> {
        let z = x.mul_add(self.scale, self.shift);
        match skip {
            Some(skip) => z + skip,
            None => z,
        }
    }
}

#[inline(always)]
fn skip_at<L: Words>(lanes: L, skip: Option<&[Line]>, row: usize, channel: usize) -> Option<f32x16<L::Simd>> {
    Some(lanes.unpack(&skip?[row])[channel])
}

/// The mask of the next row's group.
#[inline(always)]
fn next_mask<L: Words>(pass: &Pass<L>, group: &mut usize) -> f32x16<L::Simd> {
    let mask = pass.masks[*group].load(pass.workers.lanes);
    *group = if *group + 1 == pass.masks.len() { 0 } else { *group + 1 };
    mask
}

#[inline(always)]
fn share<L: Words>(planes: &Planes<L>) -> f32 {
    1.0 / (planes.pass.samples * planes.layer.input.positions()) as f32
}

/// Stores the batch's mean and variance of one plane.
#[inline(always)]
fn measure<L: Words>(planes: &Planes<L>, norm: Norm, first: usize, x: &[Line]) {
    let (lanes, share) = (planes.pass.workers.lanes, share(planes));
    // Sums around a value of the batch lose no digits to a large mean.
    let middle = lanes.unpack(&x[x.len() / planes.pass.groups / 2 * planes.pass.groups]);
    let (pivots, mut totals, mut group) = ([middle[0][0], middle[1][0]], [splat(lanes, 0.0); 4], 0);
    for line in x {
        let (x, mask) = (lanes.unpack(line), next_mask(planes.pass, &mut group));
        for c in 0..L::PER_WORD {
            let distance = (x[c] - pivots[c]) * mask;
            totals[c] += distance;
            totals[2 + c] = distance.mul_add(distance, totals[2 + c]);
        }
    }
    let totals = sums(totals);
    for c in 0..L::PER_WORD {
        let offset = totals[c] * share;
        // SAFETY: this thread has the channel.
        unsafe {
            *planes.gradients.at(norm.running_mean.start + first + c) = pivots[c] + offset;
            *planes.gradients.at(norm.running_variance.start + first + c) =
                (totals[2 + c] * share - offset * offset).abs();
        }
    }
}

pub fn forward<L: Words>(
    planes: &Planes<L>,
    layer: &Channelwise,
    (x, skip): (&[Line], Option<&[Line]>),
    y: &mut [Line],
) {
    let lanes = planes.pass.workers.lanes;
    vectorized!(lanes, || {
        if let Some(norm) = layer.norm.filter(|_| planes.pass.step.is_some()) {
            for (first, rows, _) in planes.iter() {
                measure(planes, norm, first, &x[rows]);
            }
        }
        for (first, rows, _) in planes.iter() {
            let (transforms, skip) = (Transform::of_plane(planes, layer, first), skip.map(|skip| &skip[rows.clone()]));
            for (row, (x, y)) in x[rows.clone()].iter().zip(&mut y[rows.clone()]).enumerate() {
                [x, y, skip.map_or(x, |skip| &skip[row])].into_iter().for_each(|line| fetch_ahead(line, rows.len()));
                let mut values = lanes.unpack(x);
                for c in 0..L::PER_WORD {
                    let z = transforms[c].before_activation(values[c], skip_at(lanes, skip, row, c));
                    values[c] = z.simd_gt(0.0).select(z, z * transforms[c].slope);
                }
                y.store(lanes.pack(values));
            }
        }
    });
}

/// Turns `gradient` from the output's into the input's.
pub fn backward<L: Words>(
    planes: &Planes<L>,
    layer: &Channelwise,
    (x, skip): (&[Line], Option<&[Line]>),
    (gradient, mut skip_gradient): (&mut [Line], Option<&mut [Line]>),
) {
    let (pass, lanes, share) = (planes.pass, planes.pass.workers.lanes, share(planes));
    let adds_to_skip = layer.skip.is_some_and(|skip| skip.gradient == InputGradient::Add);
    vectorized!(lanes, || for (first, rows, _) in planes.iter() {
        let (transforms, skip) = (Transform::of_plane(planes, layer, first), skip.map(|skip| &skip[rows.clone()]));
        let mut skip_gradient = skip_gradient.as_deref_mut().map(|lines| &mut lines[rows.clone()]);
        let (x, gradient) = (&x[rows.clone()], &mut gradient[rows.clone()]);
        let (mut totals, mut group) = ([[splat(lanes, 0.0); 4]; 2], 0);
        for (row, (x, line)) in x.iter().zip(gradient.iter_mut()).enumerate() {
            let (x, mut dz, mask) = (lanes.unpack(x), lanes.unpack(line), next_mask(pass, &mut group));
            for c in 0..L::PER_WORD {
                let [of_bias, of_weight, of_slope, residue] = &mut totals[c];
                let (z, centred) =
                    (transforms[c].before_activation(x[c], skip_at(lanes, skip, row, c)), x[c] - transforms[c].mean);
                if layer.slope.is_some() {
                    *of_slope = dz[c].mul_add(z.min(0.0), *of_slope);
                }
                dz[c] = z.simd_gt(0.0).select(dz[c], dz[c] * transforms[c].slope);
                *of_bias += dz[c];
                *of_weight = dz[c].mul_add(centred, *of_weight);
                // Beside the rounding of bfloat16, it is nothing.
                if L::PER_WORD == 1 {
                    *residue = centred.mul_add(mask, *residue);
                }
            }
            line.store(lanes.pack(dz));
            if let Some(lines) = &mut skip_gradient {
                fetch_ahead(&lines[row], rows.len());
                lanes.write(&mut lines[row], dz, adds_to_skip);
            }
        }
        let (mut through_mean, mut through_variance) = ([0.0; 2], [0.0; 2]);
        for c in 0..L::PER_WORD {
            let [of_bias, of_weight, of_slope, residue] = sums(totals[c]);
            let of_weight = of_weight * transforms[c].inverse_deviation;
            let slots = [layer.norm.map(|norm| norm.bias), layer.norm.map(|norm| norm.weight), layer.slope];
            for (slot, value) in slots.into_iter().zip([of_bias, of_weight, of_slope]) {
                if let Some(slot) = slot {
                    // SAFETY: this thread has the channel.
                    unsafe { *planes.gradients.at(slot.start + first + c) = value };
                }
            }
            through_variance[c] = of_weight * share * transforms[c].inverse_deviation;
            // The mean is rounded, so the centred values sum to `residue`, not to zero. `dx` must not inherit that.
            through_mean[c] = (of_bias - residue * through_variance[c]) * share;
        }
        if layer.norm.is_none() || planes.layer.source.gradient == InputGradient::Unused {
            continue;
        }
        for (row, (x, line)) in x.iter().zip(gradient).enumerate() {
            [x, line, skip.map_or(x, |skip| &skip[row])].into_iter().for_each(|line| fetch_ahead(line, rows.len()));
            let (x, mut dx, mask) = (lanes.unpack(x), lanes.unpack(line), next_mask(pass, &mut group));
            for c in 0..L::PER_WORD {
                let Transform { mean, scale, .. } = transforms[c];
                let through_batch = (x[c] - mean).mul_add(-scale * through_variance[c], -scale * through_mean[c]);
                dx[c] = dx[c].mul_add(scale, through_batch) * mask;
            }
            line.store(lanes.pack(dx));
        }
    });
}

/// Moves the running statistics towards those of a batch that had `count` values in each channel.
pub fn track(norm: Norm, count: usize, parameters: &mut Parameters) {
    let weights = floats_mut(&mut parameters.weights);
    for (slot, factor) in [(norm.running_mean, 1.0), (norm.running_variance, count as f32 / (count as f32 - 1.0))] {
        for (running, batch) in weights[slot.range()].iter_mut().zip(&parameters.gradients[slot.range()]) {
            *running += NORM_MOMENTUM * (batch * factor - *running);
        }
    }
}
