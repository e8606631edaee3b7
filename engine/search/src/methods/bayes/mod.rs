//! Model-based successive halving. A Gaussian process learns the part of the fitness that training decides; the cost
//! factor and the constraints are known beforehand. Which candidates start and which train on goes
//! by what the model expects of a full training.

mod observations;
mod surrogate;

use std::collections::HashSet;

use rand::RngExt;
use rand::seq::{IndexedRandom, index};

use super::{Cube, Known, Method, Point};
use crate::objective::at_rung;
use crate::{Outcome, Preview, Settings, Space, Trial};
use observations::{Scale, best_and_latest, observations};
use surrogate::{Kernel, Site, Surrogate};

/// Untried candidates that the model compares in each iteration: drawn at random, and near the leaders.
const POOL_RANDOM: usize = 64;
const POOL_NEIGHBOURS: usize = 256;
const PARENTS: usize = 8;
/// The most trials of one rung that the model compares.
const MAX_COMPARED: usize = 256;
const WARMUP: usize = 24;
/// Regularisers slow a short training and may yet help a full one. So from this many full trainings on, those alone
/// judge them.
const FULL_TRAININGS_FOR_REGULARISERS: usize = 3;

/// The share of the candidates just below `rung` that go on to it, of `rungs` in all. The shortest trainings tell poor
/// candidates from good ones, but only full ones tell the good ones apart.
pub fn share_promoted(rung: usize, rungs: usize) -> f64 {
    match rungs - rung {
        1 => 2.0 / 3.0,
        2 => 1.0 / 2.0,
        3 => 1.0 / 6.0,
        _ => 1.0 / 3.0,
    }
}

pub(super) struct Bayes {
    cube: Cube,
    space: Space,
    axes: Vec<usize>,
    rungs: usize,
    warmup: usize,
    batch: Option<usize>,
    kernel: Kernel,
    /// The number of trainings at which the kernel is tuned next.
    next_tuning: usize,
}

impl Bayes {
    pub fn new(settings: &Settings, space: &Space, rungs: usize, cube: Cube) -> Self {
        Self {
            cube,
            space: space.clone(),
            axes: space.axes(),
            rungs,
            warmup: settings.warmup.unwrap_or(settings.batch.unwrap_or(0).max(WARMUP)),
            batch: settings.batch,
            kernel: Kernel::new(&space.axes(), rungs),
            next_tuning: 0,
        }
    }

    /// The default starts small, while each result still changes the model much, and then grows.
    fn batch(&self, started: usize) -> usize {
        self.batch.unwrap_or((started / 3).min(16).max(started / 16).clamp(4, 256))
    }

    /// Changes one to three genes.
    fn neighbour(&mut self, parent: &[usize]) -> Vec<usize> {
        let rng = &mut self.cube.rng;
        let mut choices = parent.to_vec();
        let changes = rng.random_range(1..=3).min(choices.len());
        for axis in index::sample(rng, choices.len(), changes) {
            choices[axis] = (choices[axis] + rng.random_range(1..self.axes[axis])) % self.axes[axis];
        }
        choices
    }

    /// Distinct untried candidates, the random ones first. A second training of the same network would cost time, and
    /// pass off its seed's luck as a finding.
    fn pool(&mut self, wanted: usize, parents: &[Vec<usize>], known: &Known) -> Vec<(Vec<usize>, Preview)> {
        let mut drawn: Vec<Vec<usize>> = Vec::new();
        for _ in 0..POOL_RANDOM.max(2 * wanted) {
            drawn.push(self.axes.iter().map(|&count| self.cube.rng.random_range(0..count)).collect());
        }
        for _ in 0..POOL_NEIGHBOURS.max(2 * wanted) {
            let Some(parent) = parents.choose(&mut self.cube.rng) else { break };
            drawn.push(self.neighbour(parent));
        }
        let mut distinct = HashSet::new();
        drawn.retain(|choices| distinct.insert(choices.clone()));
        let previewed = |choices: Vec<usize>| (known.preview)(&self.space.centre(&choices)).map(|seen| (choices, seen));
        let mut identities: HashSet<_> = known.trials.iter().filter_map(|trial| trial.preview.identity).collect();
        let is_new = |(_, preview): &(_, Preview)| preview.identity.is_none_or(|identity| identities.insert(identity));
        drawn.into_iter().filter_map(previewed).filter(is_new).collect()
    }

    /// Random candidates, for as long as there is too little to learn from or nothing feasible near the leaders. While
    /// none is feasible, the neighbours of the nearest miss are tried.
    fn explore(&mut self, wanted: usize, known: &Known) -> Vec<Vec<usize>> {
        let (misses, feasible): (Vec<_>, Vec<_>) =
            known.trials.iter().partition(|trial| trial.outcome == Outcome::Infeasible);
        let nearest = misses.into_iter().min_by(|a, b| a.preview.violation.total_cmp(&b.preview.violation));
        let parents = feasible.into_iter().chain(nearest).map(|trial| self.space.on_axes(&trial.candidate));
        let mut pool = self.pool(2 * wanted, &Vec::from_iter(parents), known);
        if pool.iter().any(|(_, preview)| preview.violation <= 0.0) {
            pool.retain(|(_, preview)| preview.violation <= 0.0);
            pool.truncate(wanted);
        }
        pool.into_iter().map(|(choices, _)| choices).collect()
    }

    /// The most promising candidates; `None` if there is no model or no feasible candidate.
    fn exploit(&mut self, wanted: usize, known: &Known) -> Option<Vec<Vec<usize>>> {
        let surrogate = self.surrogate(known.trials)?;
        let leaders = self.leaders(&surrogate, known.trials);
        let parents: Vec<_> = leaders.iter().map(|site| site.choices.clone()).collect();
        let (pool, scale) = (self.pool(wanted, &parents, known), Scale::of(known.trials));
        let most = cost_limit(known.trials);
        let feasible = pool.into_iter().filter(|(_, preview)| preview.violation <= 0.0 && preview.cost <= most);
        let offers: Vec<_> = feasible.map(|(choices, preview)| scale.site(choices, &preview)).collect();
        let chosen = surrogate.choose(&Vec::from_iter(&offers), leaders.first()?, wanted);
        (!chosen.is_empty()).then(|| chosen.into_iter().map(|index| offers[index].choices.clone()).collect())
    }

    /// The model of the highest rung; `None` until a training has ended well.
    fn surrogate(&mut self, trials: &[Trial]) -> Option<Surrogate> {
        let observations = observations(trials, &self.space, self.rungs);
        let trainings: usize = trials.iter().map(|trial| trial.rungs.len()).sum();
        if at_rung(trials, self.rungs - 1).len() >= FULL_TRAININGS_FOR_REGULARISERS {
            self.kernel.separate_by_rung = self.space.regulariser_axes();
        }
        if trainings >= self.next_tuning {
            self.kernel.tune(&observations);
            self.next_tuning = trainings + trainings / 4;
        }
        Surrogate::fit(self.kernel.clone(), observations, self.rungs - 1)
    }

    fn sites(&self, trials: &[Trial], indices: &[usize]) -> Vec<Site> {
        let (scale, trials) = (Scale::of(trials), indices.iter().map(|&index| &trials[index]));
        trials.map(|trial| scale.site(self.space.on_axes(&trial.candidate), &trial.preview)).collect()
    }

    /// The best and the latest of those of `indices` that are at `rung`, each with its expected fitness, which a lucky
    /// seed sways less than the measured one.
    fn compare(&self, surrogate: &Surrogate, trials: &[Trial], rung: usize, indices: Vec<usize>) -> Vec<(f64, usize)> {
        let kept = best_and_latest(indices, MAX_COMPARED, |&index| trials[index].rungs[rung]);
        self.sites(trials, &kept).iter().map(|site| surrogate.expected(site)).zip(kept).collect()
    }

    /// From the best expected fitness.
    fn leaders(&self, surrogate: &Surrogate, trials: &[Trial]) -> Vec<Site> {
        let at = |rung: usize| self.compare(surrogate, trials, rung, at_rung(trials, rung));
        self.sites(trials, &lowest(PARENTS, (0..self.rungs).flat_map(at).collect()))
    }
}

fn lowest(count: usize, mut expected: Vec<(f64, usize)>) -> Vec<usize> {
    expected.sort_by(|a, b| a.0.total_cmp(&b.0));
    expected.into_iter().take(count).map(|(_, index)| index).collect()
}

fn was_turned_away(trial: &Trial) -> bool {
    trial.rungs.is_empty() && matches!(trial.outcome, Outcome::Infeasible | Outcome::Rejected)
}

/// How many candidates have been given a training.
fn started(trials: &[Trial]) -> usize {
    trials.iter().filter(|trial| !was_turned_away(trial)).count()
}

/// A limit that no preview shows, such as one on latency, turns away the costly. Candidates then stay near the highest
/// cost that has passed.
fn cost_limit(trials: &[Trial]) -> f64 {
    let highest = |turned_away: bool| {
        let own = trials.iter().filter(|trial| was_turned_away(trial) == turned_away);
        own.map(|trial| trial.preview.cost).fold(0.0, f64::max)
    };
    if highest(true) > highest(false) { 1.15 * highest(false) } else { f64::INFINITY }
}

impl Method for Bayes {
    fn ask(&mut self, known: &Known) -> Vec<Point> {
        let started = started(known.trials);
        let batch = self.batch(started);
        let modelled = if started >= self.warmup { self.exploit(batch, known) } else { None };
        let wanted = if started < self.warmup { self.warmup - started } else { batch };
        let chosen = modelled.unwrap_or_else(|| self.explore(wanted, known));
        if chosen.is_empty() {
            // Hardly anything is left untried. The driver counts these towards its stop.
            return self.cube.origins(POOL_NEIGHBOURS);
        }
        chosen.iter().map(|choices| self.space.centre(choices)).collect()
    }

    /// Starts always go on. They are known to be good in the end, which their first epochs need not show.
    fn promote(&mut self, trials: &[Trial], rung: usize, waiting: Vec<usize>) -> Vec<usize> {
        let starts = self.space.starts().count();
        let (mut promoted, waiting): (Vec<_>, Vec<_>) = waiting.into_iter().partition(|&trial| trial < starts);
        let reached = |rung: usize| trials.iter().skip(starts).filter(|trial| trial.rungs.len() > rung).count();
        let due = (reached(rung - 1) as f64 * share_promoted(rung, self.rungs)).ceil() as usize;
        let due = due.saturating_sub(reached(rung));
        let count = due.min(self.batch(started(trials)).max(self.warmup));
        if let Some(surrogate) = (count > 0).then(|| self.surrogate(trials)).flatten() {
            promoted.extend(lowest(count, self.compare(&surrogate, trials, rung - 1, waiting)));
        }
        promoted
    }
}
