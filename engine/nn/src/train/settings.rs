//! How a head is trained.

use std::f64::consts::PI;

use anyhow::{Result, ensure};
use engine_task::{Loss, random};
use rand::RngExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::head::{Genome, MAX_BATCH_SIZE, Real};

pub const MAX_EPOCHS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Schedule {
    /// Rises from a 25th of the learning rate over the first 30% of the steps, then falls to nearly zero.
    OneCycle,
    Constant,
    /// Multiplied by `gamma` after each epoch.
    Exponential,
    /// Multiplied in each epoch by that epoch's entry of `steps`.
    Steps,
}

/// How each candidate is trained, with Adam.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Decides the initial weights, the order of the images and their views.
    pub seed: u64,
    /// How many epochs each candidate trains for. An epoch shows each image once, in one of its views. Outside pose the
    /// default is 15.
    pub epochs: usize,
    /// Images in a step, from 2 to 4096. Some batches are smaller, so that the last one is not tiny.
    pub batch_size: usize,
    /// The loss of each angle or number. Classification always takes the cross-entropy.
    pub loss: Loss,
    /// Where the Huber loss turns from quadratic to linear, in degrees. In regression it is a share of the
    /// column's spread, and its default is 0.05.
    pub huber_delta: f64,
    /// Adds this much of the angle between the predicted and the true rotation to the loss, where all three angles
    /// have labels.
    pub geodesic: f64,
    /// Shows images with a rare label more often. At 0 each image is shown equally often. At 1 each class is, or each
    /// range of yaw or of the first numeric column.
    pub rebalance: f64,
    /// The highest learning rate of the schedule.
    pub learning_rate: f64,
    /// How the learning rate changes.
    pub schedule: Schedule,
    /// The factor of the `exponential` schedule.
    pub gamma: f64,
    /// The factors of the `steps` schedule. The last one holds for any further epochs.
    pub steps: Vec<f64>,
    /// The L2 penalty: this much of each parameter is added to its gradient.
    pub l2: f64,
    /// Shrinks each parameter by this much times the learning rate in each step, as AdamW does.
    pub weight_decay: f64,
    /// Multiplies the head's outputs, so that it need not grow large weights to reach large angles. Outside pose
    /// its default is 0.5.
    pub output_scale: f64,
    /// The share of the features' channels that the head does not see, drawn anew for each sample. Without a
    /// backbone, those are the channels before the first dense layer. Outside pose its default is 0.5.
    pub dropout: f64,
    /// The learning rate of fine-tuned backbone layers, as a share of the head's.
    pub trunk_rate: f64,
    /// The part of the cycle, from 0 to 1, that these epochs cover.
    #[serde(skip)]
    pub part: [f64; 2],
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            seed: 0,
            epochs: 6,
            batch_size: 32,
            loss: Loss::Huber,
            huber_delta: 1.0,
            geodesic: 0.0,
            rebalance: 0.0,
            learning_rate: 3e-3,
            schedule: Schedule::OneCycle,
            gamma: 0.8,
            steps: vec![1.0, 0.4, 0.18, 0.08, 0.02],
            l2: 0.0,
            weight_decay: 0.05,
            output_scale: 30.0,
            dropout: 0.0,
            trunk_rate: 0.15,
            part: [0.0, 1.0],
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        let Self { epochs, batch_size, dropout, rebalance, .. } = *self;
        ensure!((1..=MAX_EPOCHS).contains(&epochs), "`epochs` is {epochs}, but must be from 1 to {MAX_EPOCHS}");
        ensure!(
            (2..=MAX_BATCH_SIZE).contains(&batch_size),
            "`batch_size` is {batch_size}, but must be from 2 to {MAX_BATCH_SIZE}"
        );
        let positive = [
            ("huber_delta", self.huber_delta),
            ("learning_rate", self.learning_rate),
            ("gamma", self.gamma),
            ("trunk_rate", self.trunk_rate),
            ("output_scale", self.output_scale),
        ];
        for (key, value) in positive {
            ensure!(value.is_finite() && value > 0.0, "`{key}` is {value}, but must be above 0");
        }
        let steps = self.steps.iter().map(|&factor| ("steps", factor));
        let amounts = [("l2", self.l2), ("weight_decay", self.weight_decay), ("geodesic", self.geodesic)];
        for (key, value) in amounts.into_iter().chain(steps) {
            ensure!(value.is_finite() && value >= 0.0, "`{key}` has {value}, but must be 0 or more");
        }
        ensure!((0.0..1.0).contains(&dropout), "`dropout` is {dropout}, but must be at least 0 and below 1");
        ensure!((0.0..=4.0).contains(&rebalance), "`rebalance` is {rebalance}, but must be from 0 to 4");
        ensure!(!self.steps.is_empty(), "`steps` is empty");
        Ok(())
    }

    /// The settings of a training that goes on after `epochs`. It has new batches, and a schedule that goes by epochs
    /// goes on from there.
    pub fn resumed(&self, epochs: usize) -> Self {
        let decay = if self.schedule == Schedule::Exponential { self.gamma.powi(epochs as i32) } else { 1.0 };
        Self {
            seed: random::stream(self.seed, &format!("resume {epochs}")).random::<u32>().into(),
            learning_rate: (self.learning_rate * decay).clamp(f64::MIN_POSITIVE, f64::MAX),
            steps: self.steps[epochs.min(self.steps.len() - 1)..].to_vec(),
            ..self.clone()
        }
    }

    /// The learning rate of `step`, counted from the start of training.
    pub(super) fn rate(&self, step: usize, steps_per_epoch: usize) -> f64 {
        let epoch = step / steps_per_epoch;
        let factor = match self.schedule {
            Schedule::OneCycle => {
                let ([from, to], share) = (self.part, (step as f64 + 0.5) / (self.epochs * steps_per_epoch) as f64);
                one_cycle(from + (to - from) * share)
            }
            Schedule::Constant => 1.0,
            Schedule::Exponential => self.gamma.powi(epoch as i32),
            Schedule::Steps => self.steps[epoch.min(self.steps.len() - 1)],
        };
        self.learning_rate * factor
    }
}

impl Genome {
    /// `base` with this genome's own training settings.
    pub fn settings(&self, base: &Settings) -> Settings {
        let own = |gene: Option<Real>, otherwise| gene.map_or(otherwise, |Real(value)| value);
        Settings {
            dropout: own(self.dropout, base.dropout),
            learning_rate: own(self.learning_rate, base.learning_rate),
            batch_size: self.batch_size.unwrap_or(base.batch_size),
            weight_decay: own(self.weight_decay, base.weight_decay),
            ..base.clone()
        }
    }
}

fn one_cycle(progress: f64) -> f64 {
    const RISE: f64 = 0.3;
    const START: f64 = 1.0 / 25.0;
    let ease = |from: f64, to: f64, share: f64| to + (from - to) * (1.0 + (PI * share).cos()) / 2.0;
    if progress < RISE { ease(START, 1.0, progress / RISE) } else { ease(1.0, 0.0, (progress - RISE) / (1.0 - RISE)) }
}
