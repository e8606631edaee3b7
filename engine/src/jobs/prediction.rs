//! Running a trained head over cached features.

use std::slice;

use anyhow::{Context, Result};
use engine_model::file as model;
use engine_nn::infer::{Precision, Runner};
use engine_nn::{train, weights};
use engine_runtime::key::Key;
use engine_runtime::store::Kind;
use half::slice::HalfFloatSliceExt;
use serde::{Deserialize, Serialize};

use super::{Activity, FeatureSet, Job, Outline, Work, Workshop};
use crate::executor::Lane;

const MAPS_PER_BATCH: usize = 64;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PredictionJob {
    /// The keys of the final trainings whose answers are averaged.
    pub members: Vec<Key>,
    pub features: FeatureSet,
}

impl From<PredictionJob> for Job {
    fn from(job: PredictionJob) -> Self {
        Self::Prediction(job)
    }
}

impl Work for PredictionJob {
    /// Yaw, pitch and roll for each image.
    type Output = Vec<[f32; 3]>;

    fn steps(&self) -> (Activity, u64) {
        (Activity::Tests, 1)
    }

    fn cached(&self, workshop: &Workshop) -> Result<Option<Self::Output>> {
        Ok(workshop.store.read(Kind::Results, self.key()).map(|bytes| bytemuck::pod_collect_to_vec(&bytes)))
    }
}

impl PredictionJob {
    /// The features' key covers the code that runs networks.
    fn key(&self) -> Key {
        Key::of(&("predictions", &self.members, self.features.key))
    }

    pub fn outline(&self) -> Outline {
        let (activity, steps) = self.steps();
        Outline { key: self.key(), activity, steps, cost: 0.0 }
    }

    pub(super) fn run(&self, workshop: &Workshop, lane: &Lane) -> Result<()> {
        let runner = Runner::new(&workshop.ensemble(&self.members)?, &lane.device, Precision::F32)?;
        let examples = workshop.examples(slice::from_ref(&self.features))?;
        let batch = MAPS_PER_BATCH * self.features.shape.elements();
        let angles = lane.compute(|| {
            let batches = examples.shards.iter().flat_map(|shard| shard.values().chunks(batch));
            batches.map(|maps| Ok(runner.run(&maps.to_f32_vec())?.remove(0))).collect::<Result<Vec<_>>>()
        })?;
        workshop.store.write(Kind::Results, self.key(), bytemuck::cast_slice(&angles.concat()))
    }
}

impl Workshop {
    /// The weights of a final training.
    pub fn head(&self, key: Key) -> Result<weights::Model> {
        let bytes = self.store.read(Kind::Models, key).context("a model has gone from the cache\nhint: run again")?;
        model::decode_head(&bytes)
    }

    pub fn ensemble(&self, members: &[Key]) -> Result<weights::Model> {
        train::ensemble(members.iter().map(|&key| self.head(key)).collect::<Result<_>>()?)
    }
}
