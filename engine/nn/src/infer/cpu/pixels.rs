//! Operations that treat each pixel by itself.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use fearless_simd::prelude::*;

use super::lanes::{Lanes, Vector};
use super::memory::Map;
use super::team::Team;
use crate::network::Activation;

/// Calls `body`, which must be `#[inline(always)]`, on each pixel. It takes about `cost` operations for each vector.
fn each_pixel<L: Lanes>(lanes: L, map: Map<L>, cost: usize, team: Team, body: impl Fn(usize) + Sync) {
    team.share(cost * map.pixels() * map.vectors().count(), &|share| {
        lanes.vectorize(
            #[inline(always)]
            || {
                for pixel in share.of(map.pixels()) {
                    body(pixel);
                }
            },
        );
    });
}

/// Fills `map` from dense values, and its padding with zeros.
pub fn import<L: Lanes>(lanes: L, values: &[f32], map: Map<L>) {
    let channels = map.shape.channels;
    // One thread and in order: where pixels are closer than a vector, each store spills into the next ones.
    lanes.vectorize(
        #[inline(always)]
        || {
            let lane_numbers = Vector::<L>::from_fn(lanes.simd(), |lane| lane as f32);
            for pixel in 0..map.pixels() {
                for channel in map.vectors() {
                    let rest = &values[pixel * channels + channel..];
                    let vector = if rest.len() >= L::WIDTH {
                        lanes.read(rest, 0)
                    } else {
                        Vector::<L>::from_fn(lanes.simd(), |lane| rest.get(lane).copied().unwrap_or(0.0))
                    };
                    let is_real = lane_numbers.simd_lt((channels - channel) as i32 as f32);
                    map.store(pixel, channel, is_real.select(vector, lanes.splat(0.0)));
                }
            }
        },
    );
}

/// The values of `map`, without padding.
pub fn export<L: Lanes>(lanes: L, map: Map<L>) -> Vec<f32> {
    let channels = map.shape.channels;
    let mut values = vec![0.0; map.pixels() * channels + L::WIDTH];
    lanes.vectorize(
        #[inline(always)]
        || {
            for pixel in 0..map.pixels() {
                for channel in map.vectors() {
                    map.load(pixel, channel).store_slice(&mut values[pixel * channels + channel..][..L::WIDTH]);
                }
            }
        },
    );
    values.truncate(map.pixels() * channels);
    values
}

pub fn activate<L: Lanes>(lanes: L, activation: Activation, input: Map<L>, output: Map<L>, team: Team) {
    each_pixel(
        lanes,
        output,
        10,
        team,
        #[inline(always)]
        |pixel| {
            for channel in output.vectors() {
                let x = input.load(pixel, channel);
                let y = match activation {
                    Activation::Clip { min, max } => x.max(min).min(max),
                    Activation::Sigmoid => lanes.splat(1.0) / (exp(lanes, -x) + 1.0),
                    Activation::HardSigmoid { slope, offset } => x.mul_add(slope, offset).max(0.0).min(1.0),
                    Activation::HardSwish => x * x.mul_add(1.0 / 6.0, 0.5).max(0.0).min(1.0),
                    Activation::Gelu => x.max(0.0) - x.abs() * erfc(lanes, x.abs() * FRAC_1_SQRT_2) * 0.5,
                };
                output.store(pixel, channel, y);
            }
        },
    );
}

pub fn multiply<L: Lanes>(lanes: L, input: Map<L>, factors: Map<L>, output: Map<L>, team: Team) {
    let pixels_for_each_factor = input.shape.positions() / factors.shape.positions();
    each_pixel(
        lanes,
        output,
        3,
        team,
        #[inline(always)]
        |pixel| {
            for channel in output.vectors() {
                let factor = factors.load(pixel / pixels_for_each_factor, channel);
                output.store(pixel, channel, input.load(pixel, channel) * factor);
            }
        },
    );
}

/// Copies the parts that were not written in their places to begin with.
pub fn concatenate<L: Lanes>(lanes: L, parts: &[Map<L>], output: Map<L>) {
    let (mut channel, channels) = (0, output.shape.channels);
    if !channels.is_multiple_of(L::WIDTH) {
        (0..output.pixels()).for_each(|pixel| output.store(pixel, channels - channels % L::WIDTH, lanes.splat(0.0)));
    }
    for part in parts {
        if part.address(0, 0) != output.address(0, channel) {
            (0..output.pixels()).for_each(|pixel| output.copy_from(part, pixel, channel));
        }
        channel += part.shape.channels;
    }
}

pub fn layer_norm<L: Lanes>(lanes: L, epsilon: f32, own: &[Vec<f32>], input: Map<L>, output: Map<L>, team: Team) {
    let (weight, bias, count) = (&own[0], &own[1], input.shape.channels as f32);
    each_pixel(
        lanes,
        output,
        8,
        team,
        #[inline(always)]
        |pixel| {
            let (mut sum, mut squares) = (lanes.splat(0.0), lanes.splat(0.0));
            for channel in input.vectors() {
                sum += input.load(pixel, channel);
            }
            let mean = sum.reduce_sum() / count;
            for channel in input.vectors() {
                let centred = input.load(pixel, channel) - mean;
                squares = centred.mul_add(centred, squares);
            }
            let scale = 1.0 / (squares.reduce_sum() / count + epsilon).sqrt();
            for channel in input.vectors() {
                let standard = (input.load(pixel, channel) - mean) * scale;
                output.store(pixel, channel, standard.mul_add(lanes.read(weight, channel), lanes.read(bias, channel)));
            }
        },
    );
}

/// `embeddings` holds a row for each token, padded to whole vectors.
pub fn to_tokens<L: Lanes>(lanes: L, embeddings: &[f32], input: Map<L>, output: Map<L>, team: Team) {
    let (tokens, pitch) = (output.shape.positions(), L::padded(output.shape.channels));
    each_pixel(
        lanes,
        output,
        3,
        team,
        #[inline(always)]
        |pixel| {
            let (sample, token) = (pixel / tokens, pixel % tokens);
            for channel in output.vectors() {
                let patch = if token == 0 { lanes.splat(0.0) } else { input.load(pixel - sample - 1, channel) };
                output.store(pixel, channel, patch + lanes.read(embeddings, token * pitch + channel));
            }
        },
    );
}

pub fn to_patches<L: Lanes>(lanes: L, input: Map<L>, output: Map<L>, team: Team) {
    each_pixel(
        lanes,
        output,
        2,
        team,
        #[inline(always)]
        |pixel| {
            for channel in output.vectors() {
                output.store(pixel, channel, input.load(pixel + pixel / output.shape.positions() + 1, channel));
            }
        },
    );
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
