//! The stages of a few-shot run: training the latent layers, choosing on validation persons, and testing.

use std::slice;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use engine_runtime::collections::group;
use engine_runtime::key::Key;
use engine_runtime::units;

use super::job::{AdaptationJob, Outcome, Shown};
use super::trial::{self, Candidate, Errors, mae};
use super::{Adapter, Calibration};
use super::{EpisodeRow, FewShotRow, Method, PersonRow};
use crate::jobs::{Activity, TrainingJob};
use crate::results::Tables;
use crate::stages::{Context, Output, Product, record_training, timing};
use engine_task::statistics::{Estimate, mean};

pub enum Stage {
    /// Ordinary training of the latent layers and the learner, for one fold or for the test.
    Latent { job: Box<TrainingJob>, phase: String },
    /// One job for each fold.
    Validate(Vec<AdaptationJob>),
    /// The job gets its candidates from the validation.
    Adapt { job: Box<AdaptationJob>, design: String },
}

/// The best setting of a method on tasks of one size.
#[derive(Debug, Clone, Copy)]
pub struct Choice {
    candidate: Candidate,
    val_mae: f64,
}

/// What a few-shot run leaves beside its tables.
pub struct Tested {
    /// The key of the head that the chosen method adapts from.
    pub head: Key,
    pub design: String,
    pub calibration: Option<Calibration>,
    /// A task of each number of ways, as the chosen method answers it.
    pub examples: Vec<Shown>,
}

impl Stage {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Latent { .. } => "latent",
            Self::Validate(_) => "validate",
            Self::Adapt { .. } => "adapt",
        }
    }

    /// What it adds to the progress bars.
    pub fn steps(&self) -> (Activity, u64) {
        match self {
            Self::Latent { job, .. } => (Activity::Finals, job.settings.epochs as u64),
            Self::Validate(jobs) => (Activity::Tests, jobs.len() as u64),
            Self::Adapt { .. } => (Activity::Tests, 1),
        }
    }

    pub fn training(&self) -> Option<&TrainingJob> {
        if let Self::Latent { job, .. } = self { Some(job) } else { None }
    }

    /// What `engine plan` says of it.
    pub fn detail(&self) -> String {
        match self {
            Self::Latent { job, .. } => {
                format!(
                    "{}, {}",
                    units::count(job.images() as usize, "image"),
                    units::count(job.settings.epochs, "epoch")
                )
            }
            Self::Validate(jobs) => units::count(jobs.len(), "fold"),
            Self::Adapt { job, .. } => units::count(job.judged.len(), "test person"),
        }
    }

    pub fn run(&self, context: &Context) -> Result<Output> {
        match self {
            Self::Latent { job, phase } => {
                let done = context.run(slice::from_ref(&**job))?.remove(0);
                ensure!(!done.output.diverged, "the latent layers diverged\nhint: lower `train.learning_rate`");
                let mut tables = Tables::default();
                record_training(&mut tables, phase, self.kind(), job, &done);
                Ok(tables.into())
            }
            Self::Validate(jobs) => validate(jobs, context),
            Self::Adapt { job, design } => test(job, design, context),
        }
    }
}

/// Runs the jobs, and gives their outcomes and their times.
fn run(jobs: &[AdaptationJob], stage: &str, context: &Context) -> Result<(Vec<Outcome>, Tables)> {
    let mut tables = Tables::default();
    let done = context.run(jobs)?;
    for (job, done) in jobs.iter().zip(&done) {
        let images = job.judged.iter().map(|member| member.features.images as u64).sum();
        let names: Vec<_> = job.judged.iter().map(|member| member.pools.name.as_str()).collect();
        tables.timings.push(timing(stage, names.join(" "), done.computed, images));
    }
    Ok((done.into_iter().map(|done| done.output).collect(), tables))
}

fn validate(jobs: &[AdaptationJob], context: &Context) -> Result<Output> {
    let (outcomes, mut tables) = run(jobs, "validate", context)?;
    let rows_of = |index: usize| -> Vec<PersonRow> {
        jobs.iter().zip(&outcomes).flat_map(|(job, outcome)| person_rows(job, outcome, index)).collect()
    };
    let judge = |(index, &candidate)| {
        (index, Choice { candidate, val_mae: mean(rows_of(index).iter().map(|row| row.mae)).unwrap_or(f64::NAN) })
    };
    let tried = jobs[0].candidates.iter().enumerate().map(judge);
    let mut choices = Vec::new();
    for (_, settings) in
        group(tried, |(_, Choice { candidate, .. })| (candidate.ways, candidate.shots, candidate.method))
    {
        let best = settings.into_iter().min_by(|a, b| a.1.val_mae.total_cmp(&b.1.val_mae));
        let (index, choice) = best.expect("a group has a member");
        tables.few_shot_persons.extend(rows_of(index));
        choices.push(choice);
    }
    Ok(Output { tables, product: Product::Choices(choices) })
}

fn test(template: &AdaptationJob, design: &str, context: &Context) -> Result<Output> {
    let choices = context.inputs.iter().find_map(|input| match &input.product {
        Product::Choices(choices) => Some(choices),
        _ => None,
    });
    let choices = choices.context("the plan puts a validation before the test")?;
    // A model is for one person at a time, so the tasks that are nearest to that decide.
    let deciding: Vec<_> = choices.iter().filter(|choice| choice.candidate.ways == choices[0].candidate.ways).collect();
    let method = best_method(&deciding);

    let job = AdaptationJob { candidates: choices.iter().map(|choice| choice.candidate).collect(), ..template.clone() };
    let (mut outcomes, mut tables) = run(slice::from_ref(&job), "adapt", context)?;
    let outcome = outcomes.remove(0);
    for (index, choice) in choices.iter().enumerate() {
        let chosen = choice.candidate.method == method;
        tables.few_shot.push(FewShotRow { val_mae: choice.val_mae, chosen, ..row(&job, &outcome, index) });
        tables.few_shot_persons.extend(person_rows(&job, &outcome, index));
    }
    for (method, ways, episodes) in &outcome.curves {
        tables.episodes.extend(episodes.iter().zip(1..).map(|(losses, episode)| EpisodeRow {
            method: method.to_string(),
            ways: *ways,
            episode,
            train_loss: losses.train_loss,
            test_loss: losses.test_loss,
            ..EpisodeRow::default()
        }));
    }

    let adapter = |setting: f64| match method {
        Method::None => None,
        Method::Ridge => Some(Adapter::Ridge { penalty: setting }),
        Method::FineTune | Method::FirstOrderMaml | Method::Maml => {
            let descent = trial::descent(&job.settings, setting, outcome.sensitivity);
            Some(Adapter::Descent { layers: job.settings.learner_layers(), descent })
        }
    };
    let own = deciding.iter().map(|choice| choice.candidate).filter(|candidate| candidate.method == method);
    let by_shots: Option<_> = own.map(|candidate| Some((candidate.shots, adapter(candidate.setting)?))).collect();
    let calibration = by_shots.map(|by_shots| Calibration { method, by_shots });
    let is_shown = |shown: &Shown| shown.candidate.method == method && shown.candidate.shots == job.settings.shots()[0];
    let examples = outcome.examples.into_iter().filter(is_shown).collect();
    let tested = Tested { head: job.start(method), design: design.to_owned(), calibration, examples };
    Ok(Output { tables, product: Product::Tested(Arc::new(tested)) })
}

/// The method that adapts with the lowest validation error over the shot counts, unless there is none.
fn best_method(choices: &[&Choice]) -> Method {
    let adapting = choices.iter().filter(|choice| choice.candidate.method != Method::None);
    let totals = group(adapting, |choice| choice.candidate.method).into_iter();
    let totals = totals.map(|(method, own)| (method, own.iter().map(|choice| choice.val_mae).sum::<f64>()));
    totals.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(Method::None, |(method, _)| method)
}

fn row(job: &AdaptationJob, outcome: &Outcome, index: usize) -> FewShotRow {
    let Candidate { method, ways, shots, setting } = job.candidates[index];
    let is_plain = |other: &Candidate| (other.method, other.ways, other.shots) == (Method::None, ways, shots);
    let plain = job.candidates.iter().position(is_plain).expect("no adaptation is always measured");
    let errors: &[Errors] = &outcome.errors[index];
    let maes: Vec<f64> = errors.iter().map(mae).collect();
    let gains: Vec<f64> = outcome.errors[plain].iter().zip(&maes).map(|(plain, own)| mae(plain) - own).collect();
    // A person's images are far from independent, so each person counts once.
    let [error, gain] = [maes, gains].map(|values| Estimate::interval(&values).expect("there is a person"));
    let [yaw, pitch, roll] = [0, 1, 2].map(|angle| mean(errors.iter().filter_map(|person| person[angle])));
    FewShotRow {
        method: method.to_string(),
        ways,
        shots,
        tasks: job.rounds() * errors.len().div_ceil(ways),
        persons: errors.len(),
        mae: error.mean,
        ci95: error.spread,
        gain: gain.mean,
        gain_ci95: gain.spread,
        yaw: yaw.unwrap_or(f64::NAN),
        pitch: pitch.unwrap_or(f64::NAN),
        roll,
        setting: (method != Method::None).then_some(setting),
        ..FewShotRow::default()
    }
}

fn person_rows<'a>(job: &'a AdaptationJob, outcome: &'a Outcome, index: usize) -> impl Iterator<Item = PersonRow> + 'a {
    let Candidate { method, ways, shots, .. } = job.candidates[index];
    job.judged.iter().zip(&outcome.errors[index]).map(move |(member, errors)| PersonRow {
        method: method.to_string(),
        ways,
        shots,
        person: member.pools.name.clone(),
        role: if job.is_test { "test" } else { "validation" }.to_owned(),
        mae: mae(errors),
        ..PersonRow::default()
    })
}
