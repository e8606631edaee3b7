//! The final training of one of the best candidates, on the training and the validation data together.
//!
//! Under a time limit it goes on from the weights of the candidate's trial, and runs in legs. Each leg shows the speed,
//! by which the rest of the schedule is stretched or shortened, so that it ends on time.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use engine_nn::head::Genome;
use engine_nn::train::{MAX_EPOCHS, Settings};
use engine_runtime::facts::Facts;
use engine_runtime::graph::{Handle, NodeIndex, Step, Workload};
use engine_runtime::job::{Done, Job, Span, Units};
use engine_runtime::units::{count, listed};
use serde::Serialize;

use super::context::{Context, Scope};
use super::model::TrainedHead;
use super::search::{Search, Searched, TrainedCandidate};
use super::train::{self, Curve, TrainingJob, forget_checkpoint};
use super::trainer::{Trainer, reseeded};
use super::uncertainty::held_out_score;
use crate::results::Tables;
use crate::results::measured::Leg;
use crate::spec;

/// Time that is left over may make a final training this many times as long as was planned.
const MAX_STRETCH: usize = 3;
/// The first leg takes this share of the epochs, and each further one this share of the rest.
const LEG_SHARES: [f64; 2] = [0.1, 0.4];
/// The last leg starts when this share of the run's time is left.
const LAST_LEG: f64 = 0.06;

/// Which candidate gets a model.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Chosen {
    /// 1 for the winner.
    Rank(usize),
    Trial(usize),
}

pub struct FinalTraining {
    pub search: Arc<Search>,
    pub searched: Handle<Searched>,
    pub ranking: Handle<Vec<TrainedCandidate>>,
    pub chosen: Chosen,
    /// Under a time limit, the final training that goes before it, and how many follow it.
    pub after: Option<NodeIndex>,
    pub later: usize,
    pub settings: spec::FinalSpec,
    pub trainer: Trainer,
}

impl Step<Context> for FinalTraining {
    const KIND: &'static str = "final";
    /// `None` if there are fewer candidates than its rank.
    type Output = Option<TrainedHead>;

    fn inputs(&self) -> Vec<NodeIndex> {
        self.trainer.nodes().into_iter().chain([self.ranking.node]).chain(self.after).collect()
    }

    fn facts(&self) -> Facts {
        let own = spec::FinalSpec { top: 1, trials: Vec::new(), ..self.settings.clone() };
        self.trainer.facts().with("final", own).with("chosen", self.chosen).with("final.epochs", self.written_epochs())
    }

    /// Where the time decides the epochs, this is the least that it takes.
    fn estimate(&self, _: &Context) -> Workload {
        let (members, written) = (self.settings.ensemble, self.written_epochs());
        let epochs = written.map_or("as many epochs as there is time for".to_owned(), |epochs| count(epochs, "epoch"));
        let detail = if members > 1 { format!("{members} heads x {epochs}") } else { epochs };
        let job = |genome| self.job(genome, 0, written.unwrap_or(1));
        let workload =
            train::estimate(detail, members, &Vec::from_iter(self.search.typical_genomes().into_iter().map(job)));
        Workload { units: Units { count: written.map_or(0, |_| workload.units.count), ..workload.units }, ..workload }
    }

    fn run(&self, scope: &Scope, tables: &mut Tables) -> Result<Option<TrainedHead>> {
        let Some(candidate) = self.candidate(scope)? else {
            scope.skip(self.estimate(scope.context()).units);
            return self.search.pace.save(self.later == 0, scope).map(|()| None);
        };
        let genome = candidate.genome;
        self.search.show_stage("final training", scope);
        let (jobs, results) = if self.search.spec.time.is_some() {
            self.train_in_legs(candidate, scope)?
        } else {
            let jobs = self.members(genome, self.settings.train.epochs);
            let results = scope.run(&jobs)?;
            (jobs, results)
        };
        let trial = (&candidate.training, &self.search.trial_of(candidate).settings);
        let held_out = Some(held_out_score(trial, (&results[0].output, &jobs[0])));
        for (job, done) in jobs.iter().zip(results) {
            ensure!(
                !done.output.diverged,
                "the final training of {genome} diverged\nhint: lower `final.learning_rate`"
            );
            job.record(&done, Self::KIND, Self::KIND, tables);
        }
        self.search.show_stage("the final training has ended", scope);
        let (members, features) = (jobs.iter().map(Job::key).collect(), jobs[0].sets.features());
        let (layer, size) = (features.layer.clone(), features.size);
        Ok(Some(TrainedHead { members, design: genome.to_string(), layer, size, calibration: None, held_out }))
    }
}

impl FinalTraining {
    fn candidate<'a>(&self, scope: &Scope<'a>) -> Result<Option<&'a TrainedCandidate>> {
        match self.chosen {
            Chosen::Rank(rank) => Ok(scope.input(self.ranking).get(rank - 1)),
            Chosen::Trial(trial) => {
                let trials = &scope.input(self.searched).trials;
                trials.get(&trial).map(Some).with_context(|| {
                    let numbers = listed(&Vec::from_iter(trials.keys().map(usize::to_string)), 20);
                    format!("`final.trials` names {trial}, but no such trial has a result\nhint: take from {numbers}")
                })
            }
        }
    }

    /// `None` if the time decides them.
    fn written_epochs(&self) -> Option<usize> {
        self.search.spec.time.is_none_or(|time| !time.sets_final_epochs).then_some(self.settings.train.epochs)
    }

    /// The first member is the same in an ensemble of any size.
    fn job(&self, genome: Genome, member: usize, epochs: usize) -> TrainingJob {
        let job = self.trainer.job(genome, Settings { epochs, ..self.settings.settings(&genome) });
        if member == 0 { job } else { reseeded(job, "ensemble", member) }
    }

    fn members(&self, genome: Genome, epochs: usize) -> Vec<TrainingJob> {
        (0..self.settings.ensemble).map(|member| self.job(genome, member, epochs)).collect()
    }

    /// The first member goes on from the trial's weights, where they fit. The others must differ from it.
    fn first_leg(&self, candidate: &TrainedCandidate, epochs: usize) -> Vec<TrainingJob> {
        let (mut jobs, trial) = (self.members(candidate.genome, epochs), self.search.trial_of(candidate));
        let basis = |job: &TrainingJob| (job.sets.features().key, job.sets.task.clone(), job.settings.output_scale);
        let fits = trial.can_go_on() && jobs[0].can_go_on() && basis(&trial) == basis(&jobs[0]);
        jobs[0].earlier = fits.then(|| Box::new(trial));
        jobs
    }

    fn train_in_legs(
        &self,
        candidate: &TrainedCandidate,
        scope: &Scope,
    ) -> Result<(Vec<TrainingJob>, Vec<Done<Curve>>)> {
        let (pace, genome) = (&self.search.pace, candidate.genome);
        let name = self.written_epochs().map_or(genome.to_string(), |epochs| format!("{genome} for {epochs} epochs"));
        let mut legs =
            pace.measured(|measured| measured.finals.get(&name).cloned()).unwrap_or_else(|| self.untimed_legs());
        let (spent, left) = pace.seconds();
        // After --finish, it takes no longer than the search did.
        let left = if pace.finish && self.written_epochs().is_none() { left.min(spent) } else { left };
        let (start, seconds) = (Instant::now(), left / (self.later + 1) as f64);
        let one_epoch = self.members(genome, 1);
        let mut epoch_seconds =
            one_epoch[0].seconds() * pace.slowness() * self.settings.ensemble.div_ceil(scope.width()) as f64;
        if legs.is_empty() && !one_epoch[0].can_go_on() && scope.run(&one_epoch)?[0].computed.is_some() {
            epoch_seconds = start.elapsed().as_secs_f64();
        }

        let (mut jobs, mut results): (Vec<TrainingJob>, Vec<Done<Curve>>) = Default::default();
        for number in 0.. {
            let from = legs[..number].last().map_or(0, |leg| leg.until);
            if from == Leg::END || results.iter().any(|done| done.output.epochs.len() < jobs[0].epochs()) {
                break;
            }
            if number == legs.len() {
                let affordable = (seconds - start.elapsed().as_secs_f64()) / epoch_seconds;
                let last_leg =
                    if one_epoch[0].can_go_on() { LAST_LEG * (spent + left) / epoch_seconds } else { f64::MAX };
                legs.push(self.next_leg(&legs, affordable, last_leg));
            }
            pace.measured(|measured| measured.finals.insert(name.clone(), legs.clone()));
            pace.save(false, scope)?;
            let (Leg { epochs, until }, earlier) = (legs[number], Vec::from_iter(jobs.iter().map(Job::key)));
            let next = match number {
                0 => self.first_leg(candidate, epochs),
                _ => jobs.into_iter().map(|job| job.continued(epochs)).collect(),
            };
            jobs = next
                .into_iter()
                .map(|job| TrainingJob { part: [from, until], pauses: until < Leg::END, ..job })
                .collect();
            let stage = format!("final training, {}% done", 100 * from / Leg::END);
            self.search.show_stage(&stage, scope);

            let (began, mut done) = (Instant::now(), scope.run(&jobs)?);
            if done.iter().all(|done| done.computed.is_some()) {
                epoch_seconds = began.elapsed().as_secs_f64() / epochs as f64;
            }
            for (done, before) in done.iter_mut().zip(&results) {
                done.computed = Span::without_gaps(before.computed.into_iter().chain(done.computed));
            }
            results = done;
            earlier.into_iter().for_each(|key| forget_checkpoint(key, scope.context()));
        }
        if let Some(written) =
            self.written_epochs().filter(|&written| jobs[0].epochs() < written && scope.can_compute())
        {
            tracing::warn!("{}: there was time for only {} of its {written} epochs", scope.name, jobs[0].epochs());
        }
        pace.save(self.later == 0, scope).map(|()| (jobs, results))
    }

    /// A model that is asked for after the run has used its time trains for as long as its others.
    fn untimed_legs(&self) -> Vec<Leg> {
        let pace = &self.search.pace;
        let of_others =
            pace.measured(|measured| Some(measured.finals.values().next()?.iter().map(|leg| leg.epochs).sum()));
        let epochs = self.written_epochs().or(of_others).unwrap_or(self.settings.train.epochs);
        Vec::from_iter(pace.is_complete().then_some(Leg { epochs, until: Leg::END }))
    }

    /// There is time for `affordable` more epochs, and a leg of `last_leg` may end the training.
    fn next_leg(&self, legs: &[Leg], affordable: f64, last_leg: f64) -> Leg {
        let (done, from) = (legs.iter().map(|leg| leg.epochs).sum::<usize>(), legs.last().map_or(0, |leg| leg.until));
        let most = self.written_epochs().unwrap_or(MAX_STRETCH * self.search.final_epochs()).min(MAX_EPOCHS) - done;
        let rest = (affordable.round() as usize).clamp(1, most);
        let share = if rest as f64 <= last_leg { 1.0 } else { LEG_SHARES[usize::from(done > 0)] };
        let epochs = (share * rest as f64).ceil() as usize;
        Leg { epochs, until: from + (u64::from(Leg::END - from) * epochs as u64 / rest as u64) as u32 }
    }
}
