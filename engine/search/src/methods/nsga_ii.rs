//! NSGA-II (Deb et al. 2002) on error and cost. Crossover is uniform, since genes are categories.

use std::collections::HashSet;

use rand::RngExt;

use super::{Cube, Known, Method, Point, Standing};
use crate::{Candidate, Outcome, Settings, Trial, pareto_front};

struct Individual {
    point: Point,
    candidate: Candidate,
    standing: Standing,
    /// Cost and error, if it trained to the end.
    objectives: Option<[f64; 2]>,
}

pub(super) struct NsgaII {
    cube: Cube,
    size: usize,
    crossover: f64,
    mutation: f64,
    sigma: f64,
    /// By front, and within a front the least crowded first.
    population: Vec<Individual>,
    children: Vec<Point>,
}

impl NsgaII {
    pub fn new(settings: &Settings, mut cube: Cube) -> Self {
        Self {
            children: cube.origins(settings.population()),
            cube,
            size: settings.population(),
            crossover: settings.crossover.unwrap_or(0.9),
            mutation: settings.mutation.unwrap_or(0.2),
            sigma: settings.sigma(),
            population: Vec::new(),
        }
    }

    /// A binary tournament.
    fn parent(&mut self) -> Point {
        let [a, b] = [(); 2].map(|()| self.cube.rng.random_range(0..self.population.len()));
        self.population[a.min(b)].point.clone()
    }

    fn child(&mut self) -> Point {
        let mut child = self.parent();
        if self.cube.rng.random_bool(self.crossover) {
            for (x, other) in child.iter_mut().zip(self.parent()) {
                if self.cube.rng.random() {
                    *x = other;
                }
            }
        }
        self.cube.mutate(child, self.mutation, self.sigma)
    }

    fn select_survivors(&mut self) {
        let mut distinct = HashSet::new();
        let mut rest = std::mem::take(&mut self.population);
        rest.retain(|individual| distinct.insert(individual.candidate.clone()));
        while self.population.len() < self.size {
            let points: Vec<_> = rest.iter().map(|individual| individual.objectives.unwrap_or([f64::NAN; 2])).collect();
            let front = by_crowding(pareto_front(&points), &points);
            if front.is_empty() {
                break;
            }
            let mut slots: Vec<_> = rest.into_iter().map(Some).collect();
            self.population.extend(front.into_iter().filter_map(|index| slots[index].take()));
            rest = slots.into_iter().flatten().collect();
        }
        rest.sort_by(|a, b| a.standing.order(&b.standing));
        self.population.extend(rest);
        self.population.truncate(self.size);
    }
}

/// Reorders a front, which comes sorted along its length, by falling crowding distance.
fn by_crowding(front: Vec<usize>, points: &[[f64; 2]]) -> Vec<usize> {
    let last = front.len().saturating_sub(1);
    let gap = |from: usize, to: usize, axis: usize| (points[front[to]][axis] - points[front[from]][axis]).abs();
    let distance = |place: usize| -> f64 {
        if place == 0 || place == last {
            return f64::INFINITY;
        }
        (0..2).map(|axis| gap(place - 1, place + 1, axis) / gap(0, last, axis).max(f64::MIN_POSITIVE)).sum()
    };
    let mut places: Vec<usize> = (0..front.len()).collect();
    places.sort_by(|&a, &b| distance(b).total_cmp(&distance(a)));
    places.into_iter().map(|place| front[place]).collect()
}

impl Method for NsgaII {
    fn ask(&mut self, _: &Known) -> Vec<Point> {
        self.children.clone()
    }

    fn tell(&mut self, trials: &[&Trial]) {
        for (point, trial) in self.children.drain(..).zip(trials) {
            // Costs span decades, so crowding is measured on their logarithm.
            let objectives = match trial.outcome {
                Outcome::Ok { error, .. } => Some([trial.preview.cost.ln(), error]),
                _ => None,
            };
            let candidate = trial.candidate.clone();
            self.population.push(Individual { point, candidate, standing: Standing::of(trial), objectives });
        }
        self.select_survivors();
        self.children = (0..self.size).map(|_| self.child()).collect();
    }
}
