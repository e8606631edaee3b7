//! Training what an optimiser asks for, as far as the time or `--finish` allows.

use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;
use engine_nn::head::Genome;
use engine_runtime::job::{Done, Job, Span};
use engine_runtime::key::Key;
use engine_search::{Candidate, Objective, Outcome, Preview, Request};

use super::context::Scope;
use super::search::{Search, TrainedCandidate};
use super::train::{Curve, TrainingJob, forget_checkpoint};
use crate::fitness::{FitnessScore, ModelSize};
use crate::results::measured::Cut;
use crate::results::progress::{Leader, SearchProgress};
use crate::results::{Tables, TrialRow};

/// Only the latest this many paused trials keep their weights. An older one that goes on is trained again.
const MAX_CHECKPOINTS: usize = 256;

/// A candidate that has been trained.
pub(super) struct Tried {
    genome: Genome,
    /// Its longest training, with the time of all.
    rung: usize,
    done: Done<Curve>,
    /// Those that it trained on.
    samples: u64,
    /// How long its last training took for each second that it guessed.
    slowness: Option<f64>,
    /// Unless it has diverged or been rejected.
    pub judged: Option<(TrainedCandidate, FitnessScore)>,
}

pub(super) struct Trials<'a> {
    search: &'a Search,
    scope: &'a Scope<'a>,
    /// The epochs of each rung.
    rungs: Vec<usize>,
    /// By the number of the trial.
    pub tried: BTreeMap<usize, Tried>,
    /// Why a script rejected a candidate.
    pub rejections: BTreeMap<String, String>,
    progress: SearchProgress,
    /// How many trainings have been asked for.
    asked: usize,
    /// Where the search was cut, in an earlier command or in this one.
    pub cut: Option<Cut>,
    /// The trainings whose weights are saved, the oldest first.
    checkpoints: VecDeque<Key>,
}

impl<'a> Trials<'a> {
    pub fn new(search: &'a Search, scope: &'a Scope<'a>, rungs: Vec<usize>) -> Self {
        let (tried, rejections, asked, checkpoints) = Default::default();
        let progress = SearchProgress { run: search.name.clone(), stage: "searching".to_owned(), ..Default::default() };
        let cut = search.pace.measured(|measured| measured.cut.clone());
        Self { search, scope, rungs, tried, rejections, progress, asked, cut, checkpoints }
    }

    /// The cut of a search that has ended by itself leaves nothing out.
    pub fn end(&mut self) -> Cut {
        // The weights of the longest trials stay, for the steps that go on from them.
        let top = self.tried.values().map(|tried| tried.rung).max();
        let longest = self.tried.values().filter(|tried| Some(tried.rung) == top);
        let kept = Vec::from_iter(longest.map(|tried| self.job(tried.genome, tried.rung).key()));
        for key in self.checkpoints.drain(..).filter(|key| !kept.contains(key) && !self.search.pace.finish) {
            forget_checkpoint(key, self.scope.context());
        }
        self.cut.clone().unwrap_or(Cut { before: self.asked, also: Vec::new(), by_request: false })
    }

    /// Adds a trial's epochs and its time, and gives the columns of its row that come from training.
    pub fn record(&self, trial: usize, tables: &mut Tables) -> TrialRow {
        let Some(Tried { genome, rung, done, samples, judged, .. }) = self.tried.get(&trial) else {
            return TrialRow::default();
        };
        self.job(*genome, *rung).record(done, "search", "trial", tables);
        let (curve, is_usable) = (done.output.val_errors(), judged.is_some() || !done.output.diverged);
        let val_error = curve.iter().copied().reduce(f64::min).filter(|_| is_usable);
        let components = judged.iter().flat_map(|(_, score)| &score.components);
        let extra = components.map(|(name, value)| (name.clone(), (*value).into())).collect();
        TrialRow { val_error, epochs: curve.len(), samples: *samples, extra, ..TrialRow::default() }
    }

    /// The trial that has trained for longest, and of those the fittest.
    fn leader(&self) -> Option<&Tried> {
        self.progress.leaders.first().map(|leader| &self.tried[&leader.trial])
    }

    fn job(&self, genome: Genome, rung: usize) -> TrainingJob {
        let goes_on = rung + 1 < self.rungs.len() || self.search.pace.share.is_some();
        TrainingJob { pauses: goes_on, ..self.search.trial(genome, &self.rungs[..=rung]) }
    }

    /// Those of the `open` requests to train next; none if the search ends here. `first` is the batch's place among
    /// all requests.
    fn next_wave(&self, jobs: &[TrainingJob], open: &[usize], first: usize) -> Result<Vec<usize>> {
        if let Some(Cut { before, also, .. }) = &self.cut {
            return Ok(open
                .iter()
                .copied()
                .filter(|at| first + at < *before || also.contains(&(first + at)))
                .collect());
        }
        let (pace, mut cached) = (&self.search.pace, Vec::new());
        if !pace.finish && pace.share.is_none() {
            return Ok(open.to_vec());
        }
        for &at in open {
            cached.extend(jobs[at].cached(self.scope.context())?.map(|_| at));
        }
        if pace.finish || !cached.is_empty() {
            return Ok(cached);
        }
        // There must be a winner, however late.
        let Some(leader) = self.leader() else { return Ok(open.iter().copied().take(self.scope.width()).collect()) };
        let slowness = leader.slowness.unwrap_or(pace.slowness());
        let left = pace.seconds().1 - self.search.seconds_after(leader.genome, &self.rungs, slowness, self.scope);
        // A wave takes at most half of the time, as its speed is a guess. The last jobs may be late by half of theirs.
        let (width, mut sum) = (self.scope.width(), 0.0);
        let fits = |&(place, at): &(usize, usize)| {
            let seconds = jobs[at].seconds() * pace.slowness();
            sum += seconds;
            seconds / 2.0 < left && (place < width || sum / width as f64 <= left / 2.0)
        };
        Ok(open.iter().copied().enumerate().take_while(fits).map(|(_, at)| at).collect())
    }

    /// Judges a training that has just ended.
    fn take(&mut self, request: &Request, job: &TrainingJob, done: &Done<Curve>) -> Result<Outcome> {
        let (search, &Request { trial, rung, .. }, curve) = (self.search, request, &done.output);
        let genome = search.genome(&request.candidate);
        let is_top = rung + 1 == self.rungs.len();
        // A short training may be far off and still recover.
        let has_diverged = if is_top { curve.diverged } else { curve.epochs.len() < self.rungs[rung] };
        let full = self.rungs[self.rungs.len() - 1];
        let verdict = (!has_diverged).then(|| search.judge(genome, curve, (&self.rungs[..=rung], full), self.scope));
        let (outcome, judged) = match verdict.transpose()? {
            None => (Outcome::Diverged, None),
            Some(Err(reason)) => {
                self.rejections.insert(genome.to_string(), reason);
                (Outcome::Rejected, None)
            }
            Some(Ok((one, score))) => {
                (Outcome::Ok { fitness: one.fitness, error: one.training.score.error }, Some((one, score)))
            }
        };

        let leader = judged.as_ref().map(|(one, _)| {
            let ModelSize { total_mflops, mb: head_mb, .. } = search.size(&genome);
            let (curve, val_error) = (one.training.curve.clone(), one.training.score.error);
            let (genome, epochs) = (genome.to_string(), curve.len());
            Leader { trial, genome, epochs, val_error, fitness: one.fitness, total_mflops, head_mb, curve }
        });
        let earlier = self.tried.remove(&trial);
        let spans = earlier.iter().flat_map(|tried| tried.done.computed).chain(done.computed);
        let own_epochs = curve.epochs.len().saturating_sub(job.epochs() - job.settings.epochs);
        let samples = earlier.as_ref().map_or(0, |tried| tried.samples) + own_epochs as u64 * job.images();
        let whole = Done { output: curve.clone(), computed: Span::without_gaps(spans) };
        let slowness = search.pace.time(job, done);
        self.tried.insert(trial, Tried { genome, rung, done: whole, samples, slowness, judged });
        self.progress.trials = self.tried.len();
        self.progress.update(trial, leader);
        self.scope.context().with_progress(&search.name, |shown| shown.clone_from(&self.progress));
        if let Outcome::Ok { fitness, error } = outcome
            && is_top
            && self.leader().is_some_and(|leader| leader.genome == genome)
            && done.computed.is_some()
        {
            tracing::info!(
                "{}: trial {trial} leads: {genome}, error {error:.2}, fitness {fitness:.3}",
                self.scope.name
            );
        }

        self.checkpoints.extend((job.pauses && done.computed.is_some()).then(|| job.key()));
        if self.checkpoints.len() > MAX_CHECKPOINTS {
            let leading = self.leader().map(|leader| self.job(leader.genome, leader.rung).key());
            let oldest = self.checkpoints.pop_front().filter(|key| Some(*key) != leading);
            oldest.into_iter().for_each(|key| forget_checkpoint(key, self.scope.context()));
        }
        if done.computed.is_some() {
            search.pace.save(false, self.scope)?;
        }
        Ok(outcome)
    }
}

impl Objective for Trials<'_> {
    type Error = anyhow::Error;

    fn rungs(&self) -> usize {
        self.rungs.len()
    }

    fn preview(&self, candidate: &Candidate) -> Preview {
        let (spec, genome) = (&self.search.spec, self.search.genome(candidate));
        let size = self.search.size(&genome);
        let cost = spec.fitness.counted(size.mflops, size.total_mflops);
        Preview {
            violation: spec.constraints.violation(&size),
            cost,
            cost_factor: spec.fitness.cost_factor(cost),
            identity: Some(self.search.trainer.tap(&genome).identity(&genome)),
        }
    }

    fn screen(&mut self, candidate: &Candidate, preview: &mut Preview) -> Result<Option<Outcome>> {
        let search = self.search;
        if search.latency.is_none() && !search.fitness.can_reject() {
            return Ok(None);
        }
        let architecture = search.architecture(&search.genome(candidate), &self.scope.context().store)?;
        preview.violation = search.spec.constraints.violation(&architecture.size);
        if preview.violation > 0.0 {
            return Ok(Some(Outcome::Infeasible));
        }
        let Some(reason) = search.fitness.rejects_untrained(&architecture) else { return Ok(None) };
        self.rejections.insert(architecture.genome, reason);
        Ok(Some(Outcome::Rejected))
    }

    fn train(&mut self, batch: &[Request]) -> Result<Vec<Option<Outcome>>> {
        let jobs =
            Vec::from_iter(batch.iter().map(|request| self.job(self.search.genome(&request.candidate), request.rung)));
        let (first, scope) = (self.asked, self.scope);
        let (mut outcomes, mut open) = (vec![None; batch.len()], Vec::from_iter(0..batch.len()));
        self.asked += batch.len();
        while !open.is_empty() {
            let wave = self.next_wave(&jobs, &open, first)?;
            if wave.is_empty() {
                let also = (open[0]..batch.len()).filter(|&at| outcomes[at].is_some()).map(|at| first + at).collect();
                self.cut.get_or_insert(Cut { before: first + open[0], also, by_request: self.search.pace.finish });
                break;
            }
            scope.run_watching(&Vec::from_iter(wave.iter().map(|&at| jobs[at].clone())), |place, done| {
                outcomes[wave[place]] = Some(self.take(&batch[wave[place]], &jobs[wave[place]], done)?);
                Ok(())
            })?;
            open.retain(|&at| outcomes[at].is_none());
        }
        Ok(outcomes)
    }
}
