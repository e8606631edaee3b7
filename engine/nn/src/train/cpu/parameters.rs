//! A head's weights with Adam's state, and the update of one vector of them.
#![allow(unsafe_code)]

use std::ops::Range;

use anyhow::Result;
use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::crew::{Crew, split};
use super::lanes::{Disjoint, LANES, Line, floats, floats_mut, prefetch, splat};
use crate::pages::Pages;
use crate::train::adam::{BETA1, BETA2, Update};
use crate::train::layout::Slot;

/// Far below Adam's epsilon. It keeps the moments, and the weights that only L2 moves, out of the subnormal range, where
/// some processors are a hundred times slower.
const GRADIENT_FLOOR: f32 = 1e-16;
const LINES_AHEAD: usize = 48;

pub struct Parameters {
    pub weights: Pages<Line>,
    /// The first and the second moment of each line of weights.
    pub moments: Pages<[Line; 2]>,
    /// Only plain tensors use theirs. A kernel's gradient goes to Adam straight from the registers.
    pub gradients: Vec<f32>,
}

impl Parameters {
    pub fn zeros(len: usize) -> Result<Self> {
        Ok(Self {
            weights: Pages::zeroed(len / LANES)?,
            moments: Pages::zeroed(len / LANES)?,
            // Pages that are never written take no memory.
            gradients: vec![0.0; len],
        })
    }

    pub fn lines(&self, slot: Slot) -> &[Line] {
        &self.weights[lines(slot)]
    }

    pub fn floats(&self, slot: Slot) -> &[f32] {
        &floats(&self.weights)[slot.range()]
    }

    pub fn floats_mut(&mut self) -> &mut [f32] {
        floats_mut(&mut self.weights)
    }

    /// Applies the stored gradients of `slots`, each at its share of the learning rate.
    pub fn update_plain<S: Simd>(&mut self, crew: &Crew<S>, slots: &[(Slot, f32)], update: Update) {
        let (weights, moments) = (Disjoint::new(&mut self.weights), Disjoint::new(&mut self.moments));
        let (simd, gradients) = (crew.simd, self.gradients.as_chunks::<LANES>().0);
        let cost = slots.iter().map(|(slot, _)| slot.len).sum::<usize>() / LANES * UPDATE_COST;
        split!(crew, slots.len(), cost, |units| {
            for &(slot, rate) in &slots[units] {
                let update = update.scaled(rate);
                for line in lines(slot) {
                    let gradient = f32x16::load_array_ref(simd, &gradients[line]);
                    // SAFETY: slots do not overlap, and each is one unit.
                    unsafe { adam(update, weights.at(line), moments.at(line), gradient) };
                }
            }
        });
    }
}

/// What [`adam`] costs, in vector operations.
pub const UPDATE_COST: usize = 40;

pub fn lines(slot: Slot) -> Range<usize> {
    slot.start / LANES..(slot.start + slot.len) / LANES
}

#[inline(always)]
pub fn adam<S: Simd>(update: Update, weight: &mut Line, moments: &mut [Line; 2], gradient: f32x16<S>) {
    let simd = gradient.simd;
    // Updates come in bursts between products, during which the processor would not fetch the next lines by itself.
    prefetch(std::slice::from_ref(weight), LINES_AHEAD);
    prefetch(moments, 2 * LINES_AHEAD);
    prefetch(moments, 2 * LINES_AHEAD + 1);
    let old = weight.load(simd);
    let gradient = old.mul_add(update.l2, gradient + GRADIENT_FLOOR);
    let first = gradient.mul_add(1.0 - BETA1, moments[0].load(simd) * BETA1);
    let decayed = moments[1].load(simd) * BETA2;
    let second = (gradient * (1.0 - BETA2)).mul_add(gradient, decayed);
    moments[0].store(first);
    moments[1].store(second);
    weight.store((first / (second.sqrt() + update.epsilon)).mul_add(splat(simd, -update.rate), old * update.keep));
}
