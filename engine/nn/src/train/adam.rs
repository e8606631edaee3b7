//! One step of Adam: its numbers, which every tuned back end applies in the same way, and its CPU kernel.

use bytemuck::{Pod, Zeroable};
use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::settings::Settings;
use crate::simd::lanes::F32;
use crate::simd::line::{Line, prefetch};

pub(crate) const BETA1: f32 = 0.9;
pub(crate) const BETA2: f32 = 0.999;
pub(super) const EPSILON: f64 = 1e-8;
/// Far below Adam's epsilon. It keeps the moments, and the weights that only L2 moves, out of the subnormal range, where
/// some processors are a hundred times slower.
const GRADIENT_FLOOR: f32 = 1e-16;
const PREFETCH_LINES: usize = 48;

/// With `g = gradient + l2 w` and its running moments `m` and `v`, a step is
/// `w = keep w - rate m / (sqrt(v) + epsilon)`. The bias corrections are folded into `rate` and `epsilon`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Update {
    pub l2: f32,
    pub keep: f32,
    pub rate: f32,
    pub epsilon: f32,
}

impl Update {
    /// The step at `share` of the learning rate.
    pub fn scaled(self, share: f32) -> Self {
        Self { keep: 1.0 - share * (1.0 - self.keep), rate: share * self.rate, ..self }
    }

    /// `step` counts from zero.
    pub fn new(settings: &Settings, step: usize, learning_rate: f64) -> Self {
        let keep = (1.0 - learning_rate * settings.weight_decay) as f32;
        Self { l2: settings.l2 as f32, keep, ..Self::without_decay(step, learning_rate) }
    }

    pub fn without_decay(step: usize, learning_rate: f64) -> Self {
        let correction = |beta: f32| 1.0 - f64::from(beta).powf(step as f64 + 1.0);
        let second = correction(BETA2).sqrt();
        let rate = (learning_rate * second / correction(BETA1)) as f32;
        Self { l2: 0.0, keep: 1.0, rate, epsilon: (EPSILON * second) as f32 }
    }

    /// Steps one vector of weights, and their first and second moments.
    #[inline(always)]
    pub fn apply<S: Simd>(self, weight: &mut Line, moments: &mut [Line; 2], gradient: f32x16<S>) {
        let lanes = F32(gradient.simd);
        // Updates come in bursts between products, during which the processor would not fetch the next lines by itself.
        prefetch(weight, PREFETCH_LINES);
        prefetch(moments.as_ptr(), 2 * PREFETCH_LINES);
        prefetch(moments.as_ptr(), 2 * PREFETCH_LINES + 1);
        let old = weight.load(lanes);
        let gradient = old.mul_add(self.l2, gradient + GRADIENT_FLOOR);
        let first = gradient.mul_add(1.0 - BETA1, moments[0].load(lanes) * BETA1);
        let second = (gradient * (1.0 - BETA2)).mul_add(gradient, moments[1].load(lanes) * BETA2);
        moments[0].store(first);
        moments[1].store(second);
        weight.store((first / (second.sqrt() + self.epsilon)).mul_add(-self.rate, old * self.keep));
    }
}
