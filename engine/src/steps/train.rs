//! The job that trains one head. It knows nothing of fitness or of the optimiser, so they can change without it.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};

use anyhow::{Context as _, Result};
use engine_model::file::{Stored, encode_head};
use engine_nn::head::Genome;
use engine_nn::infer::Precision;
use engine_nn::network::{Network, Shape};
use engine_nn::train::{Start, Trunk};
use engine_nn::weights::Model;
use engine_nn::{few_shot, train};
use engine_runtime::facts::Facts;
use engine_runtime::graph::{NodeIndex, Workload};
use engine_runtime::job::{Done, Job, Units, Worker};
use engine_runtime::key::Key;
use engine_runtime::memo::Memo;
use engine_runtime::store::EntryKind;
use engine_task::Task;
use engine_task::statistics::mean;
use serde::{Deserialize, Serialize};

use super::context::{Context, facts};
use super::features::FeatureSet;
use super::labels::LabelledSet;
use super::patches::FreshViews;
use crate::backbone::Frozen;
use crate::results::measured::Leg;
use crate::results::{EpochRow, Tables, TimingRow};

/// Of a core with AVX-512 and bfloat16. The first run corrects the guess.
const GUESSED_FLOPS_PER_SECOND: f64 = 2.2e11;
/// An optimiser's step costs about this many floating-point operations' time for each weight.
const UPDATE_COST: f64 = 60.0;
/// About what a trial's learning curve takes on disk, with the file system's rounding.
const TRIAL_BYTES: u64 = 4096;
/// About the most that a trained head takes.
const HEAD_BYTES: u64 = 10_000_000;

/// The layers of a head.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "nearly every design is a genome")]
pub enum Design {
    Genome(Genome),
    /// The widths of a few-shot run's layers.
    FewShot {
        convolutions: Vec<usize>,
        dense: Vec<usize>,
        /// The key of a training of the same layers, whose weights this one starts from.
        pretrained: Option<Key>,
    },
}

impl Design {
    pub fn network(&self, input: Shape, task: &Task) -> Network {
        match self {
            Self::Genome(genome) => genome.network(input, task.outputs()),
            Self::FewShot { convolutions, dense, .. } => few_shot::network(input, convolutions, dense),
        }
    }
}

impl fmt::Display for Design {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Genome(genome) => genome.fmt(f),
            Self::FewShot { convolutions, dense, .. } => write!(f, "convolutions {convolutions:?}, dense {dense:?}"),
        }
    }
}

/// The layers of a backbone that lie between the cached features and the head, and that train with it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tuning {
    backbone: Frozen,
    /// That of the features, and that of the head.
    layers: [String; 2],
    /// Of the head's input.
    shape: Shape,
    flops: u64,
    params: usize,
}

impl Tuning {
    pub fn new(backbone: &Frozen, layers: [String; 2], context: &Context) -> Result<Self> {
        let trunk = trunk(backbone, &layers, context)?;
        let network = trunk.network();
        let (shape, flops, params) = (network.shape(network.outputs[0]), network.flops(), network.params());
        Ok(Self { backbone: backbone.clone(), layers, shape, flops, params })
    }
}

fn trunk(backbone: &Frozen, layers: &[String; 2], context: &Context) -> Result<Arc<Trunk>> {
    context.trunks.get(Key::of(&(backbone.key(), layers)), || {
        let trunk = Trunk::cut(&backbone.load(layers, &context.store)?);
        Ok(Arc::new(trunk.with_context(|| format!("cannot fine-tune from {} to {}", layers[0], layers[1]))?))
    })
}

/// What a head trains on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TrainingSets {
    pub task: Task,
    pub training: Vec<LabelledSet>,
    /// Empty for a final training, which is the kind whose weights are kept.
    pub validation: Vec<LabelledSet>,
    pub tuning: Option<Tuning>,
    /// Without a backbone. `training` then has the plain crops.
    pub fresh_views: Option<FreshViews>,
    /// As it was asked for. The numerics profile decides what comes of it.
    pub precision: Precision,
}

impl TrainingSets {
    /// The features' keys include the backbone and the numerics profile, and the labels' keys include the task.
    pub(super) fn key(&self) -> Key {
        let keys = [&self.training, &self.validation]
            .map(|sets| Vec::from_iter(sets.iter().map(|set| (set.features.key, set.labels))));
        Key::of(&(
            keys,
            self.tuning.as_ref().map(|tuning| &tuning.layers),
            self.fresh_views.as_ref().map(FreshViews::key),
            self.precision == Precision::F32,
        ))
    }

    /// Those of the first part to train on.
    pub fn features(&self) -> &FeatureSet {
        &self.training[0].features
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeIndex> {
        let patches = self.fresh_views.iter().flat_map(|views| views.nodes.iter().copied());
        self.training.iter().chain(&self.validation).flat_map(LabelledSet::nodes).chain(patches)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TrainingJob {
    pub design: Design,
    pub settings: train::Settings,
    pub sets: TrainingSets,
    /// The training from whose weights this one goes on. `settings.epochs` counts only this one's own.
    pub earlier: Option<Box<TrainingJob>>,
    /// The part of the learning rate's cycle that it covers, in millionths.
    pub part: [u32; 2],
    /// Whether it saves its weights for a training that goes on from it. That changes no result.
    pub pauses: bool,
}

/// How a training went.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Curve {
    /// Those that ended with finite numbers, after those of the earlier trainings on the same data.
    pub epochs: Vec<train::Epoch>,
    pub diverged: bool,
    pub stored: Stored,
}

impl Curve {
    pub fn val_errors(&self) -> Vec<f64> {
        self.epochs.iter().filter_map(|epoch| Some(epoch.validation.as_ref()?.error)).collect()
    }
}

impl Job for TrainingJob {
    const KIND: &'static str = "training";
    type Context = Context;
    type Output = Curve;

    /// Also the key of a final training's weights.
    fn key(&self) -> Key {
        self.facts().key()
    }

    fn units(&self) -> Units {
        let of_final = Units { title: "final epochs", count: self.settings.epochs as u64 };
        if self.is_final() { of_final } else { trials(self.earlier.is_none().into()) }
    }

    fn seconds(&self) -> f64 {
        let (flops, params) = self.head_size();
        let (trunk_flops, trunk_params) =
            self.sets.tuning.as_ref().map_or((0, 0), |tuning| (tuning.flops, tuning.params));
        let forward = (flops + trunk_flops) as f64;
        let update = UPDATE_COST * (params + trunk_params) as f64 / self.settings.batch_size as f64;
        let validated: usize = self.sets.validation.iter().map(|set| set.images).sum();
        let epoch = self.images() as f64 * (3.0 * forward + update) + validated as f64 * forward;
        self.settings.epochs as f64 * epoch / GUESSED_FLOPS_PER_SECOND
    }

    fn cached(&self, context: &Context) -> Result<Option<Curve>> {
        let (store, key) = (&context.store, self.key());
        let is_whole =
            |curve: &Curve| !self.is_final() || curve.diverged || store.read(EntryKind::Models, key).is_some();
        Ok(store.get(EntryKind::Trials, key).filter(is_whole))
    }

    fn run(&self, context: &Context, worker: &Worker) -> Result<()> {
        let (mut epochs, mut resumed, mut settings) = (Vec::new(), None, self.settings.clone());
        if let Some(earlier) = &self.earlier {
            let (curve, weights) = earlier.checkpoint(context, worker)?;
            let Some(weights) = weights else { return context.store.put(EntryKind::Trials, self.key(), &curve) };
            if earlier.is_final() == self.is_final() {
                (settings, epochs) = (settings.resumed(earlier.epochs()), curve.epochs);
            }
            resumed = Some(weights);
        }
        settings.part = self.part.map(|place| f64::from(place) / f64::from(Leg::END));
        let training = context.examples(&self.sets.training, &self.sets.task)?;
        let validation =
            (!self.is_final()).then(|| context.examples(&self.sets.validation, &self.sets.task)).transpose()?;
        let trunk =
            self.sets.tuning.as_ref().map(|tuning| trunk(&tuning.backbone, &tuning.layers, context)).transpose()?;
        let after_epoch = |_: &train::Epoch| {
            (worker.advance)(self.is_final().into());
            ControlFlow::Continue(())
        };
        let projection = self.sets.features().projection.map(|key| context.head(key)).transpose()?;
        let input = projection.as_ref().map_or(self.head_input(), |projection| projection.network.input);
        let (device, head) = (context.device(worker), self.design.network(input, &self.sets.task));
        let start = match (resumed, &self.design, &trunk, &projection) {
            (Some(weights), .., Some(projection)) => Start::TrainedProjected(projection, weights),
            (Some(weights), .., None) => Start::Trained(weights),
            (_, Design::FewShot { pretrained: Some(key), .. }, ..) => Start::Trained(context.head(*key)?),
            (.., Some(trunk), _) => Start::FineTune(trunk, &head),
            (.., None, Some(projection)) => Start::Projected(projection, &head),
            (.., None, None) => Start::Fresh(&head),
        };
        let (FeatureSet { layer, shape, .. }, labels) = (self.sets.features(), (&self.sets.task, settings.seed));
        let maker =
            self.sets.fresh_views.as_ref().map(|views| views.open((layer, *shape), labels, context)).transpose()?;
        let make = maker.as_ref().map(|maker| |wanted: &_| maker.make(wanted));
        let training = train::Training {
            examples: &training,
            fresh_views: make.as_ref().map(|make| make as _),
            precision: self.sets.precision,
        };
        let train = || train::train(device, start, &settings, training, validation.as_ref(), after_epoch);
        let trained = context.compute(train)?;
        if self.pauses && self.can_go_on() && trained.epochs.len() == settings.epochs {
            context.store.write(EntryKind::Models, checkpoint_key(self.key()), &encode_head(&trained.model)?)?;
        }

        let (key, stored) = (self.key(), Stored::of(&trained.model.network));
        if self.is_final() && !trained.diverged {
            context.store.write(EntryKind::Models, key, &encode_head(&trained.model)?)?;
        }
        let done = epochs.len();
        epochs.extend(trained.epochs.into_iter().map(|epoch| train::Epoch { number: done + epoch.number, ..epoch }));
        context.store.put(EntryKind::Trials, key, &Curve { epochs, diverged: trained.diverged, stored })
    }
}

impl TrainingJob {
    /// A whole training from fresh weights.
    pub fn new(design: Design, settings: train::Settings, sets: TrainingSets) -> Self {
        Self { design, settings, sets, earlier: None, part: [0, Leg::END], pauses: false }
    }

    /// The training that goes on from this one's weights for `epochs` more. A fine-tuning starts again for all of them.
    pub(super) fn continued(self, epochs: usize) -> Self {
        let epochs = if self.can_go_on() { epochs } else { self.settings.epochs + epochs };
        let next =
            Self::new(self.design.clone(), train::Settings { epochs, ..self.settings.clone() }, self.sets.clone());
        Self { earlier: self.can_go_on().then(|| Box::new(self)), ..next }
    }

    pub(super) fn can_go_on(&self) -> bool {
        self.sets.tuning.is_none()
    }

    /// Its own, and those of the earlier trainings on the same data.
    pub(super) fn epochs(&self) -> usize {
        let earlier = self.earlier.as_ref().filter(|earlier| earlier.is_final() == self.is_final());
        self.settings.epochs + earlier.map_or(0, |earlier| earlier.epochs())
    }

    /// Its curve, and its last weights unless its numbers stopped being finite. If those are not saved, it trains again.
    fn checkpoint(&self, context: &Context, worker: &Worker) -> Result<(Curve, Option<Model>)> {
        let saved = || {
            let curve: Curve = context.store.get(EntryKind::Trials, self.key())?;
            let weights = context.head(checkpoint_key(self.key())).ok();
            (weights.is_some() || curve.epochs.len() < self.epochs()).then_some((curve, weights))
        };
        // Another search may clear the weights away as soon as they are there.
        for _ in 0..3 {
            if let Some(saved) = saved() {
                return Ok(saved);
            }
            Self { pauses: true, ..self.clone() }.run(context, &Worker { number: worker.number, advance: &|_| () })?;
        }
        saved().context("saved weights keep vanishing from the cache\nhint: run again")
    }

    pub(super) fn facts(&self) -> Facts {
        let own = facts().with("layers", Key::of(&self.design)).with("train", &self.settings);
        let earlier = self.earlier.as_ref().map(|earlier| earlier.key());
        own.with("features", self.sets.key()).with("earlier training", earlier).with("part of the cycle", self.part)
    }

    pub(super) fn images(&self) -> u64 {
        self.sets.training.iter().map(|set| set.images as u64).sum()
    }

    /// Adds the training's epochs and its time, and returns the samples that it trained on.
    pub(super) fn record(&self, done: &Done<Curve>, phase: &str, stage: &str, tables: &mut Tables) -> u64 {
        let genome = self.design.to_string();
        tables.epochs.extend(done.output.epochs.iter().map(|epoch| EpochRow {
            genome: genome.clone(),
            phase: phase.to_owned(),
            train_seed: self.settings.seed,
            epoch: epoch.number,
            train_loss: epoch.train_loss,
            val_error: epoch.validation.as_ref().map(|score| score.error),
            ..EpochRow::default()
        }));
        let samples = done.output.epochs.len() as u64 * self.images();
        tables.timings.push(TimingRow::new(stage, &genome, done.computed, samples));
        samples
    }

    /// Of the maps as the head trains on them.
    fn head_input(&self) -> Shape {
        self.sets.tuning.as_ref().map_or(self.sets.features().shape, |tuning| tuning.shape)
    }

    /// The operations that it executes, and its weights. Each run of a sweep asks about the same few heads.
    fn head_size(&self) -> (u64, usize) {
        type Sizes = Memo<(Design, Shape, usize), (u64, usize)>;
        static SIZES: LazyLock<Sizes> = LazyLock::new(Memo::default);
        let size = || {
            let head = self.design.network(self.head_input(), &self.sets.task).without_dead_taps();
            Ok((head.executed_flops(), head.params()))
        };
        SIZES.get((self.design.clone(), self.head_input(), self.sets.task.outputs()), size).unwrap_or_default()
    }

    fn is_final(&self) -> bool {
        self.sets.validation.is_empty()
    }
}

pub(super) fn trials(count: usize) -> Units {
    Units { title: "trials", count: count as u64 }
}

/// The work of `count` trainings that are like `typical`.
pub(super) fn estimate(detail: String, count: usize, typical: &[TrainingJob]) -> Workload {
    let (units, bytes) = (typical[0].units(), if typical[0].is_final() { HEAD_BYTES } else { TRIAL_BYTES });
    Workload {
        detail,
        units: Units { count: units.count * count as u64, ..units },
        jobs: count,
        seconds: count as f64 * mean(typical.iter().map(Job::seconds)).unwrap_or_default(),
        bytes: count as u64 * bytes,
        status: None,
    }
}

fn checkpoint_key(training: Key) -> Key {
    Key::of(&(training, "checkpoint"))
}

/// Frees the space of a training's saved weights.
pub(super) fn forget_checkpoint(training: Key, context: &Context) {
    let _only_saves_space = context.store.forget(EntryKind::Models, checkpoint_key(training));
}
