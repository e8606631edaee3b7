//! Convolutions on bytes, which do two to four times the work of multiply-adds.
//!
//! Only maps that cannot be negative are quantised, each sample by its own largest value, so nothing needs calibrating.

use fearless_simd::prelude::*;

use super::memory::Map;
use crate::network::{Activation, Conv, Network, Node, Op, Value};
use crate::simd::bytes::ByteDot;
use crate::simd::lanes::{Lanes, Vector, vectorized};
use crate::workers::{Workers, split};

const MAX_WEIGHT: f32 = i8::MAX as f32;
/// Without a fused dot product, two adjacent weights must sum to at most 128. Rounding adds up to one to each.
const MAX_PAIR: f32 = 126.0;
/// Narrower inputs gain too little.
const MIN_CHANNELS: usize = 16;
/// Sums of this many products still fit 32 bits.
const MAX_DEPTH: usize = 1 << 16;
/// Adding it rounds to a whole number, which then lies in the lowest bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// For each node, whether it is a convolution that can run on bytes.
pub fn eligible_nodes(network: &Network) -> Vec<bool> {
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
        is_non_negative[node.inputs[0].0] && channels >= MIN_CHANNELS && channels * window.taps() <= MAX_DEPTH
    };
    network.nodes.iter().map(is_eligible).collect()
}

/// How a convolution's weights become bytes.
pub struct Quantization {
    pub dot: ByteDot,
    /// For each output channel, padded to whole vectors.
    pub scales: Vec<f32>,
}

impl Quantization {
    pub fn new<L: Lanes>(dot: ByteDot, weight: &[f32], [inputs, outputs]: [usize; 2]) -> Self {
        let mut scales = vec![1e-20 / MAX_WEIGHT; L::padded(outputs)];
        let limit = if dot.is_fused() { MAX_WEIGHT } else { MAX_PAIR };
        for pair in weight.chunks_exact(inputs * outputs).flat_map(|tap| tap.chunks(2 * outputs)) {
            let (first, second) = pair.split_at(outputs);
            for (output, (scale, first)) in scales.iter_mut().zip(first).enumerate() {
                let second = second.get(output).copied().unwrap_or(0.0);
                let sum = if dot.is_fused() { 0.0 } else { first + second };
                *scale = scale.max(first.abs().max(second.abs()).max(sum.abs()) / limit);
            }
        }
        Self { dot, scales }
    }

    /// The weights as whole multiples of their scales, each off by at most one.
    ///
    /// Each tap takes over the rounding error of the one before. Neighbouring pixels are alike, so their errors cancel.
    pub fn round(&self, weight: &[f32], [inputs, outputs]: [usize; 2]) -> Vec<f32> {
        let (mut rounded, mut errors) = (weight.to_vec(), vec![0.0; inputs * outputs]);
        for tap in rounded.chunks_exact_mut(inputs * outputs) {
            for (row, errors) in tap.chunks_exact_mut(outputs).zip(errors.chunks_exact_mut(outputs)) {
                for ((value, error), scale) in row.iter_mut().zip(errors).zip(&self.scales) {
                    let exact = *value / scale + *error;
                    *value = (exact + ROUNDER - ROUNDER).clamp(-MAX_WEIGHT, MAX_WEIGHT);
                    *error = exact - *value;
                }
            }
        }
        rounded
    }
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
                let scale = largest(lanes, map, sample).max(1e-15) / f32::from(ByteDot::MAX_INPUT);
                let (first_pixel, factor, cost) = (map.pixel(sample, 0, 0), 1.0 / scale, bytes.len() / 2);
                split!(workers.rows(bytes, pitch, cost), move |pixel, bytes| {
                    for (vector, bytes) in map.vectors_of(first_pixel + pixel).zip(bytes.chunks_exact_mut(L::WIDTH)) {
                        let rounded = (vector * factor + ROUNDER).bitcast::<<L::Simd as Simd>::u32s>();
                        bytes.iter_mut().zip(rounded.as_slice()).for_each(|(byte, &bits)| *byte = bits as u8);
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
            // Non-negative floats are ordered as their bits are, and an integer maximum is faster.
            let mut own = lanes.splat(0.0).bitcast::<<L::Simd as Simd>::i32s>();
            for vector in map.vectors_of(pixel) {
                own = own.max(vector.bitcast::<<L::Simd as Simd>::i32s>());
            }
            largest = largest.max(own.bitcast::<Vector<L>>());
        }
        largest.reduce_max()
    })
}
