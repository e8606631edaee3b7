//! A one-tap depthwise layer and the 1 x 1 convolution after it, run as the one small convolution that they equal.
//!
//! With depthwise weights `d` and kernel `W`, that convolution's kernel is `F[c] = sum over m of d[c, m] W[c, m]`.
//! Both keep their own weights and Adam state, so training is the same as with two layers.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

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

    pub fn fold<L: Lanes>(&self, workers: Workers<L>, parameters: &Parameters, folded: &mut Vec<Line>) {
        folded.resize(self.geometry.kernel_lines(), Line::ZERO);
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

    /// Updates `W` and the bias from the gradient of `F` and the bias, and stores the gradient of `d`.
    pub fn update<L: Lanes>(
        &self,
        workers: Workers<L>,
        (folded, bias): (&[Line], Option<Slot>),
        parameters: &mut Parameters,
        update: Update,
    ) {
        let (lanes, geometry, inputs, kernel) =
            (workers.lanes, self.geometry, self.geometry.input.channels, lines(self.kernel));
        let factors = parameters.floats(self.factors).to_vec();
        let factors = factors.as_chunks::<M>().0;
        let (weights, moments) = (Disjoint::new(&mut parameters.weights), Disjoint::new(&mut parameters.moments));
        let factor_gradients = Disjoint::new(&mut parameters.gradients[self.factors.range()]);
        split!(workers.units(inputs.div_ceil(BLOCK), kernel.len() * UPDATE_COST), |blocks| {
            let (first, end) = (blocks.start * BLOCK, inputs.min(blocks.end * BLOCK));
            let mut products = vec![[splat(lanes, 0.0); M]; end - first];
            for panel in 0..geometry.panels() {
                for (input, products) in (first..end).zip(&mut products) {
                    let gradient = folded[geometry.kernel_line(panel, 0, input)].load(lanes);
                    let line = kernel.start + self.line(panel, input);
                    // SAFETY: a unit owns its block of input channels.
                    let (weights, moments) = unsafe { (weights.slice(line, M), moments.slice(line, M)) };
                    for m in 0..M {
                        products[m] = weights[m].load(lanes).mul_add(gradient, products[m]);
                        update.apply(&mut weights[m], &mut moments[m], gradient * factors[input][m]);
                    }
                }
            }
            // SAFETY: a unit owns its block of input channels.
            let gradients = unsafe { factor_gradients.slice(M * first, M * (end - first)) };
            for (gradient, product) in gradients.iter_mut().zip(products.as_flattened()) {
                *gradient = product.reduce_sum();
            }
            if let Some(bias) = bias.filter(|_| blocks.contains(&0)) {
                for (line, gradient) in lines(bias).zip(&folded[geometry.kernel_lines()..]) {
                    // SAFETY: the bias goes with the first unit.
                    unsafe { update.apply(weights.at(line), moments.at(line), gradient.load(lanes)) };
                }
            }
        });
    }
}
