//! The thesis' genetic algorithm: elitism, tournaments and Gaussian mutation, with no crossover.

use rand::seq::index;

use super::{Cube, Known, Method, Point, Standing};
use crate::{Settings, Trial};

pub(super) struct Ga {
    cube: Cube,
    size: usize,
    tournament: usize,
    mutation: f64,
    sigma: f64,
    /// The fittest first.
    population: Vec<(Point, Standing)>,
    children: Vec<Point>,
}

impl Ga {
    pub fn new(settings: &Settings, mut cube: Cube) -> Self {
        let size = settings.population();
        Self {
            children: cube.origins(size),
            cube,
            size,
            tournament: settings.tournament.unwrap_or(3).min(size),
            mutation: settings.mutation.unwrap_or(0.3),
            sigma: settings.sigma(),
            population: Vec::new(),
        }
    }

    fn child(&mut self) -> Point {
        let rivals = index::sample(&mut self.cube.rng, self.size, self.tournament);
        let winner = rivals.iter().min().unwrap_or(0);
        self.cube.mutate(self.population[winner].0.clone(), self.mutation, self.sigma)
    }
}

impl Method for Ga {
    fn ask(&mut self, _: &Known) -> Vec<Point> {
        self.children.clone()
    }

    fn tell(&mut self, trials: &[&Trial]) {
        self.population.extend(self.children.drain(..).zip(trials.iter().map(|trial| Standing::of(trial))));
        self.population.sort_by(|a, b| a.1.order(&b.1));
        let survivors = self.size.div_ceil(2);
        self.children = (survivors..self.size).map(|_| self.child()).collect();
        self.population.truncate(survivors);
    }
}
