//! The final training of one of the best candidates, on the training and the validation data together.

use std::sync::Arc;

use anyhow::{Result, ensure};
use engine_nn::head::Genome;
use engine_runtime::facts::Facts;
use engine_runtime::graph::{Handle, NodeIndex, Step, Workload};
use engine_runtime::job::Job;
use engine_runtime::units::count;

use super::context::{Context, Scope};
use super::model::TrainedHead;
use super::search::{Search, TrainedCandidate};
use super::train::{self, TrainingJob};
use super::trainer::{Trainer, reseeded};
use super::uncertainty::held_out_score;
use crate::results::Tables;
use crate::spec;

pub struct FinalTraining {
    pub search: Arc<Search>,
    pub ranking: Handle<Vec<TrainedCandidate>>,
    /// 1 for the winner.
    pub rank: usize,
    pub settings: spec::FinalSpec,
    pub trainer: Trainer,
}

impl FinalTraining {
    /// The first member is the same in an ensemble of any size.
    fn job(&self, genome: Genome, member: usize) -> TrainingJob {
        let job = self.trainer.job(genome, self.settings.settings(&genome));
        if member == 0 { job } else { reseeded(job, "ensemble", member) }
    }
}

impl Step<Context> for FinalTraining {
    const KIND: &'static str = "final";
    /// `None` if there are fewer candidates than its rank.
    type Output = Option<TrainedHead>;

    fn inputs(&self) -> Vec<NodeIndex> {
        [self.trainer.nodes(), vec![self.ranking.node]].concat()
    }

    fn facts(&self) -> Facts {
        self.trainer.facts().with("final", spec::FinalSpec { top: 1, ..self.settings.clone() }).with("rank", self.rank)
    }

    fn estimate(&self, _: &Context) -> Workload {
        let (members, epochs) = (self.settings.ensemble, count(self.settings.train.epochs, "epoch"));
        let detail = if members > 1 { format!("{members} heads x {epochs}") } else { epochs };
        let typical: Vec<_> = self.search.typical_genomes().into_iter().map(|genome| self.job(genome, 0)).collect();
        train::estimate(detail, members, &typical)
    }

    fn run(&self, scope: &Scope, tables: &mut Tables) -> Result<Option<TrainedHead>> {
        let Some(&TrainedCandidate { genome, ref training, .. }) = scope.input(self.ranking).get(self.rank - 1) else {
            scope.skip(self.estimate(scope.context()).units);
            return Ok(None);
        };
        let jobs: Vec<_> = (0..self.settings.ensemble).map(|member| self.job(genome, member)).collect();
        let results = scope.run(&jobs)?;
        let trial = (training, &self.search.trial(genome).settings);
        let held_out = Some(held_out_score(trial, (&results[0].output, &jobs[0])));
        for (job, done) in jobs.iter().zip(results) {
            ensure!(
                !done.output.diverged,
                "the final training of {genome} diverged\nhint: lower `final.learning_rate`"
            );
            job.record(&done, Self::KIND, Self::KIND, tables);
        }
        let (members, features) = (jobs.iter().map(Job::key).collect(), jobs[0].sets.features());
        let (layer, size) = (features.layer.clone(), features.size);
        Ok(Some(TrainedHead { members, design: genome.to_string(), layer, size, calibration: None, held_out }))
    }
}
