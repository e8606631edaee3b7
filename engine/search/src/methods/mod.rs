//! The optimisers. Each proposes points of the unit cube and is told how they fared.

mod bayes;
mod bobyqa;
mod cma_es;
mod ga;
mod nsga_ii;
mod pso;

use std::cmp::Ordering;
use std::collections::VecDeque;

use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rand_distr::StandardNormal;

use crate::{OptimizerKind, Outcome, Preview, Settings, Space, Trial};

pub use bayes::share_promoted;

type Point = Vec<f64>;

/// What the search knows so far.
pub(crate) struct Known<'a> {
    pub trials: &'a [Trial],
    /// Previews the candidate at a point, unless it has been tried.
    pub preview: &'a dyn Fn(&[f64]) -> Option<Preview>,
}

pub(crate) trait Method {
    /// The points of the next iteration; at least one.
    fn ask(&mut self, known: &Known) -> Vec<Point>;

    /// Those of the trials that are `waiting` just below `rung` that are to train on to it.
    fn promote(&mut self, _trials: &[Trial], _rung: usize, waiting: Vec<usize>) -> Vec<usize> {
        waiting
    }

    /// The trial of each point that was asked for, in order. A repeat gets the earlier trial.
    fn tell(&mut self, _: &[&Trial]) {}
}

/// An optimiser in its first state. Each restart has its own random stream.
pub(crate) fn start(settings: &Settings, space: &Space, rungs: usize, restart: usize) -> Box<dyn Method> {
    let rng =
        engine_task::random::stream(settings.seed.unwrap_or(0), &format!("optimiser {} {restart}", settings.kind));
    let starts = space.starts().filter(|_| restart == 0).map(|start| space.centre(&space.on_axes(&start)));
    let cube = Cube { dimensions: space.axes().len(), starts: starts.collect(), rng };
    match settings.kind {
        OptimizerKind::Bayes => Box::new(bayes::Bayes::new(settings, space, rungs, cube)),
        OptimizerKind::Ga => Box::new(ga::Ga::new(settings, cube)),
        OptimizerKind::CmaEs => Box::new(cma_es::CmaEs::new(settings, cube)),
        OptimizerKind::Pso => Box::new(pso::Pso::new(settings, cube)),
        OptimizerKind::Bobyqa => Box::new(bobyqa::MultiStart::new(settings, cube)),
        OptimizerKind::NsgaIi => Box::new(nsga_ii::NsgaII::new(settings, cube)),
        // A list proposes nothing: the driver walks it.
        OptimizerKind::Random | OptimizerKind::List => Box::new(Random { population: settings.population(), cube }),
    }
}

/// The unit cube and the random stream of one optimiser.
struct Cube {
    dimensions: usize,
    starts: VecDeque<Point>,
    rng: ChaCha8Rng,
}

impl Cube {
    fn point(&mut self) -> Point {
        (0..self.dimensions).map(|_| self.rng.random()).collect()
    }

    /// Where to begin: at the next start, and after those at random.
    fn origin(&mut self) -> Point {
        self.starts.pop_front().unwrap_or_else(|| self.point())
    }

    fn origins(&mut self, count: usize) -> Vec<Point> {
        (0..count).map(|_| self.origin()).collect()
    }

    fn normal(&mut self) -> f64 {
        self.rng.sample(StandardNormal)
    }

    /// Gaussian mutation of each coordinate with the given chance, clamped to the cube.
    fn mutate(&mut self, mut point: Point, chance: f64, sigma: f64) -> Point {
        for x in &mut point {
            if self.rng.random_bool(chance) {
                *x = (*x + sigma * self.normal()).clamp(0.0, 1.0);
            }
        }
        point
    }
}

/// How well a trial did; lower is better, and the variants are in order.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
enum Standing {
    Fitness(f64),
    Unfinished,
    Violation(f64),
}

impl Standing {
    const WORST: Self = Self::Violation(f64::INFINITY);

    fn of(trial: &Trial) -> Self {
        match trial.outcome {
            Outcome::Ok { fitness, .. } => Self::Fitness(fitness),
            Outcome::Pruned | Outcome::Diverged | Outcome::Rejected => Self::Unfinished,
            Outcome::Infeasible => Self::Violation(trial.preview.violation.min(f64::MAX)),
        }
    }

    /// A total order, since neither kind of number can be NaN.
    fn order(&self, other: &Self) -> Ordering {
        self.partial_cmp(other).unwrap_or(Ordering::Equal)
    }
}

struct Random {
    population: usize,
    cube: Cube,
}

impl Method for Random {
    fn ask(&mut self, _: &Known) -> Vec<Point> {
        self.cube.origins(self.population)
    }
}
