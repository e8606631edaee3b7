//! Operations that treat each pixel by itself.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use fearless_simd::prelude::*;

use super::memory::Map;
use crate::network::Activation;
use crate::simd::lanes::{Lanes, Vector, vectorized};
use crate::workers::{Workers, split};

/// Fills `output` with a vector for each pixel and channel, at about `cost` operations each.
macro_rules! fill {
    ($workers:ident, $output:ident, $cost:expr, |$pixel:ident, $channel:ident| $vector:expr) => {
        split!($workers.units($output.pixels(), $cost * $output.pixels() * $output.vectors().count()), move |pixels| {
            for $pixel in pixels {
                for $channel in $output.vectors() {
                    let vector = $vector;
                    // SAFETY: one thread has this pixel, and an input in the same memory is read at this pixel only.
                    unsafe { $output.store($pixel, $channel, vector) };
                }
            }
        })
    };
}

/// Fills `map` from dense values, and its padding with zeros.
pub fn import<L: Lanes>(lanes: L, values: &[f32], map: Map<L>) {
    let channels = map.shape.channels;
    assert!(values.len() == map.pixels() * channels);
    // One thread and in order: where pixels are closer than a vector, each store spills into the next ones.
    vectorized!(lanes, || {
        let mut copied = 0;
        if map.pitch == channels {
            for at in (0..values.len() / L::WIDTH).map(|vector| vector * L::WIDTH) {
                // SAFETY: without padding, the map is as dense as the values.
                unsafe { lanes.store(map.address(0, at), lanes.read(values, at)) };
            }
            copied = values.len() / L::WIDTH * L::WIDTH / channels;
        }
        let lane_numbers = Vector::<L>::from_fn(lanes.simd(), |lane| lane as f32);
        for pixel in copied..map.pixels() {
            for channel in map.vectors() {
                let rest = &values[pixel * channels + channel..];
                let vector = if rest.len() >= L::WIDTH {
                    lanes.read(rest, 0)
                } else {
                    Vector::<L>::from_fn(lanes.simd(), |lane| rest.get(lane).copied().unwrap_or(0.0))
                };
                let is_real = lane_numbers.simd_lt((channels - channel) as i32 as f32);
                // SAFETY: steps run one at a time, and this one on one thread.
                unsafe { map.store(pixel, channel, is_real.select(vector, lanes.splat(0.0))) };
            }
        }
    });
}

/// The values of `map`, without padding.
pub fn export<L: Lanes>(lanes: L, map: Map<L>) -> Vec<f32> {
    let channels = map.shape.channels;
    let mut values = vec![0.0; map.pixels() * channels + L::WIDTH];
    vectorized!(lanes, || {
        for pixel in 0..map.pixels() {
            for channel in map.vectors() {
                map.load(pixel, channel).store_slice(&mut values[pixel * channels + channel..][..L::WIDTH]);
            }
        }
    });
    values.truncate(map.pixels() * channels);
    values
}

pub fn activate<L: Lanes>(workers: Workers<L>, activation: Activation, input: Map<L>, output: Map<L>) {
    fill!(workers, output, 10, |pixel, channel| {
        let (lanes, x) = (workers.lanes, input.load(pixel, channel));
        match activation {
            Activation::Clip { min, max } => x.max(min).min(max),
            Activation::Sigmoid => lanes.splat(1.0) / (exp(lanes, -x) + 1.0),
            Activation::HardSigmoid { slope, offset } => x.mul_add(slope, offset).max(0.0).min(1.0),
            Activation::HardSwish => x * x.mul_add(1.0 / 6.0, 0.5).max(0.0).min(1.0),
            Activation::Gelu => x.max(0.0) - x.abs() * erfc(lanes, x.abs() * FRAC_1_SQRT_2) * 0.5,
        }
    });
}

pub fn multiply<L: Lanes>(workers: Workers<L>, input: Map<L>, factors: Map<L>, output: Map<L>) {
    let pixels_for_each_factor = input.shape.positions() / factors.shape.positions();
    fill!(workers, output, 3, |pixel, channel| {
        input.load(pixel, channel) * factors.load(pixel / pixels_for_each_factor, channel)
    });
}

/// Copies the parts that were not written in their places to begin with.
pub fn concatenate<L: Lanes>(lanes: L, parts: impl Iterator<Item = Map<L>>, output: Map<L>) {
    let (mut channel, channels) = (0, output.shape.channels);
    if !channels.is_multiple_of(L::WIDTH) {
        let last = channels - channels % L::WIDTH;
        // SAFETY: steps run one at a time, and this one on one thread.
        (0..output.pixels()).for_each(|pixel| unsafe { output.store(pixel, last, lanes.splat(0.0)) });
    }
    for part in parts {
        if part.address(0, 0) != output.address(0, channel) {
            // SAFETY: as above.
            (0..output.pixels()).for_each(|pixel| unsafe { output.copy_from(&part, pixel, channel) });
        }
        channel += part.shape.channels;
    }
}

pub fn layer_norm<L: Lanes>(workers: Workers<L>, epsilon: f32, own: &[Vec<f32>], input: Map<L>, output: Map<L>) {
    let (lanes, weight, bias) = (workers.lanes, &own[0], &own[1]);
    let count = input.shape.channels as f32;
    split!(workers.units(output.pixels(), 8 * output.pixels() * output.vectors().count()), move |pixels| {
        for pixel in pixels {
            let (mut sum, mut squares) = (lanes.splat(0.0), lanes.splat(0.0));
            for vector in input.vectors_of(pixel) {
                sum += vector;
            }
            let mean = sum.reduce_sum() / count;
            for vector in input.vectors_of(pixel) {
                squares = (vector - mean).mul_add(vector - mean, squares);
            }
            let scale = 1.0 / (squares.reduce_sum() / count + epsilon).sqrt();
            for (channel, vector) in input.vectors().zip(input.vectors_of(pixel)) {
                let scaled = ((vector - mean) * scale).mul_add(lanes.read(weight, channel), lanes.read(bias, channel));
                // SAFETY: one thread has this pixel.
                unsafe { output.store(pixel, channel, scaled) };
            }
        }
    });
}

/// `embeddings` holds a row for each token, padded to whole vectors.
pub fn to_tokens<L: Lanes>(workers: Workers<L>, embeddings: &[f32], input: Map<L>, output: Map<L>) {
    let (lanes, tokens, pitch) = (workers.lanes, output.shape.positions(), L::padded(output.shape.channels));
    fill!(workers, output, 3, |pixel, channel| {
        let (sample, token) = (pixel / tokens, pixel % tokens);
        let patch = if token == 0 { lanes.splat(0.0) } else { input.load(pixel - sample - 1, channel) };
        patch + lanes.read(embeddings, token * pitch + channel)
    });
}

pub fn to_patches<L: Lanes>(workers: Workers<L>, input: Map<L>, output: Map<L>) {
    fill!(workers, output, 2, |pixel, channel| input.load(pixel + pixel / output.shape.positions() + 1, channel));
}

/// Within two units in the last place, for `x` from -87 to 87. Beyond, it stays at the nearer end.
#[inline(always)]
pub fn exp<L: Lanes>(lanes: L, x: Vector<L>) -> Vector<L> {
    /// Adding it rounds to a whole number, and leaves that number plus the exponent's bias in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    const TAYLOR: [f32; 8] = [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let x = x.max(-87.0).min(87.0);
    let biased = x.mul_add(LOG2_E, ROUNDER);
    let whole = biased - ROUNDER;
    let power_of_two: Vector<L> = (biased.bitcast::<<L::Simd as Simd>::u32s>() << 23).bitcast();
    polynomial(lanes, TAYLOR, whole.mul_add(-LN_2[1], whole.mul_add(-LN_2[0], x))) * power_of_two
}

/// The complementary error function for `x` of at least zero, to 1.5e-7: Abramowitz and Stegun, 7.1.26.
#[inline(always)]
fn erfc<L: Lanes>(lanes: L, x: Vector<L>) -> Vector<L> {
    let t = lanes.splat(1.0) / x.mul_add(0.327_591_1, 1.0);
    polynomial(lanes, [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6], t) * t * exp(lanes, -x * x)
}

/// The coefficients go from the highest power down.
#[inline(always)]
fn polynomial<L: Lanes, const N: usize>(lanes: L, coefficients: [f32; N], x: Vector<L>) -> Vector<L> {
    let mut sum = lanes.splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}
