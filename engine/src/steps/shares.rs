//! What a time limit makes of a search and its final trainings: how long trials are, and when the search must end.

use anyhow::Result;
use engine_nn::head::Genome;
use engine_runtime::job::Job;
use engine_search::OptimizerKind;
use engine_task::statistics::mean;

use super::context::Scope;
use super::search::Search;
use super::trainer::reseeded;
use crate::results::measured::SearchSizes;

/// The final trainings get at most this share of the time, unless `final.epochs` needs more.
const FINAL_SHARE: f64 = 0.5;
/// Further epochs on the same cached views gain less than further candidates. Pixels give new views without end.
const FINAL_EPOCHS_ON_FEATURES: usize = 200;
const FINAL_EPOCHS_ON_PIXELS: usize = 1000;
const MAX_TRIAL_EPOCHS: f64 = 81.0;
/// The search has time for at least this many of its longest trials, one after another and in all.
const TRIALS_IN_A_ROW: f64 = 4.0;
const TRIALS_IN_ALL: f64 = 10.0;

impl Search {
    /// The epochs that time is kept for, in each final training.
    pub(super) fn final_epochs(&self) -> usize {
        match self.spec.time.is_some_and(|time| time.sets_final_epochs) {
            true if self.spec.starts_from_pixels() => FINAL_EPOCHS_ON_PIXELS,
            true => FINAL_EPOCHS_ON_FEATURES,
            false => self.spec.final_training.train.epochs,
        }
    }

    /// The time to keep for what follows the search, if `leader` wins. It trains with this `slowness`.
    pub(super) fn seconds_after(&self, leader: Genome, rungs: &[usize], slowness: f64, scope: &Scope) -> f64 {
        let (last, job) = (&self.spec.final_training, self.trial(leader, &[1]));
        let in_turn = |jobs: usize| jobs.div_ceil(scope.width()) as f64;
        let (epoch, (spent, left)) = (job.seconds() * slowness, self.pace.seconds());
        let rerank = self.spec.rerank.leaders.unwrap_or_default() * self.spec.rerank.seeds;
        let rerank = in_turn(rerank) * rungs[rungs.len() - 1] as f64 * epoch;

        let validated: usize = job.sets.validation.iter().map(|set| set.images).sum();
        // A validated image costs a third of one that is trained on.
        let growth = (job.images() as f64 + validated as f64) / (job.images() as f64 + validated as f64 / 3.0);
        let models = (last.top + last.trials.len()) as f64 * in_turn(last.ensemble);
        let finals = models * self.final_epochs() as f64 * epoch * growth;
        // Fine-tuning is slower than any trial shows.
        let is_slower = last.tune_from != self.spec.backbone.tune_from;
        let share = FINAL_SHARE * (spent + left);
        let is_flexible = self.spec.time.is_some_and(|time| time.sets_final_epochs);
        rerank
            + if is_slower {
                finals.max(share)
            } else if is_flexible {
                finals.min(share)
            } else {
                finals
            }
    }

    /// How large the search can be in its time. Some trainings of one epoch show how fast this machine is.
    pub(super) fn sizes(&self, scope: &Scope) -> Result<SearchSizes> {
        let as_written = SearchSizes { epochs: self.spec.train.epochs, batch: None };
        let Some(time) = self.spec.time else { return Ok(as_written) };
        let known = self.pace.measured(|measured| measured.sizes);
        if known.is_some() || self.pace.finish {
            return Ok(known.unwrap_or(as_written));
        }
        let all = self.spec.starts.iter().copied().chain(self.typical_genomes());
        let mut typical =
            Vec::from_iter(all.filter(|genome| self.spec.constraints.violation(&self.size(genome)) == 0.0));
        typical.extend(typical.is_empty().then(|| self.spec.space.first()));
        let (width, mut epochs) = (scope.width(), as_written.epochs);
        if time.sets_trial_epochs {
            // With a seed of their own, they cannot come from the cache.
            let (jobs, purpose) =
                (typical.iter().map(|&genome| self.trial(genome, &[1])), self.facts().key().to_string());
            let jobs = Vec::from_iter(jobs.map(|job| reseeded(job, &purpose, 0)));
            let probes = &jobs[..width.min(jobs.len())];
            probes.iter().zip(scope.run(probes)?).for_each(|(job, done)| _ = self.pace.time(job, &done));

            let slowness = self.pace.slowness();
            let epoch = slowness * mean(jobs.iter().map(Job::seconds)).unwrap_or(1.0);
            let in_a_row = (self.pace.seconds().1 - self.seconds_after(typical[0], &[0], slowness, scope)) / epoch;
            let affordable = (in_a_row / TRIALS_IN_A_ROW).min(in_a_row * width as f64 / TRIALS_IN_ALL);
            epochs = affordable.min(MAX_TRIAL_EPOCHS).min(self.final_epochs() as f64).max(1.0) as usize;
        }
        let fills_workers = self.spec.optimizer.kind == OptimizerKind::Bayes && width > 3;
        let sizes = SearchSizes { epochs, batch: fills_workers.then_some((4 * width).min(256)) };
        self.pace.measured(|measured| measured.sizes = Some(sizes));
        self.pace.save(false, scope).map(|()| sizes)
    }
}
