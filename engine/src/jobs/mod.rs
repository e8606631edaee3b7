//! The heavy work, in serialisable jobs. A job reads the store and writes the store, so it runs the same on a thread
//! of this process and on a node of a cluster.

mod features;
mod prediction;
mod training;

use std::sync::Arc;

use anyhow::Result;
use engine_faces::Source;
use engine_nn::Device;
use engine_nn::infer::{Precision, Runner};
use engine_nn::train::Trunk;
use engine_runtime::key::Key;
use engine_runtime::memo::Memo;
use engine_runtime::store::Store;
pub use features::{Extraction, FeatureSet, ShardJob};
pub use prediction::PredictionJob;
use serde::{Deserialize, Serialize};
pub use training::{Curve, Design, Epoch, TrainingJob, Tuning};

use crate::executor::Lane;
use crate::few_shot::AdaptationJob;

/// All that decides a device's rounding. Equal profiles give equal results, bit for bit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub numerics: String,
    /// Those that the device has, beside f32.
    precisions: Vec<Precision>,
}

impl Profile {
    pub fn of(device: &Device) -> Self {
        let precisions = [Precision::Bf16, Precision::Int8].into_iter().filter(|asked| asked.on(device) == *asked);
        Self { numerics: device.numerics(), precisions: precisions.collect() }
    }

    /// The precision that is in effect when `asked` is asked for.
    pub fn precision(&self, asked: Precision) -> Precision {
        if self.precisions.contains(&asked) { asked } else { Precision::F32 }
    }
}

/// What a job is counted as, in progress bars and in measured rates.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Features,
    Trials,
    Finals,
    Tests,
}

/// A job of one type, with the result that it leaves in the store.
pub trait Work: Clone + Into<Job> + Sync {
    type Output: Send;

    /// What the job counts as, and how many units it adds to that activity's progress.
    fn steps(&self) -> (Activity, u64);

    /// The result, if the store has it.
    fn cached(&self, workshop: &Workshop) -> Result<Option<Self::Output>>;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "a job is made once, and is far more work than moving it")]
pub enum Job {
    Shard(ShardJob),
    Training(TrainingJob),
    Prediction(PredictionJob),
    Adaptation(AdaptationJob),
}

/// What an executor needs to know of a job.
#[derive(Debug, Clone, Copy)]
pub struct Outline {
    /// Jobs with one key must not run at once, since the second is likely to find its work done.
    pub key: Key,
    pub activity: Activity,
    pub steps: u64,
    /// Roughly its floating-point operations.
    pub cost: f64,
}

impl Job {
    pub fn outline(&self) -> Outline {
        match self {
            Self::Shard(job) => job.outline(),
            Self::Training(job) => job.outline(),
            Self::Prediction(job) => job.outline(),
            Self::Adaptation(job) => job.outline(),
        }
    }

    pub fn is_cached(&self, workshop: &Workshop) -> Result<bool> {
        Ok(match self {
            Self::Shard(job) => job.cached(workshop)?.is_some(),
            Self::Training(job) => job.cached(workshop)?.is_some(),
            Self::Prediction(job) => job.cached(workshop)?.is_some(),
            Self::Adaptation(job) => job.cached(workshop)?.is_some(),
        })
    }

    /// `advance` is told of the steps as they are done.
    pub fn run(&self, workshop: &Workshop, lane: &Lane, advance: &(dyn Fn(u64) + Sync)) -> Result<()> {
        match self {
            Self::Shard(job) => job.run(workshop, lane, advance),
            Self::Training(job) => job.run(workshop, lane, advance),
            Self::Prediction(job) => job.run(workshop, lane),
            Self::Adaptation(job) => job.run(workshop, lane),
        }
    }
}

/// The store, and what the jobs of one process share so that it is opened only once.
pub struct Workshop {
    pub store: Store,
    pub sources: Memo<Key, Arc<Source>>,
    /// By backbone, layers and device.
    runners: Memo<Key, Arc<Runner>>,
    trunks: Memo<Key, Arc<Trunk>>,
    shards: features::OpenShards,
}

impl Workshop {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            sources: Memo::default(),
            runners: Memo::default(),
            trunks: Memo::default(),
            shards: Default::default(),
        }
    }
}
