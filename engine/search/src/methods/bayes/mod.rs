//! Model-based search. A Gaussian process learns only the part of the fitness that training decides; the cost factor
//! and the constraints are known beforehand. Candidates that are unlikely to join the leaders stop early.

mod forecast;
mod surrogate;

use std::collections::HashSet;

use rand::RngExt;
use rand::seq::{IndexedRandom, index};

use super::{Cube, Method, Point, Previewer, Proposal, Standing};
use crate::{Outcome, Preview, Settings, Space, Trial};
use forecast::Forecast;
use surrogate::{Kernel, Observation, Site, Surrogate};

/// Untried candidates that the model compares in each iteration: drawn at random, and near the leaders.
const POOL_RANDOM: usize = 64;
const POOL_NEIGHBOURS: usize = 256;
const PARENTS: usize = 8;
/// A training goes on while it may yet rank among this many of the fittest.
const LEADERS: usize = 3;
/// The model's cost is cubic in its observations, so it keeps the better half of this many and the latest.
const MAX_OBSERVATIONS: usize = 256;

struct Record {
    site: Site,
    trial: Trial,
}

pub(super) struct Bayes {
    cube: Cube,
    axes: Vec<usize>,
    warmup: usize,
    batch: Option<usize>,
    prune: bool,
    kernel: Kernel,
    /// The number of records at which the kernel is tuned next.
    next_tuning: usize,
    /// Every feasible trial.
    records: Vec<Record>,
    /// The least infeasible site so far, whose neighbours are tried while nothing is feasible.
    nearest_miss: Option<(Standing, Site)>,
    asked: Vec<Site>,
}

impl Bayes {
    pub fn new(settings: &Settings, space: &Space, cube: Cube) -> Self {
        Self {
            cube,
            axes: space.axes(),
            warmup: settings.warmup.unwrap_or(settings.batch.unwrap_or(0).max(12)),
            batch: settings.batch,
            prune: settings.prune.unwrap_or(true),
            kernel: Kernel::new(space.axes()),
            next_tuning: 0,
            records: Vec::new(),
            nearest_miss: None,
            asked: Vec::new(),
        }
    }

    /// The default starts small, while each result still changes the model much, and grows until it fills a GPU.
    fn batch(&self) -> usize {
        self.batch.unwrap_or((self.records.len() / 3).clamp(4, 16))
    }

    fn centre(&self, choices: &[usize]) -> Point {
        choices.iter().zip(&self.axes).map(|(&choice, &count)| (choice as f64 + 0.5) / count as f64).collect()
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

    /// Distinct untried candidates, the random ones first.
    fn pool(&mut self, random: usize, parents: &[Vec<usize>], preview: &mut Previewer) -> Vec<(Site, Preview)> {
        let mut drawn: Vec<Vec<usize>> = Vec::new();
        for _ in 0..random {
            drawn.push(self.axes.iter().map(|&count| self.cube.rng.random_range(0..count)).collect());
        }
        for _ in 0..POOL_NEIGHBOURS {
            let Some(parent) = parents.choose(&mut self.cube.rng) else { break };
            drawn.push(self.neighbour(parent));
        }
        let mut distinct = HashSet::new();
        drawn.retain(|choices| distinct.insert(choices.clone()));
        let previewed = |choices: Vec<usize>| {
            let preview = preview(&self.centre(&choices))?;
            Some((Site { choices, log_cost: preview.cost.ln() }, preview))
        };
        drawn.into_iter().filter_map(previewed).collect()
    }

    /// Random candidates, for as long as there is too little to learn from or nothing feasible near the leaders.
    fn explore(&mut self, preview: &mut Previewer) -> Vec<(Site, Vec<f64>)> {
        let wanted = self.warmup.saturating_sub(self.records.len()).max(self.batch().min(self.warmup));
        let known = self.records.iter().map(|record| &record.site).chain(self.nearest_miss.iter().map(|miss| &miss.1));
        let parents: Vec<_> = known.map(|site| site.choices.clone()).collect();
        let mut pool = self.pool(POOL_RANDOM.max(4 * wanted), &parents, preview);
        if pool.iter().any(|(_, preview)| preview.violation <= 0.0) {
            pool.retain(|(_, preview)| preview.violation <= 0.0);
            pool.truncate(wanted);
        }
        pool.into_iter().map(|(site, _)| (site, Vec::new())).collect()
    }

    /// The most promising candidates and their cutoffs; `None` if there is no model or no feasible candidate.
    fn exploit(&mut self, preview: &mut Previewer) -> Option<Vec<(Site, Vec<f64>)>> {
        let forecast = Forecast::fit(&self.records.iter().map(|record| &record.trial).collect::<Vec<_>>())?;
        let observations = self.observations(&forecast);
        if self.records.len() >= self.next_tuning {
            self.kernel.tune(&observations);
            self.next_tuning = self.records.len() + self.records.len() / 4;
        }
        let surrogate = Surrogate::fit(self.kernel.clone(), observations)?;
        let parents: Vec<_> = surrogate.leaders(PARENTS).map(|site| site.choices.clone()).collect();
        let mut pool = self.pool(POOL_RANDOM.max(self.batch()), &parents, preview);
        pool.retain(|(_, preview)| preview.violation <= 0.0);
        let offers: Vec<_> = pool.iter().map(|(site, preview)| (site, forecast.known_part(preview))).collect();
        let with_cutoffs = |index: usize| {
            let (site, preview) = &pool[index];
            (site.clone(), if self.prune { forecast.cutoffs(preview, LEADERS) } else { Vec::new() })
        };
        (!pool.is_empty()).then(|| surrogate.choose(&offers, self.batch()).into_iter().map(with_cutoffs).collect())
    }

    fn observations(&self, forecast: &Forecast) -> Vec<Observation> {
        let observe = |Record { site, trial }: &Record| {
            let (value, variance) = forecast.unknown_part(trial);
            Observation { site: site.clone(), value, variance, known_part: forecast.known_part(&trial.preview) }
        };
        let mut observations: Vec<_> = self.records.iter().map(observe).collect();
        if observations.len() > MAX_OBSERVATIONS {
            let latest = observations.split_off(observations.len() - MAX_OBSERVATIONS / 2);
            observations.sort_by(|a, b| (a.value + a.known_part).total_cmp(&(b.value + b.known_part)));
            observations.truncate(MAX_OBSERVATIONS / 2);
            observations.extend(latest);
        }
        observations
    }
}

impl Method for Bayes {
    fn ask(&mut self, preview: &mut Previewer) -> Vec<Proposal> {
        let modelled = if self.records.len() >= self.warmup { self.exploit(preview) } else { None };
        let chosen = modelled.unwrap_or_else(|| self.explore(preview));
        self.asked = chosen.iter().map(|(site, _)| site.clone()).collect();
        if chosen.is_empty() {
            // Hardly anything is left untried. The driver counts these towards its stop.
            return super::propose(&self.cube.points(POOL_NEIGHBOURS));
        }
        chosen.into_iter().map(|(site, cutoffs)| Proposal { point: self.centre(&site.choices), cutoffs }).collect()
    }

    fn tell(&mut self, trials: &[&Trial]) {
        for (site, &trial) in self.asked.drain(..).zip(trials) {
            let standing = Standing::of(trial);
            if trial.outcome != Outcome::Infeasible {
                self.records.push(Record { site, trial: trial.clone() });
            } else if self.nearest_miss.as_ref().is_none_or(|(nearest, _)| standing < *nearest) {
                self.nearest_miss = Some((standing, site));
            }
        }
    }
}
