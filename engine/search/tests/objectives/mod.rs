//! Stand-ins for training.

use std::convert::Infallible;

use engine_search::{Candidate, Objective, Outcome, Preview, Request};
use rand::RngExt;
use rand_distr::StandardNormal;

pub const THESIS_GENES: [usize; 13] = [4, 4, 4, 4, 4, 4, 3, 3, 3, 3, 3, 3, 4];
pub const LISTED: [&str; 3] = ["0000000000000", "3333332222223", "1111110111101"];

pub fn choices(candidate: &Candidate) -> Vec<usize> {
    match candidate {
        Candidate::Choices(choices) => choices.clone(),
        Candidate::Listed(index) => LISTED[*index].bytes().map(|digit| usize::from(digit - b'0')).collect(),
    }
}

/// A function on a grid over the unit cube.
pub struct Function {
    levels: usize,
    function: fn(&[f64]) -> f64,
}

impl Function {
    pub fn new(levels: usize, function: fn(&[f64]) -> f64) -> Self {
        Self { levels, function }
    }
}

impl Objective for Function {
    type Error = Infallible;

    fn preview(&self, _: &Candidate) -> Preview {
        Preview { violation: 0.0, cost: 1.0, cost_factor: 1.0 }
    }

    fn train(&mut self, batch: &[Request]) -> Result<Vec<Outcome>, Infallible> {
        let outcome = |request: &Request| {
            let x: Vec<f64> =
                choices(&request.candidate).iter().map(|&c| c as f64 / (self.levels - 1) as f64).collect();
            let value = (self.function)(&x);
            Outcome::Ok { fitness: value, error: value, curve: vec![value] }
        };
        Ok(batch.iter().map(outcome).collect())
    }
}

/// Mimics the thesis' space: blocks and kernels that interact, larger heads that do better, seed noise of 2%, and
/// six epochs whose first ones are a noisy and biased guide to the last.
pub struct Heads {
    landscape: u64,
    max_mflops: f64,
    early_noise: f64,
    pub batches: Vec<usize>,
    pub epochs: usize,
}

impl Heads {
    pub fn new(landscape: u64) -> Self {
        Self { landscape, max_mflops: f64::INFINITY, early_noise: 0.04, batches: Vec::new(), epochs: 0 }
    }

    pub fn limited_to(self, max_mflops: f64) -> Self {
        Self { max_mflops, ..self }
    }

    /// Makes the first epochs say next to nothing about the last.
    pub fn erratic(self) -> Self {
        Self { early_noise: 0.4, ..self }
    }

    pub fn mflops(choices: &[usize]) -> f64 {
        let block = |b: usize| [2.0, 1.0, 2.5, 1.5][choices[b]] * [1.0, 4.0, 9.0][choices[6 + b]];
        (0.4 + 0.025 * (0..6).map(block).sum::<f64>()) * f64::from(1 << choices[12])
    }

    pub fn true_error(&self, choices: &[usize]) -> f64 {
        let block = |b: usize| {
            let (kind, kernel, next) = (choices[b], choices[6 + b], choices[(b + 1) % 6]);
            let alone = 0.03 * self.normal(0, &[b, kind]) + 0.015 * self.normal(1, &[b, kernel]);
            let together = 0.015 * self.normal(2, &[b, kind, kernel]) + 0.01 * self.normal(3, &[b, kind, next]);
            (alone + together) * (1.5 - 0.2 * b as f64)
        };
        let blocks: f64 = (0..6).map(block).sum();
        5.0 * (blocks + 0.3 / Self::mflops(choices).sqrt()).exp()
    }

    pub fn true_fitness(&self, choices: &[usize]) -> f64 {
        self.true_error(choices) * cost_factor(Self::mflops(choices))
    }

    fn normal(&self, stream: usize, key: &[usize]) -> f64 {
        let name = format!("{} {stream} {key:?}", self.landscape);
        engine_task::random::stream(0, &name).sample(StandardNormal)
    }

    fn outcome(&mut self, request: &Request) -> Outcome {
        let choices = choices(&request.candidate);
        let error = self.true_error(&choices) * (0.02 * self.normal(4, &choices)).exp();
        let slowness = 0.5 + 0.04 * self.normal(5, &choices[..2]);
        let after = |epoch: usize| {
            let still_to_learn = ((5 - epoch) as f64 / 5.0).powi(2);
            error * (still_to_learn * (slowness + self.early_noise * self.normal(6 + epoch, &choices))).exp()
        };
        let mut curve: Vec<f64> = (0..6).map(after).collect();
        let last_epoch = curve.iter().zip(&request.cutoffs).position(|(error, cutoff)| error > cutoff);
        curve.truncate(last_epoch.map_or(6, |epoch| epoch + 1));
        self.epochs += curve.len();
        match last_epoch {
            Some(_) => Outcome::Pruned { curve },
            None => Outcome::Ok { fitness: error * cost_factor(Self::mflops(&choices)), error, curve },
        }
    }
}

fn cost_factor(mflops: f64) -> f64 {
    (mflops / 10.0).powf(0.06)
}

impl Objective for Heads {
    type Error = Infallible;

    fn preview(&self, candidate: &Candidate) -> Preview {
        let cost = Self::mflops(&choices(candidate));
        Preview { violation: (cost / self.max_mflops - 1.0).max(0.0), cost, cost_factor: cost_factor(cost) }
    }

    fn train(&mut self, batch: &[Request]) -> Result<Vec<Outcome>, Infallible> {
        self.batches.push(batch.len());
        Ok(batch.iter().map(|request| self.outcome(request)).collect())
    }
}
