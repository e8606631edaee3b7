//! The final training of one of the best candidates, and its tests.

use std::sync::Arc;

use anyhow::{Result, ensure};
use engine_model::file::Stored;
use engine_nn::head::Genome;

use super::{Context, Footings, Head, Output, Product, fresh_seed, record_training, test_rows, timing};
use crate::data::Part;
use crate::jobs::{Activity, FeatureSet, PredictionJob, TrainingJob};
use crate::results::{Tables, TestRow};
use crate::spec;

pub struct Final {
    /// 1 for the winner.
    pub rank: usize,
    pub settings: spec::Final,
    /// With the training and the validation data to train on.
    pub footings: Footings,
}

impl Final {
    /// One for each member of the ensemble. The first is the same in an ensemble of any size.
    pub fn jobs(&self, genome: Genome) -> Vec<TrainingJob> {
        let settings = self.settings.settings(&genome);
        let mut jobs =
            vec![TrainingJob { settings, ..self.footings.job(genome, &self.settings.train) }; self.settings.ensemble];
        for (member, job) in jobs.iter_mut().enumerate().skip(1) {
            job.settings.seed = fresh_seed("ensemble", job.settings.seed, member);
        }
        jobs
    }

    /// Of all members together.
    pub fn epochs(&self) -> u64 {
        (self.settings.ensemble * self.settings.train.epochs) as u64
    }

    pub(super) fn run(&self, context: &Context) -> Result<Output> {
        let Some(genome) = context.candidates()?.1.get(self.rank - 1).map(|candidate| candidate.genome) else {
            context.executor.forget(Activity::Finals, self.epochs());
            return Ok(Output::default());
        };
        let jobs = self.jobs(genome);
        let (mut tables, mut stored) = (Tables::default(), Stored::default());
        for (job, done) in jobs.iter().zip(context.run(&jobs)?) {
            ensure!(
                !done.output.diverged,
                "the final training of {genome} diverged\nhint: lower `final.learning_rate`"
            );
            record_training(&mut tables, "final", "final", job, &done);
            stored.own += done.output.stored.own;
            stored.tuned += done.output.stored.tuned;
        }
        let (members, layer) = (jobs.iter().map(TrainingJob::key).collect(), jobs[0].training[0].layer.clone());
        Ok(Output { tables, product: Product::Head(Head { members, genome, rank: self.rank, layer, stored }) })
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
        let job = PredictionJob { members: head.members.clone(), features: features.clone() };
        let done = context.run(&[job])?.remove(0);

        let (test, predictions) = test_rows(&self.part, &done.output, head.stored, *backbone_weights);
        ensure!(test.mae.is_finite(), "the final model of {} gives angles that are not numbers", head.genome);
        let timings = vec![timing("test", self.part.data.name(), done.computed, test.n as u64)];
        let tests = vec![TestRow { genome: head.genome.to_string(), rank: head.rank, ..test }];
        Ok(Output { tables: Tables { tests, predictions, timings, ..Tables::default() }, product: Product::Head(head) })
    }
}
