//! Training one head. A training knows nothing of fitness or of the optimiser, so they can change without it.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::{Context, Result};
use engine_model::file as model;
use engine_model::file::Stored;
use engine_nn::head::Genome;
use engine_nn::network::{Network, Shape};
use engine_nn::train::Trunk;
use engine_nn::{few_shot, train};
use engine_runtime::key::Key;
use engine_runtime::store::Kind;
use serde::{Deserialize, Serialize};

use super::{Activity, FeatureSet, Job, Outline, Work, Workshop};
use crate::backbone::Frozen;
use crate::code;
use crate::executor::Lane;

/// An optimiser's step costs about this many floating-point operations' time for each weight.
const UPDATE_COST: f64 = 60.0;

/// The layers of a head.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Design {
    Genome(Genome),
    /// On layers of the backbone that train with it.
    Tuned(Genome, Box<Tuning>),
    /// The widths of a few-shot run's layers.
    FewShot {
        convolutions: Vec<usize>,
        dense: Vec<usize>,
        /// The key of a training of the same layers, whose weights this one starts from.
        pretrained: Option<Key>,
    },
}

/// The layers of a backbone that lie between cached features and the head.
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
    pub fn new(backbone: &Frozen, layers: [String; 2], workshop: &Workshop) -> Result<Self> {
        let trunk = workshop.trunk(backbone, &layers)?;
        let network = trunk.network();
        let (shape, flops, params) = (network.shape(network.outputs[0]), network.flops(), network.params());
        Ok(Self { backbone: backbone.clone(), layers, shape, flops, params })
    }
}

impl Workshop {
    fn trunk(&self, backbone: &Frozen, layers: &[String; 2]) -> Result<Arc<Trunk>> {
        self.trunks.get(Key::of(&(backbone.key(), layers)), || {
            let trunk = Trunk::cut(&backbone.load(layers, &self.store)?, backbone.precision);
            Ok(Arc::new(trunk.with_context(|| format!("cannot fine-tune from {} to {}", layers[0], layers[1]))?))
        })
    }
}

impl Design {
    fn tuning(&self) -> Option<&Tuning> {
        if let Self::Tuned(_, tuning) = self { Some(tuning) } else { None }
    }

    fn key(&self) -> Key {
        match self {
            // The path of the weights has no place in a key.
            Self::Tuned(genome, tuning) => Key::of(&(genome, tuning.backbone.key(), &tuning.layers)),
            _ => Key::of(self),
        }
    }

    pub fn network(&self, features: Shape) -> Network {
        match self {
            Self::Genome(genome) => genome.network(features),
            Self::Tuned(genome, tuning) => genome.network(tuning.shape),
            Self::FewShot { convolutions, dense, .. } => few_shot::network(features, convolutions, dense),
        }
    }
}

impl fmt::Display for Design {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Genome(genome) | Self::Tuned(genome, _) => genome.fmt(f),
            Self::FewShot { convolutions, dense, .. } => write!(f, "convolutions {convolutions:?}, dense {dense:?}"),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TrainingJob {
    pub design: Design,
    pub settings: train::Settings,
    pub training: Vec<FeatureSet>,
    /// Empty for a final training, which is the kind whose weights are kept.
    pub validation: Vec<FeatureSet>,
    /// For each of the first epochs, the validation error above which to stop.
    pub cutoffs: Vec<f64>,
}

/// How a training went.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Curve {
    /// Those that ended with finite numbers.
    pub epochs: Vec<Epoch>,
    pub diverged: bool,
    /// Whether a cutoff stopped it.
    pub pruned: bool,
    pub stored: Stored,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Epoch {
    pub train_loss: f64,
    pub val_mae: Option<f64>,
    /// Of yaw, pitch and roll.
    pub val_angles: [Option<f64>; 3],
}

impl Curve {
    pub fn val_maes(&self) -> Vec<f64> {
        self.epochs.iter().filter_map(|epoch| epoch.val_mae).collect()
    }
}

impl From<TrainingJob> for Job {
    fn from(job: TrainingJob) -> Self {
        Self::Training(job)
    }
}

impl Work for TrainingJob {
    type Output = Curve;

    fn steps(&self) -> (Activity, u64) {
        if self.is_final() { (Activity::Finals, self.settings.epochs as u64) } else { (Activity::Trials, 1) }
    }

    /// The answer is cut to what this job would have trained, however much more the store has.
    fn cached(&self, workshop: &Workshop) -> Result<Option<Curve>> {
        let (store, key) = (&workshop.store, self.key());
        let unfinished = || store.get(Kind::Trials, pruned_key(key)).filter(|_| !self.cutoffs.is_empty());
        let Some(mut curve): Option<Curve> = store.get(Kind::Trials, key).or_else(unfinished) else { return Ok(None) };
        if let Some(last) = (0..curve.epochs.len()).find(|&index| self.is_cut(index, curve.epochs[index].val_mae)) {
            curve.epochs.truncate(last + 1);
            return Ok(Some(Curve { diverged: false, pruned: true, ..curve }));
        }
        let lacks_weights = self.is_final() && !curve.diverged && store.read(Kind::Models, key).is_none();
        Ok((!curve.pruned && !lacks_weights).then_some(curve))
    }
}

/// Where a curve that was stopped early is kept, so that it never replaces a whole one.
fn pruned_key(key: Key) -> Key {
    Key::of(&(key, "pruned"))
}

impl TrainingJob {
    /// Also the key of a final training's weights. The features' keys bring in the numerics profile.
    pub fn key(&self) -> Key {
        let keys = |sets: &[FeatureSet]| sets.iter().map(|set| set.key).collect::<Vec<_>>();
        Key::of(&(code::TRAINING, self.design.key(), &self.settings, keys(&self.training), keys(&self.validation)))
    }

    pub fn images(&self) -> u64 {
        self.training.iter().map(|set| set.images as u64).sum()
    }

    pub fn outline(&self) -> Outline {
        let head = self.design.network(self.training[0].shape).without_dead_taps();
        let (trunk_flops, trunk_params) = self.design.tuning().map_or((0, 0), |tuning| (tuning.flops, tuning.params));
        let forward = (head.executed_flops() + trunk_flops) as f64;
        let step =
            3.0 * forward + UPDATE_COST * (head.params() + trunk_params) as f64 / self.settings.batch_size as f64;
        let validated: usize = self.validation.iter().map(|set| set.images).sum();
        let cost = self.settings.epochs as f64 * (self.images() as f64 * step + validated as f64 * forward);
        let (activity, steps) = self.steps();
        Outline { key: self.key(), activity, steps, cost }
    }

    fn is_final(&self) -> bool {
        self.validation.is_empty()
    }

    fn is_cut(&self, epoch_index: usize, val_mae: Option<f64>) -> bool {
        val_mae.zip(self.cutoffs.get(epoch_index)).is_some_and(|(error, cutoff)| error > *cutoff)
    }

    pub(super) fn run(&self, workshop: &Workshop, lane: &Lane, advance: &(dyn Fn(u64) + Sync)) -> Result<()> {
        let training = workshop.examples(&self.training)?;
        let validation = (!self.is_final()).then(|| workshop.examples(&self.validation)).transpose()?;
        let head = self.design.network(self.training[0].shape);
        let mut pruned = false;
        let after_epoch = |epoch: &train::Epoch| {
            advance(self.is_final().into());
            pruned = self.is_cut(epoch.number - 1, epoch.validation.map(|errors| errors.mae));
            if pruned { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let (device, settings, validation) = (&lane.device, &self.settings, validation.as_ref());
        let trunk = self.design.tuning().map(|tuning| workshop.trunk(&tuning.backbone, &tuning.layers)).transpose()?;
        let trained = lane.compute(|| match (&self.design, &trunk) {
            (Design::FewShot { pretrained: Some(key), .. }, _) => {
                train::resume(device, workshop.head(*key)?, settings, &training, validation, after_epoch)
            }
            (_, Some(trunk)) => train::fine_tune(device, trunk, &head, settings, &training, validation, after_epoch),
            (_, None) => train::train(device, &head, settings, &training, validation, after_epoch),
        })?;

        let epochs = trained.epochs.iter().map(|epoch| Epoch {
            train_loss: epoch.train_loss,
            val_mae: epoch.validation.map(|errors| errors.mae),
            val_angles: epoch.validation.map_or([None; 3], |errors| errors.angles),
        });
        let stored = Stored::of(&trained.model.network);
        let curve = Curve { epochs: epochs.collect(), diverged: trained.diverged, pruned, stored };
        let key = self.key();
        if self.is_final() && !curve.diverged {
            workshop.store.write(Kind::Models, key, &model::encode_head(&trained.model)?)?;
        }
        workshop.store.put(Kind::Trials, if pruned { pruned_key(key) } else { key }, &curve)
    }
}
