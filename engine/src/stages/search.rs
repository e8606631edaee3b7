//! The search: an optimiser replayed over trials, which the store has or the executor trains.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use engine_nn::head::{self, Genome};
use engine_nn::train;
use engine_search::{Objective, Outcome, Preview, Request};

use super::{Candidate, Context, Footings, Output, Product, record_training};
use crate::fitness::{self, Architecture, Constraints, Fitness, Score, Size, Training};
use crate::jobs::{Activity, Curve, TrainingJob};
use crate::results::{GENE_PREFIX, SummaryRow, Tables, TrialRow};

pub struct Search {
    pub space: head::Space,
    pub train: train::Settings,
    pub optimizer: engine_search::Settings,
    /// Those of a `list` optimiser.
    pub genomes: Vec<Genome>,
    pub constraints: Constraints,
    pub fitness_settings: fitness::Settings,
    pub fitness: Arc<Fitness>,
    pub footings: Footings,
}

impl Search {
    /// The training of one candidate, to the end.
    pub fn trial(&self, genome: Genome) -> TrainingJob {
        self.footings.job(genome, &self.train)
    }

    pub fn architecture(&self, genome: &Genome) -> Architecture {
        self.footings.of(genome).tap.architecture(genome)
    }

    fn size(&self, genome: &Genome) -> Size {
        self.footings.of(genome).tap.size(genome)
    }

    /// The most trainings that the search can ask for.
    pub fn max_trainings(&self) -> usize {
        let candidates = if self.optimizer.genomes.is_some() { usize::MAX } else { self.choices().size() };
        self.optimizer.max_trainings().min(candidates)
    }

    /// A few candidates spread over what the search will try, to estimate its cost and to try its scripts on.
    pub fn typical_genomes(&self) -> Vec<Genome> {
        const COUNT: usize = 12;
        if !self.genomes.is_empty() {
            return self.genomes.iter().step_by(self.genomes.len().div_ceil(COUNT)).copied().collect();
        }
        let genes = self.space.genes();
        let genome = |sample: usize| {
            let choices = genes.iter().enumerate().map(|(place, gene)| (sample + place) % gene.choices.len());
            self.space.genome(&choices.collect::<Vec<_>>())
        };
        (0..COUNT).map(genome).collect()
    }

    /// Judges a training that ran to its end by its best epoch.
    pub(super) fn judge(&self, genome: Genome, curve: &Curve) -> Result<(Candidate, Score)> {
        let val_maes = curve.val_maes();
        let best = (0..val_maes.len()).min_by(|&a, &b| val_maes[a].total_cmp(&val_maes[b]));
        let best = best.context("a trial has no validation error")?;
        let [yaw, pitch, roll] = curve.epochs[best].val_angles;
        let training = Training {
            val_mae: val_maes[best],
            yaw: yaw.unwrap_or(f64::NAN),
            pitch: pitch.unwrap_or(f64::NAN),
            roll,
            curve: val_maes,
            train_loss: curve.epochs.iter().map(|epoch| epoch.train_loss).collect(),
        };
        let score = self.fitness.score(&self.architecture(&genome), &training)?;
        Ok((Candidate { genome, fitness: score.fitness, training }, score))
    }

    fn choices(&self) -> engine_search::Space {
        engine_search::Space::new(self.space.genes().iter().map(|gene| gene.choices.len()))
    }

    fn genome(&self, candidate: &engine_search::Candidate) -> Result<Genome> {
        match candidate {
            engine_search::Candidate::Choices(choices) => Ok(self.space.genome(choices)),
            engine_search::Candidate::Listed(index) => Ok(self.genomes[*index]),
        }
    }

    pub(super) fn run(&self, context: &Context) -> Result<Output> {
        let mut trainer =
            Trainer { search: self, context, tables: Tables::default(), tried: HashMap::new(), best: f64::INFINITY };
        let result = engine_search::run(&self.optimizer, &self.choices(), &mut trainer)?;
        let Trainer { mut tables, mut tried, .. } = trainer;
        context.executor.forget(Activity::Trials, self.max_trainings().saturating_sub(tried.len()) as u64);

        let genes = self.space.genes();
        for (number, trial) in result.trials.iter().enumerate() {
            let genome = self.genome(&trial.candidate)?;
            let size = self.size(&genome);
            let mut row = TrialRow {
                trial: number,
                iteration: trial.iteration,
                genome: genome.to_string(),
                status: trial.outcome.status().to_owned(),
                params: size.params,
                head_mb: size.mb,
                mflops: size.mflops,
                total_mflops: size.total_mflops,
                fitness: trial.outcome.fitness(),
                ..tried.get_mut(&number).map(|tried| std::mem::take(&mut tried.row)).unwrap_or_default()
            };
            for (gene, choice) in genes.iter().zip(self.space.choices(&genome).unwrap_or_default()) {
                row.extra.insert(format!("{GENE_PREFIX}{}", gene.name), gene.choices[choice].as_str().into());
            }
            tables.trials.push(row);
        }

        let ranked: Vec<_> =
            result.ranking().iter().filter_map(|number| tried.get_mut(number)?.candidate.take()).collect();
        let candidates = if ranked.is_empty() { Err(self.why_no_winner(&result)?) } else { Ok(ranked) };
        let samples = tables.trials.iter().map(|row| row.samples).sum();
        // The ranking stage completes this row.
        let summary =
            SummaryRow { trials: tried.len(), samples, stop: result.stop.name().into(), ..Default::default() };
        tables.summary.push(summary);
        Ok(Output { tables, product: Product::Candidates(candidates) })
    }

    fn why_no_winner(&self, result: &engine_search::Search) -> Result<String> {
        let nearest = result.trials.iter().min_by(|a, b| a.preview.violation.total_cmp(&b.preview.violation));
        Ok(match nearest.filter(|trial| trial.preview.violation > 0.0) {
            Some(trial) => {
                let genome = self.genome(&trial.candidate)?;
                let passed = self.constraints.explain(&self.size(&genome));
                format!("no candidate meets the constraints; of the nearest, {genome}, {passed}")
            }
            None => "every candidate's training diverged\nhint: lower `train.learning_rate`".to_owned(),
        })
    }
}

struct Trainer<'a> {
    search: &'a Search,
    context: &'a Context<'a>,
    tables: Tables,
    /// By the number of the trial.
    tried: HashMap<usize, Tried>,
    best: f64,
}

struct Tried {
    /// The columns that come from training.
    row: TrialRow,
    candidate: Option<Candidate>,
}

impl Objective for Trainer<'_> {
    type Error = anyhow::Error;

    fn preview(&mut self, candidate: &engine_search::Candidate) -> Result<Preview> {
        let search = self.search;
        let size = search.size(&search.genome(candidate)?);
        let cost_factor = search.fitness_settings.cost_factor(size.mflops);
        Ok(Preview { violation: search.constraints.violation(&size), cost: size.mflops, cost_factor })
    }

    fn train(&mut self, batch: &[Request]) -> Result<Vec<Outcome>> {
        let job = |request: &Request| {
            Ok(TrainingJob {
                cutoffs: request.cutoffs.clone(),
                ..self.search.trial(self.search.genome(&request.candidate)?)
            })
        };
        let jobs = batch.iter().map(job).collect::<Result<Vec<_>>>()?;
        let mut outcomes = Vec::new();
        for ((request, job), done) in batch.iter().zip(&jobs).zip(self.context.run(&jobs)?) {
            let samples = record_training(&mut self.tables, "search", "trial", job, &done);
            let curve = done.output.val_maes();
            let val_mae = curve.iter().copied().reduce(f64::min).filter(|_| !done.output.diverged);
            let row = TrialRow { val_mae, epochs: curve.len(), samples, ..TrialRow::default() };
            let mut tried = Tried { row, candidate: None };
            outcomes.push(if done.output.pruned {
                Outcome::Pruned { curve }
            } else if done.output.diverged {
                Outcome::Diverged
            } else {
                let genome = self.search.genome(&request.candidate)?;
                let (candidate, Score { fitness, components }) = self.search.judge(genome, &done.output)?;
                let error = candidate.training.val_mae;
                if fitness < self.best && done.computed.is_some() {
                    let (name, trial) = (self.context.name, request.trial);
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
