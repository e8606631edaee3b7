//! Testing a model on the cached features of a test set.

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use engine_model::file::{Outputs, Size};
use engine_nn::infer::{Precision, Runner};
use engine_nn::network::Network;
use engine_runtime::facts::Facts;
use engine_runtime::graph::{Handle, NodeIndex, Step, Workload};
use engine_runtime::job::{Job, Units, Worker};
use engine_runtime::key::Key;
use engine_runtime::store::EntryKind;
use engine_runtime::units;
use engine_task::UNCERTAINTY;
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
    /// For each layer that the head may take them from: the features, and the backbone up to there.
    pub layers: Vec<(FeatureSet, Network)>,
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
        let Some(ModelParts { identity, head, network, info, .. }) = scope.input(self.model) else {
            return Ok(Vec::new());
        };
        let (features, backbone) = self
            .layers
            .iter()
            .find(|(set, _)| set.is_at(&info.layer, info.input.size))
            .context("a layer has no test features")?;
        let done = scope.run_one(&PredictionJob { head: *head, features: features.clone() })?;

        let (test, predictions) = test_rows(&info.task, &self.part, &done.output, Size::of(backbone, network))?;
        ensure!(test.error.is_finite(), "the final model of {} gives answers that are not numbers", info.genome);
        tables.timings.push(TimingRow::new(Self::KIND, self.part.data.name(), done.computed, test.n as u64));
        tables.tests.push(TestRow { model: identity.clone(), genome: info.genome.clone(), rank: self.rank, ..test });
        tables.predictions.extend(predictions.into_iter().map(|row| PredictionRow { model: identity.clone(), ..row }));
        Ok(done.output.answers)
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
    type Output = Outputs;

    fn key(&self) -> Key {
        Key::of(&(Self::KIND, self.head, self.features.key))
    }

    fn units(&self) -> Units {
        ONE_TEST
    }

    fn cached(&self, context: &Context) -> Result<Option<Self::Output>> {
        let read = |key| context.store.read(EntryKind::Results, key).map(|bytes| bytemuck::pod_collect_to_vec(&bytes));
        let [answers, uncertainties] = self.entries().map(read);
        Ok(answers.zip(uncertainties).map(|(answers, uncertainties)| Outputs { answers, uncertainties }))
    }

    fn run(&self, context: &Context, worker: &Worker) -> Result<()> {
        let runner = Runner::new(&context.head(self.head)?, context.device(worker), Precision::F32)?;
        let outputs = context.compute(|| context.run_head(&runner, &self.features))?;
        let mut entries = self.entries().into_iter().zip([outputs.answers, outputs.uncertainties]);
        entries
            .try_for_each(|(key, values)| context.store.write(EntryKind::Results, key, bytemuck::cast_slice(&values)))
    }
}

impl PredictionJob {
    /// Where the answers and the uncertainties are stored.
    fn entries(&self) -> [Key; 2] {
        [self.key(), Key::of(&(self.key(), UNCERTAINTY))]
    }
}
