//! Convolutions on bytes, which do four times the work of a multiply-add in each instruction.
//!
//! Only maps that cannot be negative are quantised, each sample by its own largest value, so nothing needs calibrating.

use fearless_simd::prelude::*;

use super::memory::Map;
use crate::network::{Activation, Conv, Network, Node, Op, Value};
use crate::simd::lanes::{Lanes, Vector, vectorized};
use crate::workers::{Workers, split};

const MAX_INPUT: f32 = u8::MAX as f32;
const MAX_WEIGHT: f32 = i8::MAX as f32;
/// Sums of this many products still fit 32 bits.
const MAX_DEPTH: usize = 1 << 16;

/// AVX-512, as detected here, includes the dot product of bytes.
pub const fn is_available<L: Lanes>() -> bool {
    L::WIDTH == 16
}

/// For each node, whether it is a convolution that can run on bytes.
pub fn eligible_nodes<L: Lanes>(network: &Network) -> Vec<bool> {
    let mut is_non_negative = vec![false];
    for node in &network.nodes {
        is_non_negative.push(match node.op {
            Op::Relu => true,
            Op::Activation(Activation::Clip { min, .. }) => min >= 0.0,
            Op::MaxPool(_) | Op::AveragePool { .. } | Op::Concat => {
                node.inputs.iter().all(|input| is_non_negative[input.0])
            }
            _ => false,
        });
    }
    let is_eligible = |node: &Node| {
        let Op::Conv(Conv { window, groups: 1, .. }) = node.op else { return false };
        let channels = network.input_shape(node).channels;
        is_available::<L>()
            && is_non_negative[node.inputs[0].0]
            && channels >= L::WIDTH
            && channels * window.taps() <= MAX_DEPTH
    };
    network.nodes.iter().map(is_eligible).collect()
}

/// The quantisation scale of each output channel's weights, padded to whole vectors.
pub fn weight_scales<L: Lanes>(weight: &[f32], outputs: usize) -> Vec<f32> {
    let mut largest = vec![1e-20_f32; L::padded(outputs)];
    for row in weight.chunks_exact(outputs) {
        largest.iter_mut().zip(row).for_each(|(largest, value)| *largest = largest.max(value.abs()));
    }
    largest.iter().map(|largest| largest / MAX_WEIGHT).collect()
}

/// The weights as whole multiples of their scales.
///
/// Each tap takes over the rounding error of the one before. Neighbouring pixels are alike, so their errors cancel.
pub fn round_weights(weight: &[f32], [inputs, outputs]: [usize; 2], scales: &[f32]) -> Vec<f32> {
    /// Adding and subtracting it rounds to a whole number, on any instruction set.
    const ROUNDER: f32 = (3 << 22) as f32;
    let (mut rounded, mut errors) = (weight.to_vec(), vec![0.0; inputs * outputs]);
    for tap in rounded.chunks_exact_mut(inputs * outputs) {
        for (row, errors) in tap.chunks_exact_mut(outputs).zip(errors.chunks_exact_mut(outputs)) {
            for ((value, error), scale) in row.iter_mut().zip(errors).zip(scales) {
                let exact = *value / scale + *error;
                *value = (exact + ROUNDER - ROUNDER).clamp(-MAX_WEIGHT, MAX_WEIGHT);
                *error = exact - *value;
            }
        }
    }
    rounded
}

/// The map that was quantised last, which the next convolution often reads too.
pub struct Quantized<'a> {
    value: Option<Value>,
    bytes: &'a mut [u8],
    /// The quantisation scale of each sample.
    scales: Vec<f32>,
}

impl<'a> Quantized<'a> {
    /// `bytes` must hold any map that is quantised, padded to whole vectors.
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self { value: None, bytes, scales: Vec::new() }
    }

    /// The bytes of `map`, with pixels padded to whole vectors, and each sample's scale.
    pub fn of<L: Lanes>(&mut self, workers: Workers<L>, value: Value, map: Map<L>) -> (&[u8], &[f32]) {
        let (lanes, pitch) = (workers.lanes, L::padded(map.shape.channels));
        let bytes = &mut self.bytes[..map.pixels() * pitch];
        if self.value.replace(value) != Some(value) {
            self.scales.clear();
            for (sample, bytes) in bytes.chunks_exact_mut(map.shape.positions() * pitch).enumerate() {
                let scale = largest(lanes, map, sample).max(1e-15) / MAX_INPUT;
                let (first_pixel, factor, cost) = (map.pixel(sample, 0, 0), 1.0 / scale, bytes.len() / 2);
                split!(workers.rows(bytes, pitch, cost), move |pixel, bytes| {
                    for (vector, bytes) in map.vectors_of(first_pixel + pixel).zip(bytes.as_chunks_mut().0) {
                        *bytes = round_to_bytes(lanes, vector * factor);
                    }
                });
                self.scales.push(scale);
            }
        }
        (bytes, &self.scales)
    }
}

fn largest<L: Lanes>(lanes: L, map: Map<L>, sample: usize) -> f32 {
    vectorized!(lanes, move || {
        let mut largest = lanes.splat(0.0);
        for pixel in map.pixel(sample, 0, 0)..map.pixel(sample + 1, 0, 0) {
            // Non-negative floats are ordered as their bits are, and whole numbers compare sooner.
            let mut own = lanes.splat(0.0).bitcast::<<L::Simd as Simd>::i32s>();
            for vector in map.vectors_of(pixel) {
                own = own.max(vector.bitcast::<<L::Simd as Simd>::i32s>());
            }
            largest = largest.max(own.bitcast::<Vector<L>>());
        }
        largest.reduce_max()
    })
}

/// Adds to each 32-bit whole number in `sums` the products of four unsigned `inputs` with four signed `weights`.
#[inline(always)]
pub fn dot<L: Lanes>(lanes: L, sums: Vector<L>, inputs: Vector<L>, weights: Vector<L>) -> Vector<L> {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = lanes.simd().level().as_avx512() {
        use std::arch::x86_64::{_mm512_castps_si512, _mm512_castsi512_ps, _mm512_dpbusd_epi32};
        let (sums, inputs, weights) =
            (register::<L>(avx512, sums), register::<L>(avx512, inputs), register::<L>(avx512, weights));
        // SAFETY: the token proves AVX-512 with VNNI.
        let sums: fearless_simd::f32x16<_> = unsafe {
            let (inputs, weights) = (_mm512_castps_si512(inputs), _mm512_castps_si512(weights));
            _mm512_castsi512_ps(_mm512_dpbusd_epi32(_mm512_castps_si512(sums), inputs, weights)).simd_into(avx512)
        };
        return lanes.read(sums.as_slice(), 0);
    }
    unreachable!("{:?} has no dot product of bytes", (lanes.simd().level(), sums, inputs, weights))
}

/// The whole numbers that [`dot`] has summed, as floats.
#[inline(always)]
pub fn to_floats<L: Lanes>(sums: Vector<L>) -> Vector<L> {
    Vector::<L>::float_from(sums.bitcast::<<L::Simd as Simd>::i32s>())
}

#[inline(always)]
fn round_to_bytes<L: Lanes>(lanes: L, vector: Vector<L>) -> [u8; 16] {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = lanes.simd().level().as_avx512() {
        use std::arch::x86_64::{_mm512_cvtepi32_epi8, _mm512_cvtps_epi32};
        // SAFETY: the token proves AVX-512.
        return bytemuck::cast(unsafe { _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(register::<L>(avx512, vector))) });
    }
    unreachable!("{:?} has no dot product of bytes", (lanes.simd().level(), vector))
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn register<L: Lanes>(avx512: fearless_simd::Avx512, vector: Vector<L>) -> std::arch::x86_64::__m512 {
    fearless_simd::f32x16::from_slice(avx512, vector.as_slice()).into()
}
