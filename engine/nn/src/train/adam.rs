//! The numbers of one Adam step, which every tuned back end applies in the same way.

use bytemuck::{Pod, Zeroable};

use super::Settings;

pub(crate) const BETA1: f32 = 0.9;
pub(crate) const BETA2: f32 = 0.999;
pub(super) const EPSILON: f64 = 1e-8;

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
        let correction = |beta: f32| 1.0 - f64::from(beta).powf(step as f64 + 1.0);
        let second = correction(BETA2).sqrt();
        Self {
            l2: settings.l2 as f32,
            keep: (1.0 - learning_rate * settings.weight_decay) as f32,
            rate: (learning_rate * second / correction(BETA1)) as f32,
            epsilon: (EPSILON * second) as f32,
        }
    }
}
