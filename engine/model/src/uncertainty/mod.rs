//! A small branch of a trained head, which gives the error that each answer is expected to have.
//!
//! The branch learns which images are hard from the head's errors. Those are too small on images that the head trained
//! on, so its level is then set from errors that were measured on others. The head's own weights stay as they are.

mod layers;

use std::ops::ControlFlow;

use anyhow::{Context, Result, ensure};
use engine_nn::features::{Examples, Shard};
use engine_nn::infer::{Precision, Runner};
use engine_nn::network::Shape;
use engine_nn::train::{self, Loss, Settings, Start};
use engine_nn::{Device, weights};
use engine_task::statistics::{mean, median};
use engine_task::{Column, Score, Task};
pub use layers::{branch, summarised};

/// The error that an unusable image is given: this many times a constant answer's, or the model's usual one.
const TIMES_CONSTANT: f64 = 2.0;
const TIMES_USUAL: f64 = 4.0;
/// No angle can be further off.
const LARGEST_ANGLE: f64 = 180.0;
/// The share of the usual error that is added to each, so that a lucky answer does not dominate the logarithms.
const FLOOR: f64 = 0.1;
/// The branch trains for about this many steps, however many examples there are. More only fit their noise.
const STEPS: usize = 300;
const BATCH_SIZE: usize = 128;
const MAX_EPOCHS: usize = 60;

/// What a [`summarised`] head put out first for some views, and their encoded labels. Both lie back to back.
#[derive(Clone)]
pub struct Observed {
    pub summaries: Vec<f32>,
    pub labels: Vec<f32>,
}

pub struct Evidence {
    /// Views that show which images are hard.
    pub varied: Observed,
    /// The summaries of views that no answer can be read from.
    pub unusable: Vec<f32>,
    /// The plain crops of the validation images.
    pub validation: Observed,
    /// The head's errors on those images, had it not trained on them.
    pub held_out: Score,
}

/// Trains the branch of a [`summarised`] head, and gives the head with its answer and its uncertainty as outputs.
pub fn learn(
    head: weights::Model,
    task: &Task,
    evidence: &Evidence,
    seed: u64,
    device: &Device,
) -> Result<weights::Model> {
    let Evidence { varied, unusable, validation, held_out } = evidence;
    let shape = head.network.shape(head.network.outputs[0]);
    let levels = levels(task, validation, held_out, shape);
    let ceilings = ceilings(task, &varied.labels, &levels);

    let (mut inputs, mut targets) = (Vec::new(), Vec::new());
    for (summary, label) in varied.labelled(task, shape) {
        let errors = errors(task, &task.score(answer_in(summary, task), label));
        let share = |place: usize| (errors[place].unwrap_or(f64::NAN) + FLOOR * levels[place]) / ceilings[place];
        inputs.extend_from_slice(summary);
        targets.extend((0..levels.len()).map(|place| logit(share(place))));
    }
    inputs.extend_from_slice(unusable);
    targets.resize(inputs.len() / shape.channels * levels.len(), logit(0.5));
    let mut regression = fit(shape, inputs, targets, seed, device)?;

    let summaries = Vec::from_iter(validation.labelled(task, shape).flat_map(|(summary, _)| summary).copied());
    let logits = Runner::new(&regression, device, Precision::F32)?.run(&summaries)?.remove(0);
    for (place, bias) in tensor(&mut regression, layers::LOGITS, "bias")?.iter_mut().enumerate() {
        *bias += offset(&column(&logits, place, levels.len()), levels[place] / ceilings[place]) as f32;
    }
    layers::joined(head, regression, ceilings.into_iter().map(|ceiling| ceiling as f32).collect())
}

impl Observed {
    /// The summary and the label of each view that has one.
    fn labelled(&self, task: &Task, shape: Shape) -> impl Iterator<Item = (&[f32], &[f32])> {
        let views = self.summaries.chunks(shape.channels).zip(self.labels.chunks(task.label_width()));
        views.filter(|(_, label)| label.iter().any(|number| !number.is_nan()))
    }
}

fn answer_in<'a>(summary: &'a [f32], task: &Task) -> &'a [f32] {
    &summary[summary.len() - task.outputs()..]
}

/// The errors of a score that each have an uncertainty: the mean over a pose's angles, or that of each column.
fn errors(task: &Task, score: &Score) -> Vec<Option<f64>> {
    match task {
        Task::Regression { columns } => score.parts[..columns.len()].to_vec(),
        _ => vec![Some(score.error)],
    }
}

/// The mean uncertainties that the validation images are to have.
fn levels(task: &Task, validation: &Observed, held_out: &Score, shape: Shape) -> Vec<f64> {
    let answers = validation.summaries.chunks(shape.channels).flat_map(|summary| answer_in(summary, task));
    let seen = errors(task, &task.score(&Vec::from_iter(answers.copied()), &validation.labels));
    // New images are never easier than those that were trained on. A column that nothing was validated on is taken to
    // be no better than a constant.
    let level = |((held_out, seen), spread): ((Option<f64>, Option<f64>), f64)| {
        held_out.map_or(spread, |held_out| held_out.max(seen.unwrap_or_default())).max(1e-6 * spread)
    };
    errors(task, held_out).into_iter().zip(seen).zip(spreads(task)).map(level).collect()
}

fn spreads(task: &Task) -> Vec<f64> {
    if let Task::Regression { columns } = task { columns.iter().map(|one| one.spread).collect() } else { vec![1.0] }
}

/// The largest uncertainties. An unusable image is given half of them.
fn ceilings(task: &Task, labels: &[f32], levels: &[f64]) -> Vec<f64> {
    let (constants, most) = match task {
        Task::Pose { .. } => (vec![task.constant_score(labels).error], LARGEST_ANGLE),
        _ => (spreads(task), f64::INFINITY),
    };
    let ceiling = |(constant, level): (f64, &f64)| 2.0 * (TIMES_CONSTANT * constant).max(TIMES_USUAL * level);
    constants.into_iter().zip(levels).map(ceiling).map(|ceiling| ceiling.min(most)).collect()
}

/// A gap stays one.
fn logit(share: f64) -> f32 {
    let share = share.clamp(f64::MIN_POSITIVE, 0.9);
    (share / (1.0 - share)).ln() as f32
}

/// What must be added to `logits` for the mean of their sigmoids to be `share`.
fn offset(logits: &[f64], share: f64) -> f64 {
    let mean_at = |offset: f64| mean(logits.iter().map(|logit| 1.0 / (1.0 + (-logit - offset).exp())));
    let halve = |[low, high]: [f64; 2], _| {
        let middle = low.midpoint(high);
        if mean_at(middle) < Some(share) { [middle, high] } else { [low, middle] }
    };
    (0..24).fold([-30.0, 30.0], halve)[0]
}

/// One place of rows that lie back to back, without its gaps.
fn column(rows: &[f32], place: usize, width: usize) -> Vec<f64> {
    rows.iter().skip(place).step_by(width).filter(|value| !value.is_nan()).map(|&value| value.into()).collect()
}

/// Takes each column's mean out of `rows`, and gives the means.
fn centre(rows: &mut [f32], width: usize) -> Vec<f32> {
    let means = Vec::from_iter((0..width).map(|place| mean(column(rows, place, width)).unwrap_or_default() as f32));
    rows.iter_mut().zip(means.iter().cycle()).for_each(|(value, mean)| *value -= mean);
    means
}

/// Brings each column of centred `rows` to a deviation of about 1, and gives the factors. One that hardly varies here
/// stays small, since it may vary far more on other images.
fn normalise(rows: &mut [f32], width: usize) -> Vec<f32> {
    let variance = |place| mean(column(rows, place, width).into_iter().map(|value| value * value)).unwrap_or_default();
    let variances = Vec::from_iter((0..width).map(variance));
    let least = 0.01 * median(&variances).unwrap_or_default() + 1e-6;
    let factors = Vec::from_iter(variances.into_iter().map(|variance| (variance + least).powf(-0.5) as f32));
    rows.iter_mut().zip(factors.iter().cycle()).for_each(|(value, factor)| *value *= factor);
    factors
}

/// A regression from `inputs` to `targets`, which is right but for a constant in each output.
fn fit(
    shape: Shape,
    mut inputs: Vec<f32>,
    mut targets: Vec<f32>,
    seed: u64,
    device: &Device,
) -> Result<weights::Model> {
    let count = inputs.len() / shape.channels;
    let (width, means) = (targets.len() / count, centre(&mut inputs, shape.channels));
    let factors = normalise(&mut inputs, shape.channels);
    centre(&mut targets, width);

    let task = Task::Regression { columns: vec![Column { name: String::new(), centre: 0.0, spread: 1.0 }; width] };
    let examples = Examples::labelled(Shard::from_f32(shape, &inputs)?, task, targets);
    let settings = Settings {
        seed,
        epochs: STEPS.div_ceil(count.div_ceil(BATCH_SIZE)).min(MAX_EPOCHS),
        batch_size: BATCH_SIZE,
        loss: Loss::Mse,
        learning_rate: 0.01,
        weight_decay: 0.5,
        dropout: 0.2,
        output_scale: 1.0,
        ..Settings::default()
    };
    let network = layers::regression(shape.channels, width);
    let go_on = |_: &_| ControlFlow::Continue(());
    let trained = train::train(device, Start::Fresh(&network), &settings, &examples, None, go_on)?;
    ensure!(!trained.diverged, "the training of the uncertainty diverged\nhint: set `final.uncertainty = false`");

    // The first layer takes over the standardisation.
    let mut model = trained.model;
    let weight = tensor(&mut model, layers::HIDDEN, "weight")?;
    let mut shifts = vec![0.0; weight.len() / shape.channels];
    for ((row, factor), mean) in weight.chunks_mut(shifts.len()).zip(factors).zip(means) {
        row.iter_mut().for_each(|weight| *weight *= factor);
        shifts.iter_mut().zip(row).for_each(|(shift, weight)| *shift += mean * *weight);
    }
    tensor(&mut model, layers::HIDDEN, "bias")?.iter_mut().zip(shifts).for_each(|(bias, shift)| *bias -= shift);
    Ok(model)
}

fn tensor<'a>(model: &'a mut weights::Model, layer: &str, kind: &str) -> Result<&'a mut [f32]> {
    Ok(&mut model.weights.get_mut(&format!("{layer}.{kind}")).context("the uncertainty lacks a layer")?.data)
}
