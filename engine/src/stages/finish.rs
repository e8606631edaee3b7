//! The final training of one of the best candidates, and its tests.

use std::sync::Arc;

use anyhow::{Result, ensure};
use engine_nn::head::Genome;
use engine_nn::train;

use super::{Context, Footings, Head, Output, Product, record_training, test_rows, timing};
use crate::data::Part;
use crate::jobs::{Activity, FeatureSet, PredictionJob, TrainingJob};
use crate::results::{Tables, TestRow};

pub struct Final {
    /// 1 for the winner.
    pub rank: usize,
    pub train: train::Settings,
    /// With the training and the validation data to train on.
    pub footings: Footings,
}

impl Final {
    pub fn job(&self, genome: Genome) -> TrainingJob {
        self.footings.job(genome, &self.train)
    }

    pub(super) fn run(&self, context: &Context) -> Result<Output> {
        let Some(genome) = context.candidates()?.1.get(self.rank - 1).map(|candidate| candidate.genome) else {
            context.executor.forget(Activity::Finals, self.train.epochs as u64);
            return Ok(Output::default());
        };
        let jobs = [self.job(genome)];
        let done = context.run(&jobs)?.remove(0);
        ensure!(!done.output.diverged, "the final training of {genome} diverged\nhint: lower `final.learning_rate`");
        let mut tables = Tables::default();
        record_training(&mut tables, "final", "final", &jobs[0], &done);
        let layer = jobs[0].training[0].layer.clone();
        let head = Head { key: jobs[0].key(), genome, rank: self.rank, layer, stored: done.output.stored };
        Ok(Output { tables, product: Product::Head(head) })
    }
}

pub struct Test {
    pub part: Arc<Part>,
    /// For each layer that the head may take them from: the features, and the numbers that the backbone stores.
    pub layers: Vec<(FeatureSet, u64)>,
}

impl Test {
    pub(super) fn run(&self, context: &Context) -> Result<Output> {
        let head = context.inputs.iter().find_map(|input| match &input.product {
            Product::Head(head) => Some(head.clone()),
            _ => None,
        });
        // There were fewer candidates than `final.top`.
        let Some(head) = head else { return Ok(Output::default()) };
        let (features, backbone_weights) =
            self.layers.iter().find(|(set, _)| set.layer == head.layer).expect("the plan has each candidate's layer");
        let done = context.run(&[PredictionJob { head: head.key, features: features.clone() }])?.remove(0);

        let (test, predictions) = test_rows(&self.part, &done.output, head.stored, *backbone_weights);
        ensure!(test.mae.is_finite(), "the final model of {} gives angles that are not numbers", head.genome);
        let timings = vec![timing("test", self.part.data.name(), done.computed, test.n as u64)];
        let tests = vec![TestRow { genome: head.genome.to_string(), rank: head.rank, ..test }];
        Ok(Output { tables: Tables { tests, predictions, timings, ..Tables::default() }, product: Product::Head(head) })
    }
}
