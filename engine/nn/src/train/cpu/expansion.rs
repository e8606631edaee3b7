//! A one-tap depthwise layer and the 1 x 1 convolution after it, run as the one small convolution that they equal.
//!
//! With depthwise weights `d` and kernel `W`, that convolution's kernel is `F[c] = sum over m of d[c, m] W[c, m]`.
//! Both keep their own weights and Adam state, so training is the same as with two layers.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use super::conv::KernelGradient;
use super::parameters::{Parameters, UPDATE_COST, lines};
use super::pass::Geometry;
use crate::network::DEPTHWISE_MULTIPLIER as M;
use crate::simd::lanes::Lanes;
use crate::simd::line::{Line, splat};
use crate::simd::tile::BLOCK;
use crate::train::adam::Update;
use crate::train::layout::Slot;
use crate::workers::{Disjoint, Workers, split};

pub struct Expansion<'a> {
    pub geometry: Geometry<'a>,
    pub kernel: Slot,
    pub factors: Slot,
}

impl Expansion<'_> {
    /// The first of the `M` lines of `W` that belong to an input channel.
    #[inline(always)]
    fn line(&self, panel: usize, input: usize) -> usize {
        panel * (M * self.geometry.input.channels).next_multiple_of(BLOCK) + M * input
    }

    pub fn fold<L: Lanes>(&self, workers: Workers<L>, parameters: &Parameters, folded: &mut [Line]) {
        let (lanes, geometry, folded) = (workers.lanes, self.geometry, Disjoint::new(folded));
        let (kernel, inputs) = (parameters.lines(self.kernel), geometry.input.channels);
        let factors = &parameters.floats(self.factors).as_chunks::<M>().0[..inputs];
        split!(workers.units(inputs.div_ceil(BLOCK), 4 * kernel.len()), |blocks| {
            let (first, end) = (blocks.start * BLOCK, inputs.min(blocks.end * BLOCK));
            for panel in 0..geometry.panels() {
                let kernel = kernel[self.line(panel, first)..].as_chunks::<M>().0;
                // SAFETY: a unit owns its block of input channels.
                let folded = unsafe { folded.slice(geometry.kernel_line(panel, 0, first), end - first) };
                for ((folded, lines), factors) in folded.iter_mut().zip(kernel).zip(&factors[first..]) {
                    let mut sum = splat(lanes, 0.0);
                    for (line, &factor) in lines.iter().zip(factors) {
                        sum = line.load(lanes).mul_add(factor, sum);
                    }
                    folded.store(sum);
                }
            }
        });
    }

    /// Updates `W` from the gradient of `F`, and stores the gradient of `d`.
    pub fn update<L: Lanes>(&self, folded: KernelGradient<L>, parameters: &mut Parameters, update: Update) {
        let (lanes, inputs, kernel) = (folded.workers.lanes, self.geometry.input.channels, lines(self.kernel));
        let cost = self.geometry.cost() + kernel.len() * UPDATE_COST;
        let factors = parameters.floats(self.factors).to_vec();
        let factors = factors.as_chunks::<M>().0;
        let weights = Disjoint::new(&mut parameters.weights[kernel.clone()]);
        let moments = Disjoint::new(&mut parameters.moments[kernel]);
        let factor_gradients = Disjoint::new(&mut parameters.gradients[self.factors.range()]);
        split!(folded.workers.units(folded.units(), cost), |blocks| {
            let (first, end) = (blocks.start * BLOCK, inputs.min(blocks.end * BLOCK));
            let mut products = vec![[splat(lanes, 0.0); M]; end - first];
            split!(folded.for_each(blocks), |panel, _, input, gradient| {
                let line = self.line(panel, input);
                // SAFETY: a unit owns its block of input channels.
                let (weights, moments) = unsafe { (weights.slice(line, M), moments.slice(line, M)) };
                let (products, factors) = (&mut products[input - first], &factors[input]);
                for m in 0..M {
                    products[m] = weights[m].load(lanes).mul_add(gradient, products[m]);
                    update.apply(&mut weights[m], &mut moments[m], gradient * factors[m]);
                }
            });
            // SAFETY: a unit owns its block of input channels.
            let gradients = unsafe { factor_gradients.slice(M * first, M * (end - first)) };
            for (gradient, product) in gradients.iter_mut().zip(products.as_flattened()) {
                *gradient = product.reduce_sum();
            }
        });
    }
}
