//! A search's candidates: their trainings, their sizes and their fitness.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use engine_nn::head::Genome;
use engine_nn::train::Settings;
use engine_runtime::facts::Facts;
use engine_runtime::graph::Workload;
use engine_runtime::key::Key;
use engine_runtime::store::Store;
use engine_search::{Candidate, Start};
use engine_task::Task;

use super::context::Scope;
use super::latency::Latency;
use super::pace::Pace;
use super::train::{self, Curve, TrainingJob};
use super::trainer::Trainer;
use crate::fitness::{Architecture, Fitness, FitnessScore, ModelSize, Rejection, Training};
use crate::results::SummaryRow;
use crate::spec::Spec;

pub struct Search {
    /// That of the first run that has it.
    pub name: String,
    pub spec: Spec,
    pub task: Task,
    pub fitness: Arc<Fitness>,
    pub trainer: Trainer,
    /// Only where a constraint or a script needs it.
    pub latency: Option<Latency>,
    pub pace: Arc<Pace>,
}

#[derive(Debug, Clone)]
pub struct TrainedCandidate {
    pub genome: Genome,
    pub fitness: f64,
    pub training: Training,
    /// The epochs at which its trial paused and ended.
    pub rungs: Vec<usize>,
}

pub struct Searched {
    /// The candidates that can win, the fittest first, or why there are none.
    pub(super) candidates: Result<Vec<TrainedCandidate>, String>,
    /// By their numbers, all trials that have a result, however short.
    pub(super) trials: BTreeMap<usize, TrainedCandidate>,
    /// The ranking adds the winner's columns.
    pub(super) summary: SummaryRow,
}

impl Search {
    /// The last part of a candidate's trial, which pauses at each of `rungs`.
    pub(super) fn trial(&self, genome: Genome, rungs: &[usize]) -> TrainingJob {
        let first = self.trainer.job(genome, Settings { epochs: rungs[0], ..genome.settings(&self.spec.train) });
        rungs.windows(2).fold(first, |job, pair| job.continued(pair[1] - pair[0]))
    }

    /// The longest training that a candidate has had.
    pub(super) fn trial_of(&self, candidate: &TrainedCandidate) -> TrainingJob {
        self.trial(candidate.genome, &candidate.rungs)
    }

    /// With its latency, where that is needed.
    pub(super) fn architecture(&self, genome: &Genome, store: &Store) -> Result<Architecture> {
        let tap = self.trainer.tap(genome);
        let mut architecture = tap.architecture(genome);
        if let Some(latency) = &self.latency {
            let measure = || {
                let head = genome.network(tap.shape, tap.outputs).without_dead_taps();
                latency.of_model(&self.trainer.default.with_genes_of(genome), &head, store)
            };
            architecture.size.ms = Some(self.ms(genome).map_or_else(measure, Ok)?);
            self.pace.measured(|measured| measured.ms.extend(architecture.size.ms.map(|ms| (genome.to_string(), ms))));
        }
        Ok(architecture)
    }

    /// If it has been measured for this search.
    pub(super) fn ms(&self, genome: &Genome) -> Option<f64> {
        self.latency.as_ref().and_then(|_| self.pace.measured(|measured| measured.ms.get(&genome.to_string()).copied()))
    }

    pub(super) fn size(&self, genome: &Genome) -> ModelSize {
        self.trainer.tap(genome).size(genome)
    }

    pub(super) fn show_stage(&self, stage: &str, scope: &Scope) {
        scope.context().with_progress(&self.name, |progress| progress.stage = stage.to_owned());
    }

    /// The most trainings that the search can ask for.
    pub fn max_trainings(&self) -> usize {
        let candidates = if self.spec.optimizer.genomes.is_some() { usize::MAX } else { self.choices().size() };
        let candidates = candidates.saturating_add(self.spec.starts.len());
        self.spec.optimizer.max_trainings().min(candidates)
    }

    /// A few candidates spread over what the search will try, to estimate its cost and to try its scripts on.
    pub fn typical_genomes(&self) -> Vec<Genome> {
        const COUNT: usize = 12;
        if !self.spec.genomes.is_empty() {
            return self.spec.genomes.iter().step_by(self.spec.genomes.len().div_ceil(COUNT)).copied().collect();
        }
        let genes = self.spec.space.genes();
        let genome = |sample: usize| {
            let choices = genes.iter().enumerate().map(|(place, gene)| (sample + place) % gene.choices.len());
            self.spec.space.genome(&choices.collect::<Vec<_>>())
        };
        (0..COUNT).map(genome).collect()
    }

    /// The work of `count` trials, which each train for that `share` of `train.epochs`.
    pub(super) fn estimate(&self, detail: String, count: usize, share: f64) -> Workload {
        let whole = |genome| self.trial(genome, &[self.spec.train.epochs]);
        let workload = train::estimate(detail, count, &Vec::from_iter(self.typical_genomes().into_iter().map(whole)));
        Workload { seconds: share * workload.seconds, ..workload }
    }

    /// Finds a faulty script, or a limit that the backbone alone passes, before anything is trained.
    pub fn check_before_training(&self, has_roll: bool, store: &Store) -> Result<()> {
        let genomes = self.typical_genomes();
        ensure!(!genomes.is_empty(), "there is no candidate to search");
        let backbones = self.trainer.layers.iter().map(|(layer, (tap, _))| (layer, tap.backbone_size()));
        let least = backbones.min_by(|(_, a), (_, b)| a.total_mflops.total_cmp(&b.total_mflops));
        let (input, mut smallest) = least.context("there is no layer")?;
        // Results that are being reproduced bring their own latencies.
        let is_recorded = self.pace.measured(|measured| !measured.ms.is_empty());
        let latency = self.latency.as_ref().filter(|_| !is_recorded);
        smallest.ms = latency.map(|latency| latency.of_backbone(input, store)).transpose()?;
        let (constraints, model) = (&self.spec.constraints, self.spec.backbone.model);
        ensure!(
            constraints.violation(&smallest) == 0.0,
            "no candidate can meet the constraints: of the backbone alone, {model} up to {}, {}\n\
             hint: raise the limit, or take an earlier layer or a smaller backbone",
            input.layer,
            constraints.explain(&smallest)
        );
        let mut architecture = self.trainer.tap(&genomes[0]).architecture(&genomes[0]);
        architecture.size.ms = Some(1.0);
        self.fitness.check_before_training(&architecture, self.spec.train.epochs, has_roll)
    }

    /// Judges by its best epoch a trial that has gone through `rungs`, on its way to `full` epochs. The inner error is
    /// why a script has rejected it.
    pub(super) fn judge(
        &self,
        genome: Genome,
        curve: &Curve,
        (rungs, full): (&[usize], usize),
        scope: &Scope,
    ) -> Result<Result<(TrainedCandidate, FitnessScore), String>> {
        let val_errors = curve.val_errors();
        let best = (0..val_errors.len()).min_by(|&a, &b| val_errors[a].total_cmp(&val_errors[b]));
        let best = best.context("a trial has no validation error")?;
        let training = Training {
            score: curve.epochs[best].validation.clone().unwrap_or_default(),
            curve: val_errors,
            train_loss: curve.epochs.iter().map(|epoch| epoch.train_loss).collect(),
        };
        // A script may read any epoch of a full training, so for it a shorter one keeps its last values.
        let (mut padded, is_short) = (training.clone(), curve.epochs.len() < full);
        for values in [&mut padded.curve, &mut padded.train_loss] {
            values.resize(full, values[values.len() - 1]);
        }
        // Only scripts read the layers, which are slow to list.
        let architecture = match self.fitness.has_scripts() {
            true => self.architecture(&genome, &scope.context().store)?,
            false => Architecture { genome: genome.to_string(), size: self.size(&genome), layers: Vec::new() },
        };
        let score = match self.fitness.score(&architecture, &padded).map_err(anyhow::Error::downcast::<Rejection>) {
            Ok(score) => score,
            // Its error may yet fall to what the script asks for.
            Err(Ok(_)) if is_short => self.fitness.plain_score(&architecture, &training),
            Err(rejection) => return Ok(Err(rejection?.0)),
        };
        Ok(Ok((TrainedCandidate { genome, fitness: score.fitness, training, rungs: rungs.to_vec() }, score)))
    }

    pub(super) fn choices(&self) -> engine_search::Space {
        let space = &self.spec.space;
        let start = |genome| Start { choices: space.nearest(genome), is_inside: space.choices(genome).is_some() };
        let genes = space.genes();
        engine_search::Space::new(genes.iter().map(|gene| gene.choices.len()))
            .with_regularisers((0..genes.len()).filter(|&place| genes[place].is_regulariser()))
            .with_starts(self.spec.starts.iter().map(start).collect())
    }

    pub(super) fn genome(&self, candidate: &Candidate) -> Genome {
        match candidate {
            Candidate::Choices(choices) => self.spec.space.genome(choices),
            Candidate::Listed(index) if self.spec.genomes.is_empty() => self.spec.starts[*index],
            Candidate::Listed(index) => self.spec.genomes[*index],
        }
    }

    pub fn facts(&self) -> Facts {
        let Self { spec, fitness, trainer, .. } = self;
        (trainer.facts().with("backbone.tune_from", &spec.backbone.tune_from))
            .with("space", &spec.space)
            .with("train", &spec.train)
            .with("optimizer", &spec.optimizer)
            .with("constraints", &spec.constraints)
            .with("final.ensemble", spec.final_training.ensemble)
            .with("fitness.w", spec.fitness.w)
            .with("fitness.formula", Key::from(fitness.digest()))
            .with("share of the time", self.pace.share)
            .with("epochs by time", spec.time.map(|time| time.sets_trial_epochs))
    }
}
