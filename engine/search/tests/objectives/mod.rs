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
        Preview { violation: 0.0, cost: 1.0, cost_factor: 1.0, identity: None }
    }

    fn train(&mut self, batch: &[Request]) -> Result<Vec<Option<Outcome>>, Infallible> {
        let outcome = |request: &Request| {
            let x: Vec<f64> =
                choices(&request.candidate).iter().map(|&c| c as f64 / (self.levels - 1) as f64).collect();
            let value = (self.function)(&x);
            Some(Outcome::Ok { fitness: value, error: value })
        };
        Ok(batch.iter().map(outcome).collect())
    }
}

/// The first gene raises the error of short trainings, and lowers that of full ones. The others raise both.
pub struct Regularised;

impl Objective for Regularised {
    type Error = Infallible;

    fn rungs(&self) -> usize {
        4
    }

    fn preview(&self, _: &Candidate) -> Preview {
        Preview { violation: 0.0, cost: 1.0, cost_factor: 1.0, identity: None }
    }

    fn train(&mut self, batch: &[Request]) -> Result<Vec<Option<Outcome>>, Infallible> {
        let outcome = |Request { candidate, rung, .. }: &Request| {
            let choices = choices(candidate);
            let others = 0.03 * choices[1..].iter().sum::<usize>() as f64;
            let error = ([0.15, 0.12, 0.06, -0.03][*rung] * choices[0] as f64 + others).exp();
            Some(Outcome::Ok { fitness: error, error })
        };
        Ok(batch.iter().map(outcome).collect())
    }
}

/// Mimics the thesis' space: blocks and kernels that interact, larger heads that do better, seed noise of 2%, and
/// rungs whose first ones are a noisy and biased guide to the last.
pub struct Heads {
    landscape: u64,
    max_mflops: f64,
    /// Screening turns away what is above this.
    hidden_limit: f64,
    rungs: usize,
    /// Further requests are left out.
    requests_left: usize,
    pub batches: Vec<usize>,
    /// How many trainings ended at each rung.
    pub reached: [usize; 4],
}

impl Heads {
    pub fn new(landscape: u64) -> Self {
        let (max_mflops, hidden_limit, requests_left) = (f64::INFINITY, f64::INFINITY, usize::MAX);
        Self { landscape, max_mflops, hidden_limit, rungs: 1, requests_left, batches: Vec::new(), reached: [0; 4] }
    }

    pub fn limited_to(self, max_mflops: f64) -> Self {
        Self { max_mflops, ..self }
    }

    pub fn screened_at(self, hidden_limit: f64) -> Self {
        Self { hidden_limit, ..self }
    }

    pub fn with_rungs(self) -> Self {
        Self { rungs: 4, ..self }
    }

    pub fn cut_after(self, requests_left: usize) -> Self {
        Self { requests_left, ..self }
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

    fn outcome(&mut self, request: &Request) -> Option<Outcome> {
        self.requests_left = self.requests_left.checked_sub(1)?;
        self.reached[request.rung] += 1;
        let choices = choices(&request.candidate);
        let slowness = 0.5 + 0.04 * self.normal(5, &choices[..2]) + 0.04 * self.normal(6 + request.rung, &choices);
        let still_to_learn = (self.rungs - 1 - request.rung) as f64 / 3.0;
        let error = self.true_error(&choices) * (0.02 * self.normal(4, &choices) + still_to_learn * slowness).exp();
        Some(Outcome::Ok { fitness: error * cost_factor(Self::mflops(&choices)), error })
    }
}

fn cost_factor(mflops: f64) -> f64 {
    (mflops / 10.0).powf(0.06)
}

impl Objective for Heads {
    type Error = Infallible;

    fn preview(&self, candidate: &Candidate) -> Preview {
        let cost = Self::mflops(&choices(candidate));
        Preview {
            violation: (cost / self.max_mflops - 1.0).max(0.0),
            cost,
            cost_factor: cost_factor(cost),
            identity: None,
        }
    }

    fn rungs(&self) -> usize {
        self.rungs
    }

    fn screen(&mut self, _: &Candidate, preview: &mut Preview) -> Result<Option<Outcome>, Infallible> {
        Ok((preview.cost > self.hidden_limit).then_some(Outcome::Rejected))
    }

    fn train(&mut self, batch: &[Request]) -> Result<Vec<Option<Outcome>>, Infallible> {
        self.batches.push(batch.len());
        Ok(batch.iter().map(|request| self.outcome(request)).collect())
    }
}
