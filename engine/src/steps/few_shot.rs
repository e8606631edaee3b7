//! The steps of a few-shot run: training the latent layers, choosing on validation persons, and testing.

use std::slice;
use std::sync::Arc;

use anyhow::{Result, ensure};
use engine_faces::Input;
use engine_model::{Adapter, Calibration};
use engine_nn::few_shot::Method;
use engine_runtime::collections::group;
use engine_runtime::facts::Facts;
use engine_runtime::graph::{Handle, NodeIndex, Step, Workload};
use engine_runtime::job::Units;
use engine_runtime::units::count;
use engine_task::statistics::{Estimate, mean};

use super::adaptation::{AdaptationJob, AdaptationResult, ExampleTask};
use super::context::{Context, Scope};
use super::features::FeatureSet;
use super::model::TrainedHead;
use super::pictures;
use super::test::ONE_TEST;
use super::train::{self, TrainingJob};
use crate::data::Part;
use crate::few_shot::{MethodSetting, descent};
use crate::results::{EpisodeRow, FewShotRow, PersonRow, Tables, TimingRow};

/// Ordinary training of the latent layers and the learner: as pretraining, for one fold, or for the test.
pub struct Latent {
    pub job: TrainingJob,
    pub phase: String,
    pub pretraining: Option<NodeIndex>,
}

impl Step<Context> for Latent {
    const KIND: &'static str = "latent";
    type Output = ();

    fn inputs(&self) -> Vec<NodeIndex> {
        self.job.sets.nodes().chain(self.pretraining).collect()
    }

    fn facts(&self) -> Facts {
        self.job.facts()
    }

    fn estimate(&self, _: &Context) -> Workload {
        let detail =
            format!("{}, {}", count(self.job.images() as usize, "image"), count(self.job.settings.epochs, "epoch"));
        train::estimate(detail, 1, slice::from_ref(&self.job))
    }

    fn run(&self, scope: &Scope, tables: &mut Tables) -> Result<()> {
        let done = scope.run_one(&self.job)?;
        ensure!(!done.output.diverged, "the latent layers diverged\nhint: lower `train.learning_rate`");
        self.job.record(&done, &self.phase, Self::KIND, tables);
        Ok(())
    }
}

/// The best setting of a method on tasks of one size.
#[derive(Debug, Clone, Copy)]
pub struct BestSetting {
    candidate: MethodSetting,
    val_mae: f64,
}

/// Finds each method's best setting, with one job for each fold.
pub struct Validate(pub Vec<AdaptationJob>);

impl Step<Context> for Validate {
    const KIND: &'static str = "validate";
    type Output = Vec<BestSetting>;

    fn inputs(&self) -> Vec<NodeIndex> {
        self.0.iter().flat_map(AdaptationJob::nodes).collect()
    }

    fn facts(&self) -> Facts {
        Facts::default().with("few_shot", &self.0[0].settings).with("data.seed", self.0[0].task_seed)
    }

    fn estimate(&self, _: &Context) -> Workload {
        let units = Units { count: self.0.len() as u64, ..ONE_TEST };
        Workload { units, ..count(self.0.len(), "fold").into() }
    }

    fn run(&self, scope: &Scope, tables: &mut Tables) -> Result<Vec<BestSetting>> {
        Ok(choose(&self.0, &run(&self.0, Self::KIND, scope, tables)?, tables))
    }
}

/// Measures the chosen settings on the test persons.
pub struct Adapt {
    /// Its candidates are empty, as they come from the validation.
    pub job: AdaptationJob,
    pub choices: Handle<Vec<BestSetting>>,
    /// The layers of the head, in words.
    pub design: String,
    /// The test persons' images and their crop, for pictures.
    pub part: Arc<Part>,
    pub input: Input,
}

impl Step<Context> for Adapt {
    const KIND: &'static str = "adapt";
    /// The head that the chosen method adapts from.
    type Output = Option<TrainedHead>;

    fn inputs(&self) -> Vec<NodeIndex> {
        self.job.nodes().chain([self.choices.node]).collect()
    }

    fn facts(&self) -> Facts {
        Facts::default()
    }

    fn estimate(&self, _: &Context) -> Workload {
        Workload { units: ONE_TEST, ..count(self.job.judged.len(), "test person").into() }
    }

    fn run(&self, scope: &Scope, tables: &mut Tables) -> Result<Option<TrainedHead>> {
        test(self, scope, tables).map(Some)
    }
}

/// Runs the jobs, and records their times.
fn run(jobs: &[AdaptationJob], stage: &str, scope: &Scope, tables: &mut Tables) -> Result<Vec<AdaptationResult>> {
    let done = scope.run(jobs)?;
    for (job, done) in jobs.iter().zip(&done) {
        let images = job.judged.iter().map(|member| member.set.images as u64).sum();
        let names: Vec<_> = job.judged.iter().map(|member| member.pools.name.as_str()).collect();
        tables.timings.push(TimingRow::new(stage, &names.join(" "), done.computed, images));
    }
    Ok(done.into_iter().map(|done| done.output).collect())
}

fn choose(jobs: &[AdaptationJob], outcomes: &[AdaptationResult], tables: &mut Tables) -> Vec<BestSetting> {
    let rows_of = |index: usize| -> Vec<PersonRow> {
        jobs.iter().zip(outcomes).flat_map(|(job, outcome)| person_rows(job, outcome, index)).collect()
    };
    let judge = |(index, &candidate)| {
        (index, BestSetting { candidate, val_mae: mean(rows_of(index).iter().map(|row| row.mae)).unwrap_or(f64::NAN) })
    };
    let tried = jobs[0].candidates.iter().enumerate().map(judge);
    let mut choices = Vec::new();
    for (_, settings) in
        group(tried, |(_, BestSetting { candidate, .. })| (candidate.ways, candidate.shots, candidate.method))
    {
        let best = settings.into_iter().min_by(|a, b| a.1.val_mae.total_cmp(&b.1.val_mae));
        let (index, choice) = best.expect("a group has a member");
        tables.few_shot_persons.extend(rows_of(index));
        choices.push(choice);
    }
    choices
}

fn test(
    Adapt { job, choices, design, part, input }: &Adapt,
    scope: &Scope,
    tables: &mut Tables,
) -> Result<TrainedHead> {
    let choices = scope.input(*choices);
    // A model is for one person at a time, so the tasks with the fewest ways choose the method.
    let deciding: Vec<_> = choices.iter().filter(|choice| choice.candidate.ways == choices[0].candidate.ways).collect();
    let method = best_method(&deciding);

    let job = AdaptationJob { candidates: choices.iter().map(|choice| choice.candidate).collect(), ..job.clone() };
    let outcome = run(slice::from_ref(&job), Adapt::KIND, scope, tables)?.remove(0);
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
            let descent = descent(&job.settings, setting, outcome.sensitivity);
            Some(Adapter::Descent { layers: job.settings.learner_layers(), descent })
        }
    };
    let own = deciding.iter().map(|choice| choice.candidate).filter(|candidate| candidate.method == method);
    let by_shots: Option<_> = own.map(|candidate| Some((candidate.shots, adapter(candidate.setting)?))).collect();
    let calibration = by_shots.map(|by_shots| Calibration { method, by_shots });
    let FeatureSet { layer, size, .. } = job.judged[0].set.features.clone();
    let head = TrainedHead {
        members: vec![job.start(method)],
        design: design.clone(),
        layer,
        size,
        calibration,
        held_out: None,
    };
    for row in tables.few_shot.iter_mut().filter(|row| row.chosen && row.ways == choices[0].candidate.ways) {
        row.model = Some(head.identity());
    }
    let is_shown =
        |shown: &ExampleTask| shown.candidate.method == method && shown.candidate.shots == job.settings.shots()[0];
    for task in outcome.examples.into_iter().filter(is_shown) {
        tables.pictures.extend(pictures::task(&task, part, *input)?);
    }
    Ok(head)
}

/// The method that adapts with the lowest validation error over the shot counts, unless there is none.
fn best_method(choices: &[&BestSetting]) -> Method {
    let adapting = choices.iter().filter(|choice| choice.candidate.method != Method::None);
    let totals = group(adapting, |choice| choice.candidate.method).into_iter();
    let totals = totals.map(|(method, own)| (method, own.iter().map(|choice| choice.val_mae).sum::<f64>()));
    totals.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(Method::None, |(method, _)| method)
}

fn row(job: &AdaptationJob, outcome: &AdaptationResult, index: usize) -> FewShotRow {
    let MethodSetting { method, ways, shots, setting } = job.candidates[index];
    let is_plain = |other: &MethodSetting| (other.method, other.ways, other.shots) == (Method::None, ways, shots);
    let plain = job.candidates.iter().position(is_plain).expect("no adaptation is always measured");
    let errors = &outcome.errors[index];
    let maes: Vec<f64> = errors.iter().map(|score| score.error).collect();
    let gains: Vec<f64> = outcome.errors[plain].iter().zip(&maes).map(|(plain, own)| plain.error - own).collect();
    // A person's images are far from independent, so each person counts once.
    let [error, gain] = [maes, gains].map(|values| Estimate::interval(&values).expect("there is a person"));
    let [yaw, pitch, roll] = [0, 1, 2].map(|angle| mean(errors.iter().filter_map(|person| person.parts[angle])));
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

fn person_rows<'a>(
    job: &'a AdaptationJob,
    outcome: &'a AdaptationResult,
    index: usize,
) -> impl Iterator<Item = PersonRow> + 'a {
    let MethodSetting { method, ways, shots, .. } = job.candidates[index];
    job.judged.iter().zip(&outcome.errors[index]).map(move |(member, errors)| PersonRow {
        method: method.to_string(),
        ways,
        shots,
        person: member.pools.name.clone(),
        role: if job.is_test { "test" } else { "validation" }.to_owned(),
        mae: errors.error,
        ..PersonRow::default()
    })
}
