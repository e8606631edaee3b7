//! Testing a model on the cached features of a test set.

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use engine_nn::infer::{Precision, Runner};
use engine_runtime::facts::Facts;
use engine_runtime::graph::{Handle, NodeIndex, Step, Workload};
use engine_runtime::job::{Job, Units, Worker};
use engine_runtime::key::Key;
use engine_runtime::store::EntryKind;
use engine_runtime::units;
use serde::{Deserialize, Serialize};

use super::context::{Context, Scope};
use super::features::FeatureSet;
use super::model::ModelParts;
use crate::data::Part;
use crate::results::{PredictionRow, Tables, TestRow, TimingRow, test_rows};

pub(super) const ONE_TEST: Units = Units { title: "tests", count: 1 };

pub struct Test {
    pub model: Handle<Option<ModelParts>>,
    /// 1 for the winner's model.
    pub rank: usize,
    pub part: Arc<Part>,
    /// For each layer that the head may take them from: the features, and the numbers that the backbone stores.
    pub layers: Vec<(FeatureSet, u64)>,
}

impl Step<Context> for Test {
    const KIND: &'static str = "test";
    /// The model's outputs for each image, back to back.
    type Output = Vec<f32>;

    fn inputs(&self) -> Vec<NodeIndex> {
        self.layers.iter().map(|(set, _)| set.node).chain([self.model.node]).collect()
    }

    fn facts(&self) -> Facts {
        Facts::default()
            .with("labels", self.part.labels_key)
            .with("features", Key::of(&Vec::from_iter(self.layers.iter().map(|(set, _)| set.key))))
    }

    fn estimate(&self, _: &Context) -> Workload {
        Workload { units: ONE_TEST, ..units::count(self.part.labelled(), "image").into() }
    }

    fn run(&self, scope: &Scope, tables: &mut Tables) -> Result<Vec<f32>> {
        let Some(ModelParts { identity, head, stored, info, .. }) = scope.input(self.model) else {
            return Ok(Vec::new());
        };
        let (features, backbone_weights) =
            self.layers.iter().find(|(set, _)| set.layer == info.layer).context("a layer has no test features")?;
        let done = scope.run_one(&PredictionJob { head: *head, features: features.clone() })?;

        let (test, predictions) = test_rows(&info.task, &self.part, &done.output, *stored, *backbone_weights)?;
        ensure!(test.error.is_finite(), "the final model of {} gives answers that are not numbers", info.genome);
        tables.timings.push(TimingRow::new(Self::KIND, self.part.data.name(), done.computed, test.n as u64));
        tables.tests.push(TestRow { model: identity.clone(), genome: info.genome.clone(), rank: self.rank, ..test });
        tables.predictions.extend(predictions.into_iter().map(|row| PredictionRow { model: identity.clone(), ..row }));
        Ok(done.output)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct PredictionJob {
    head: Key,
    features: FeatureSet,
}

impl Job for PredictionJob {
    const KIND: &'static str = "prediction";
    type Context = Context;
    /// The outputs for each image, back to back.
    type Output = Vec<f32>;

    fn key(&self) -> Key {
        Key::of(&(Self::KIND, self.head, self.features.key))
    }

    fn units(&self) -> Units {
        ONE_TEST
    }

    fn cached(&self, context: &Context) -> Result<Option<Self::Output>> {
        Ok(context.store.read(EntryKind::Results, self.key()).map(|bytes| bytemuck::pod_collect_to_vec(&bytes)))
    }

    fn run(&self, context: &Context, worker: &Worker) -> Result<()> {
        let runner = Runner::new(&context.head(self.head)?, context.device(worker), Precision::F32)?;
        let outputs = context.compute(|| context.run_head(&runner, &self.features))?;
        context.store.write(EntryKind::Results, self.key(), bytemuck::cast_slice(&outputs))
    }
}
