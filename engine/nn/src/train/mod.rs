//! Trains a head on cached features. One loop drives every back end.

pub(crate) mod adam;
mod batches;
mod candle;
pub(crate) mod cpu;
mod cuda;
mod dropout;
mod ensemble;
mod init;
mod layout;
mod lowering;
mod program;
mod settings;
mod trainee;

use std::ops::ControlFlow;
use std::sync::mpsc;
use std::thread;

use anyhow::{Result, ensure};

pub use dropout::Dropout;
pub use engine_task::Loss;
use engine_task::Score;
use engine_task::statistics::mean;
pub use ensemble::ensemble;
pub use init::initial_model;
use serde::{Deserialize, Serialize};
pub use settings::{MAX_EPOCHS, Schedule, Settings};
pub use trainee::Trunk;

use self::adam::{BETA1, Update};
use self::batches::{Batches, Step};
use self::trainee::Trainee;
use crate::features::{Example, Examples};
use crate::infer::Precision;
use crate::network::{Network, Node, Op, Shape, Value};
use crate::weights::{Model, Weights};
use crate::{Device, projection};

/// The share of a batch's statistics that goes into batch norm's running ones.
const NORM_MOMENTUM: f32 = 0.1;
/// Without validation data, this many of the training images show whether a training has diverged.
const IMAGES_TO_CHECK: usize = 128;
/// A training whose error is this many times a constant answer's has diverged.
const DIVERGED: f64 = 3.0;
/// Fresh weights alone can be ten times as far off, so a training of only a few steps gets this limit.
const DIVERGED_AT_ONCE: f64 = 12.0;
const FEW_STEPS: usize = 20;
/// Enough fresh views to keep every core busy, and few enough to stay in the processor's cache until they are used.
const VIEWS_AT_ONCE: usize = 512;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Epoch {
    /// Counted from one.
    pub number: usize,
    pub train_loss: f64,
    pub validation: Option<Score>,
}

pub struct Trained {
    /// The head after its last epoch, without dead taps.
    pub model: Model,
    /// The epochs that ended with finite numbers.
    pub epochs: Vec<Epoch>,
    /// A loss was not finite, or the model ended far worse than a constant answer. It is of no use.
    pub diverged: bool,
}

/// A head and its optimiser on one back end.
trait Learner {
    /// Takes the steps in order and gives each one's loss.
    fn learn(&mut self, examples: &Examples, steps: &[Step]) -> Result<Vec<f32>>;
    /// The outputs for each row, back to back, with batch norm's running statistics.
    fn predict(&mut self, examples: &Examples) -> Result<Vec<f32>>;
    fn weights(&self) -> Result<Weights>;
    /// Adam's running mean of each trainable tensor's gradient.
    fn first_moments(&self) -> Result<Weights>;
}

/// The weights that a training starts from.
pub enum Start<'a> {
    /// Fresh ones for this head.
    Fresh(&'a Network),
    /// A trunk's own, and fresh ones for the head on it. The examples are the features below the trunk, and the trained
    /// model is the trunk followed by the head.
    FineTune(&'a Trunk, &'a Network),
    /// Fresh ones for this head on whole maps, where the examples have gone through the [`projection`]. It trains as
    /// nearly as it can as it would on whole maps, and the trained model takes those.
    Projected(&'a Model, &'a Network),
    /// Those of a head that has been trained. Adam and the schedule start afresh.
    Trained(Model),
    /// Likewise, for a head that a [`Self::Projected`] training has given.
    TrainedProjected(&'a Model, Model),
}

/// Makes one view of each of some training examples, in order. Each comes with a number that no other view of the
/// training has.
pub type MakeViews<'a> = &'a (dyn Fn(&[(Example, u64)]) -> Result<Examples> + Sync);

/// What a training learns from.
#[derive(Clone, Copy)]
pub struct Training<'a> {
    pub examples: &'a Examples,
    /// With it, the examples only say which images there are, and each step sees new views of them.
    pub fresh_views: Option<MakeViews<'a>>,
    /// Unless it is f32, maps and products are in bfloat16 on a processor that has it. Weights and sums stay in f32.
    pub precision: Precision,
}

impl<'a> From<&'a Examples> for Training<'a> {
    fn from(examples: &'a Examples) -> Self {
        Self { examples, fresh_views: None, precision: Precision::F32 }
    }
}

impl Training<'_> {
    /// Takes the steps of `epoch`, counted from zero, and gives each one's loss.
    fn learn(
        &self,
        device: &Device,
        learner: &mut dyn Learner,
        mut steps: Vec<Step>,
        epoch: usize,
    ) -> Result<Vec<f32>> {
        let Some(make_views) = self.fresh_views else { return learner.learn(self.examples, &steps) };
        let (mut numbers, mut losses) = ((epoch * self.examples.images()) as u64.., Vec::new());
        let at_once = VIEWS_AT_ONCE.div_ceil(steps[0].batch.len());
        let mut made = steps.chunks_mut(at_once).map(|steps| {
            let views =
                make_views(&Vec::from_iter(steps.iter().flat_map(|step| step.batch.clone()).zip(&mut numbers)))?;
            views.check(self.examples.shards[0].shape())?;
            steps.iter_mut().flat_map(|step| &mut step.batch).zip(&views.rows).for_each(|(row, view)| *row = *view);
            Ok((views, &*steps))
        });
        let learn = |made: Result<(Examples, &[Step])>| {
            let (views, steps) = made?;
            learner.learn(&views, steps).map(|own| losses.extend(own))
        };
        match device {
            // The cores make the next views while the GPU learns from these.
            Device::Cuda(_) => thread::scope(|scope| {
                let (sender, ready) = mpsc::sync_channel(0);
                scope.spawn(move || made.try_for_each(|views| sender.send(views).ok()));
                ready.into_iter().try_for_each(learn)
            }),
            Device::Cpu(_) | Device::Candle => made.try_for_each(learn),
        }?;
        Ok(losses)
    }
}

/// Trains a head. `after_epoch` may stop it before the schedule ends.
///
/// The result depends on the device's numerics profile, but not on the number of threads.
pub fn train<'a>(
    device: &Device,
    start: Start,
    settings: &Settings,
    source: impl Into<Training<'a>>,
    validation: Option<&Examples>,
    mut after_epoch: impl FnMut(&Epoch) -> ControlFlow<()>,
) -> Result<Trained> {
    let source = source.into();
    let training = source.examples;
    let projected_by =
        if let Start::Projected(fitted, _) | Start::TrainedProjected(fitted, _) = start { Some(fitted) } else { None };
    let dropout =
        projected_by.map_or(settings.dropout, |fitted| projection::equivalent_dropout(settings.dropout, fitted));
    let (trunk, head) = match start {
        Start::Projected(fitted, head) => {
            (None, projection::fold(&projection::inverse(fitted)?, fresh(head, settings), device)?)
        }
        Start::TrainedProjected(fitted, head) => (None, projection::fold(&projection::inverse(fitted)?, head, device)?),
        Start::Fresh(head) => (None, fresh(head, settings)),
        Start::FineTune(trunk, head) => (Some(trunk), fresh(head, settings)),
        Start::Trained(head) => (None, head),
    };
    let trainee =
        Trainee::new(trunk, head, &Settings { dropout, ..settings.clone() }, &training.task, source.precision)?;
    settings.check()?;
    [training].into_iter().chain(validation).try_for_each(|examples| examples.check(trainee.model.network.input))?;
    ensure!(training.images() >= 2, "training needs at least 2 images, but has {}", training.images());
    let batches = Batches::new(training, settings);
    let mut learner = learner(device, &trainee, batches.capacity())?;
    let mut model = trainee.model;
    // The learner has its own copy, and a large head's weights are tens of megabytes.
    model.weights.clear();

    let limit = if settings.epochs * batches.steps_per_epoch() < FEW_STEPS { DIVERGED_AT_ONCE } else { DIVERGED };
    let score = |learner: &mut dyn Learner, examples: &Examples| {
        let labels = examples.labels_of(&examples.rows);
        let score = examples.task.score(&learner.predict(examples)?, &labels);
        anyhow::Ok((score.error.is_nan() || examples.task.times_constant(score.error, &labels) > limit, score))
    };
    let (mut epochs, mut diverged) = (Vec::new(), false);
    for number in 1..=settings.epochs {
        let losses = source.learn(device, &mut *learner, batches.epoch(number - 1), number - 1)?;
        let train_loss = mean(losses.into_iter().map(f64::from)).unwrap_or(f64::NAN);
        let (is_far_off, validation) = validation.map(|examples| score(&mut *learner, examples)).transpose()?.unzip();
        // An early epoch may be far off and the training still recover, so the last one decides.
        diverged = is_far_off == Some(true);
        if !train_loss.is_finite() || validation.as_ref().is_some_and(|score| !score.error.is_finite()) {
            diverged = true;
            break;
        }
        epochs.push(Epoch { number, train_loss, validation });
        if after_epoch(&epochs[number - 1]).is_break() {
            break;
        }
    }
    if validation.is_none() && !diverged {
        let rows = training.rows.iter().step_by(training.views * training.images().div_ceil(IMAGES_TO_CHECK));
        diverged = score(&mut *learner, &Examples { rows: rows.copied().collect(), views: 1, ..training.clone() })?.0;
    }
    model.weights = learner.weights()?;
    if let Some(fitted) = projected_by {
        model = projection::fold(fitted, model, device)?;
    }
    diverged |= model.weights.values().any(|tensor| tensor.data.iter().any(|value| !value.is_finite()));
    Ok(Trained { model, epochs, diverged })
}

/// The loss of `model` on all of `batch` at once, and its gradients, exactly as training on `device` computes them.
pub fn gradients(device: &Device, model: &Model, settings: &Settings, batch: &Examples) -> Result<(f32, Weights)> {
    gradients_of(device, &Trainee::new(None, model.clone(), settings, &batch.task, Precision::F32)?, batch)
}

/// [`gradients`], in the arithmetic of a training that may use bfloat16.
pub fn bf16_gradients(device: &Device, model: &Model, settings: &Settings, batch: &Examples) -> Result<(f32, Weights)> {
    gradients_of(device, &Trainee::new(None, model.clone(), settings, &batch.task, Precision::Bf16)?, batch)
}

fn gradients_of(device: &Device, trainee: &Trainee, batch: &Examples) -> Result<(f32, Weights)> {
    batch.check(trainee.model.network.input)?;
    let mut learner = learner(device, trainee, batch.rows.len())?;
    // Kernels hand gradients straight to Adam without storing them, so they are read back from its first moments.
    let update = Update { l2: 0.0, keep: 1.0, rate: 0.0, epsilon: 1.0 };
    let losses = learner.learn(batch, &[Step { batch: batch.rows.clone(), learning_rate: 0.0, update, seed: 0 }])?;
    let mut gradients = learner.first_moments()?;
    gradients.values_mut().flat_map(|tensor| &mut tensor.data).for_each(|moment| *moment /= 1.0 - BETA1);
    Ok((losses[0], gradients))
}

fn learner(device: &Device, trainee: &Trainee, capacity: usize) -> Result<Box<dyn Learner>> {
    let network = &trainee.model.network;
    let last = Value(network.nodes.len());
    ensure!(
        network.outputs == [last] && network.shape(last) == Shape::new(1, 1, trainee.criterion.outputs),
        "a head must end in its task's outputs"
    );
    match device {
        Device::Cpu(isa) => cpu::learner(*isa, trainee, capacity),
        Device::Cuda(gpu) if gpu.kernels().training => cuda::learner(gpu, trainee, capacity),
        Device::Candle | Device::Cuda(_) => Ok(Box::new(candle::CandleLearner::new(trainee, device)?)),
    }
}

fn fresh(head: &Network, settings: &Settings) -> Model {
    let (mut network, scale) = (head.clone(), settings.output_scale as f32);
    if scale != 1.0 {
        let (inputs, shape) = (head.outputs.clone(), head.shape(head.outputs[0]));
        network.nodes.push(Node { name: "output.scale".to_owned(), op: Op::Scale(scale), inputs, shape });
        network.outputs = vec![Value(network.nodes.len())];
    }
    initial_model(&network, settings.seed)
}
