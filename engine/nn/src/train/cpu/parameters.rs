//! A head's weights with Adam's state.
#![allow(unsafe_code)]

use std::ops::Range;

use anyhow::Result;
use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use crate::pages::Pages;
use crate::simd::lanes::Lanes;
use crate::simd::line::{LANES, Line, floats, floats_mut};
use crate::train::adam::Update;
use crate::train::layout::Slot;
use crate::workers::{Disjoint, Workers, split};

pub struct Parameters {
    pub weights: Pages<Line>,
    /// The first and the second moment of each line of weights.
    pub moments: Pages<[Line; 2]>,
    /// Only plain tensors use theirs. A convolution hands its gradient to Adam itself.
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
    pub fn update_plain<L: Lanes>(&mut self, workers: Workers<L>, slots: &[(Slot, f32)], update: Update) {
        let (weights, moments) = (Disjoint::new(&mut self.weights), Disjoint::new(&mut self.moments));
        let (simd, gradients) = (workers.lanes.simd(), self.gradients.as_chunks::<LANES>().0);
        let cost = slots.iter().map(|(slot, _)| slot.len).sum::<usize>() / LANES * UPDATE_COST;
        split!(workers.units(slots.len(), cost), |units| {
            for &(slot, rate) in &slots[units] {
                let update = update.scaled(rate);
                for line in lines(slot) {
                    let gradient = f32x16::load_array_ref(simd, &gradients[line]);
                    // SAFETY: slots do not overlap, and each is one unit.
                    unsafe { update.apply(weights.at(line), moments.at(line), gradient) };
                }
            }
        });
    }
}

/// What [`Update::apply`] costs, in vector operations.
pub const UPDATE_COST: usize = 40;

pub fn lines(slot: Slot) -> Range<usize> {
    slot.start / LANES..(slot.start + slot.len) / LANES
}
