//! The search: an optimiser replayed over trials, which the store has or the executor trains.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use engine_nn::head::Genome;
use engine_runtime::facts::Facts;
use engine_runtime::graph::{NodeIndex, Step, Workload};
use engine_runtime::key::Key;
use engine_search::{Candidate, Objective, Outcome, Preview, Request, SearchResult};
use engine_task::Task;

use super::context::{Context, Scope};
use super::train::{self, Curve, TrainingJob};
use super::trainer::Trainer;
use crate::fitness::{Architecture, Fitness, FitnessScore, ModelSize, Training};
use crate::results::{GENE_PREFIX, SummaryRow, Tables, TrialRow};
use crate::spec::Spec;

pub struct Search {
    pub spec: Spec,
    pub task: Task,
    pub fitness: Arc<Fitness>,
    pub trainer: Trainer,
}

#[derive(Debug, Clone)]
pub struct TrainedCandidate {
    pub genome: Genome,
    pub fitness: f64,
    pub training: Training,
}

pub struct Searched {
    /// The candidates that can win, the fittest first, or why there are none.
    pub(super) candidates: Result<Vec<TrainedCandidate>, String>,
    /// The ranking adds the winner's columns.
    pub(super) summary: SummaryRow,
}

impl Search {
    /// The training of one candidate, to the end.
    pub fn trial(&self, genome: Genome) -> TrainingJob {
        self.trainer.job(genome, genome.settings(&self.spec.train))
    }

    pub fn architecture(&self, genome: &Genome) -> Architecture {
        self.trainer.tap(genome).architecture(genome)
    }

    fn size(&self, genome: &Genome) -> ModelSize {
        self.trainer.tap(genome).size(genome)
    }

    /// The most trainings that the search can ask for.
    pub fn max_trainings(&self) -> usize {
        let candidates = if self.spec.optimizer.genomes.is_some() { usize::MAX } else { self.choices().size() };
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

    /// The work of `count` trials.
    pub(super) fn estimate(&self, detail: String, count: usize) -> Workload {
        train::estimate(detail, count, &Vec::from_iter(self.typical_genomes().into_iter().map(|one| self.trial(one))))
    }

    /// Finds a faulty script, or a limit that the backbone alone passes, before anything is trained.
    pub fn check_before_training(&self, has_roll: bool) -> Result<()> {
        let genomes = self.typical_genomes();
        ensure!(!genomes.is_empty(), "there is no candidate to search");
        let backbones = self.trainer.layers.iter().map(|(layer, (tap, _))| (layer, tap.backbone_size()));
        let (input, smallest) = backbones.min_by_key(|(_, size)| size.total_params).context("there is no layer")?;
        let (constraints, model) = (&self.spec.constraints, self.spec.backbone.model);
        ensure!(
            constraints.violation(&smallest) == 0.0,
            "no candidate can meet the constraints: of the backbone alone, {model} up to {}, {}\n\
             hint: raise the limit, or take an earlier layer or a smaller backbone",
            input.layer,
            constraints.explain(&smallest)
        );
        self.fitness.check_before_training(&self.architecture(&genomes[0]), self.spec.train.epochs, has_roll)
    }

    /// Judges a training that ran to its end by its best epoch.
    pub(super) fn judge(&self, genome: Genome, curve: &Curve) -> Result<(TrainedCandidate, FitnessScore)> {
        let val_errors = curve.val_errors();
        let best = (0..val_errors.len()).min_by(|&a, &b| val_errors[a].total_cmp(&val_errors[b]));
        let best = best.context("a trial has no validation error")?;
        let training = Training {
            score: curve.epochs[best].validation.clone().unwrap_or_default(),
            curve: val_errors,
            train_loss: curve.epochs.iter().map(|epoch| epoch.train_loss).collect(),
        };
        let score = self.fitness.score(&self.architecture(&genome), &training)?;
        Ok((TrainedCandidate { genome, fitness: score.fitness, training }, score))
    }

    fn choices(&self) -> engine_search::Space {
        engine_search::Space::new(self.spec.space.genes().iter().map(|gene| gene.choices.len()))
    }

    fn genome(&self, candidate: &Candidate) -> Genome {
        match candidate {
            Candidate::Choices(choices) => self.spec.space.genome(choices),
            Candidate::Listed(index) => self.spec.genomes[*index],
        }
    }

    fn run(&self, scope: &Scope, tables: &mut Tables) -> Result<Searched> {
        let mut trials = Trials { search: self, scope, tables, tried: HashMap::new(), best: f64::INFINITY };
        let result = engine_search::run(&self.spec.optimizer, &self.choices(), &mut trials)?;
        let mut tried = trials.tried;
        scope.skip(train::trials(self.max_trainings().saturating_sub(tried.len())));

        let genes = self.spec.space.genes();
        for (number, trial) in result.trials.iter().enumerate() {
            let genome = self.genome(&trial.candidate);
            let size = self.size(&genome);
            let mut row = TrialRow {
                trial: number,
                iteration: trial.iteration,
                genome: genome.to_string(),
                status: trial.outcome.status().to_owned(),
                params: size.params,
                head_mb: size.mb,
                mflops: size.mflops,
                total_mb: Some(size.total_mb),
                total_mflops: size.total_mflops,
                fitness: trial.outcome.fitness(),
                ..tried.get_mut(&number).map(|tried| std::mem::take(&mut tried.row)).unwrap_or_default()
            };
            for (gene, choice) in genes.iter().zip(self.spec.space.choices(&genome).unwrap_or_default()) {
                row.extra.insert(format!("{GENE_PREFIX}{}", gene.name), gene.choices[choice].as_str().into());
            }
            tables.trials.push(row);
        }

        let ranked: Vec<_> =
            result.ranking().iter().filter_map(|number| tried.get_mut(number)?.candidate.take()).collect();
        let candidates = if ranked.is_empty() { Err(self.why_no_winner(&result)) } else { Ok(ranked) };
        let samples = tables.trials.iter().map(|row| row.samples).sum();
        let summary =
            SummaryRow { trials: tried.len(), samples, stop: result.stop.name().into(), ..Default::default() };
        Ok(Searched { candidates, summary })
    }

    fn why_no_winner(&self, result: &SearchResult) -> String {
        let nearest = result.trials.iter().min_by(|a, b| a.preview.violation.total_cmp(&b.preview.violation));
        match nearest.filter(|trial| trial.preview.violation > 0.0) {
            Some(trial) => {
                let genome = self.genome(&trial.candidate);
                let passed = self.spec.constraints.explain(&self.size(&genome));
                format!("no candidate meets the constraints; of the nearest, {genome}, {passed}")
            }
            None => "every candidate's training diverged\nhint: lower `train.learning_rate`".to_owned(),
        }
    }
}

/// The search as a step. The steps after it share the search, to train its candidates again.
pub struct SearchStep(pub Arc<Search>);

impl Step<Context> for SearchStep {
    const KIND: &'static str = "search";
    type Output = Searched;

    fn inputs(&self) -> Vec<NodeIndex> {
        self.0.trainer.nodes()
    }

    fn facts(&self) -> Facts {
        let Search { spec, fitness, trainer, .. } = &*self.0;
        (trainer.facts().with("backbone.tune_from", &spec.backbone.tune_from))
            .with("space", &spec.space)
            .with("train", &spec.train)
            .with("optimizer", &spec.optimizer)
            .with("constraints", &spec.constraints)
            .with("final.ensemble", spec.final_training.ensemble)
            .with("fitness.w", spec.fitness.w)
            .with("fitness.formula", Key::from(fitness.digest()))
    }

    fn estimate(&self, _: &Context) -> Workload {
        let count = self.0.max_trainings();
        self.0.estimate(format!("{}, at most {count} trials", self.0.spec.optimizer.kind), count)
    }

    fn run(&self, scope: &Scope, tables: &mut Tables) -> Result<Searched> {
        self.0.run(scope, tables)
    }
}

/// Trains what the optimiser asks for.
struct Trials<'a> {
    search: &'a Search,
    scope: &'a Scope<'a>,
    tables: &'a mut Tables,
    /// By the number of the trial.
    tried: HashMap<usize, Tried>,
    best: f64,
}

struct Tried {
    /// The columns that come from training.
    row: TrialRow,
    candidate: Option<TrainedCandidate>,
}

impl Objective for Trials<'_> {
    type Error = anyhow::Error;

    fn preview(&self, candidate: &Candidate) -> Preview {
        let search = self.search;
        let size = search.size(&search.genome(candidate));
        let cost = search.spec.fitness.counted(size.mflops, size.total_mflops);
        let cost_factor = search.spec.fitness.cost_factor(cost);
        Preview { violation: search.spec.constraints.violation(&size), cost, cost_factor }
    }

    fn train(&mut self, batch: &[Request]) -> Result<Vec<Outcome>> {
        let job = |request: &Request| TrainingJob {
            cutoffs: request.cutoffs.clone(),
            ..self.search.trial(self.search.genome(&request.candidate))
        };
        let jobs: Vec<_> = batch.iter().map(job).collect();
        let mut outcomes = Vec::new();
        for ((request, job), done) in batch.iter().zip(&jobs).zip(self.scope.run(&jobs)?) {
            let samples = job.record(&done, "search", "trial", self.tables);
            let curve = done.output.val_errors();
            let val_error = curve.iter().copied().reduce(f64::min).filter(|_| !done.output.diverged);
            let row = TrialRow { val_error, epochs: curve.len(), samples, ..TrialRow::default() };
            let mut tried = Tried { row, candidate: None };
            outcomes.push(if done.output.pruned {
                Outcome::Pruned { curve }
            } else if done.output.diverged {
                Outcome::Diverged
            } else {
                let genome = self.search.genome(&request.candidate);
                let (candidate, FitnessScore { fitness, components }) = self.search.judge(genome, &done.output)?;
                let error = candidate.training.score.error;
                if fitness < self.best && done.computed.is_some() {
                    let (name, trial) = (self.scope.name, request.trial);
                    tracing::info!("{name}: trial {trial} leads: {genome}, error {error:.2}, fitness {fitness:.3}");
                }
                self.best = self.best.min(fitness);
                tried.row.extra = components.into_iter().map(|(name, value)| (name, value.into())).collect();
                tried.candidate = Some(candidate);
                Outcome::Ok { fitness, error, curve }
            });
            self.tried.insert(request.trial, tried);
        }
        Ok(outcomes)
    }
}
