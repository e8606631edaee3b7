//! CMA-ES with cumulative step-size adaptation and rank-one and rank-mu updates, in Hansen's usual notation.

use nalgebra::{DMatrix, DVector};

use super::{Cube, Known, Method, Point, Standing};
use crate::{Settings, Trial};

/// Keeps the covariance invertible when an axis has collapsed.
const MIN_EIGENVALUE: f64 = 1e-14;
/// Steps much longer than the cube are random search, and would overflow if they kept growing.
const MAX_STEP: f64 = 10.0;

/// Learning rates that follow from the dimension and the population.
struct Rates {
    weights: Vec<f64>,
    mu_eff: f64,
    c_sigma: f64,
    d_sigma: f64,
    c_c: f64,
    c_1: f64,
    c_mu: f64,
    /// The expected length of a standard normal vector.
    chi: f64,
}

impl Rates {
    fn new(n: f64, population: usize) -> Self {
        let raw = (1..=population / 2).map(|rank| ((population + 1) as f64 / 2.0).ln() - (rank as f64).ln());
        let total: f64 = raw.clone().sum();
        let weights: Vec<f64> = raw.map(|weight| weight / total).collect();
        let mu_eff = 1.0 / weights.iter().map(|weight| weight * weight).sum::<f64>();
        let c_sigma = (mu_eff + 2.0) / (n + mu_eff + 5.0);
        let c_1 = 2.0 / ((n + 1.3).powi(2) + mu_eff);
        Self {
            weights,
            mu_eff,
            c_sigma,
            d_sigma: 1.0 + 2.0 * (((mu_eff - 1.0) / (n + 1.0)).sqrt() - 1.0).max(0.0) + c_sigma,
            c_c: (4.0 + mu_eff / n) / (n + 4.0 + 2.0 * mu_eff / n),
            c_1,
            c_mu: (2.0 * (mu_eff - 2.0 + 1.0 / mu_eff) / ((n + 2.0).powi(2) + mu_eff)).min(1.0 - c_1),
            chi: n.sqrt() * (1.0 - 1.0 / (4.0 * n) + 1.0 / (21.0 * n * n)),
        }
    }
}

pub(super) struct CmaEs {
    cube: Cube,
    population: usize,
    rates: Rates,
    generation: i32,
    mean: DVector<f64>,
    sigma: f64,
    covariance: DMatrix<f64>,
    /// The symmetric square root of the covariance.
    root: DMatrix<f64>,
    path_sigma: DVector<f64>,
    path_c: DVector<f64>,
    /// The standard normal vectors behind this generation.
    draws: Vec<DVector<f64>>,
}

impl CmaEs {
    pub fn new(settings: &Settings, mut cube: Cube) -> Self {
        let n = cube.dimensions;
        Self {
            mean: cube.origin().into(),
            cube,
            population: settings.population(),
            rates: Rates::new(n as f64, settings.population()),
            generation: 0,
            sigma: settings.sigma(),
            covariance: DMatrix::identity(n, n),
            root: DMatrix::identity(n, n),
            path_sigma: DVector::zeros(n),
            path_c: DVector::zeros(n),
            draws: Vec::new(),
        }
    }

    fn update(&mut self, ranked: &[usize]) {
        let Rates { ref weights, mu_eff, c_sigma, d_sigma, c_c, c_1, c_mu, chi } = self.rates;
        let n = self.cube.dimensions;
        let mut mean_draw = DVector::zeros(n);
        let mut rank_mu = DMatrix::zeros(n, n);
        for (&index, &weight) in ranked.iter().zip(weights) {
            let step = &self.root * &self.draws[index];
            mean_draw += weight * &self.draws[index];
            rank_mu += weight * &step * step.transpose();
        }
        let mean_step = &self.root * &mean_draw;
        self.mean += self.sigma * &mean_step;
        self.generation += 1;

        self.path_sigma = (1.0 - c_sigma) * &self.path_sigma + (c_sigma * (2.0 - c_sigma) * mu_eff).sqrt() * mean_draw;
        let unbiased_length = self.path_sigma.norm() / (1.0 - (1.0 - c_sigma).powi(2 * self.generation)).sqrt();
        let h_sigma = f64::from(unbiased_length < (1.4 + 2.0 / (n as f64 + 1.0)) * chi);
        self.path_c = (1.0 - c_c) * &self.path_c + h_sigma * (c_c * (2.0 - c_c) * mu_eff).sqrt() * mean_step;

        let kept = 1.0 - c_1 - c_mu + c_1 * (1.0 - h_sigma) * c_c * (2.0 - c_c);
        self.covariance = kept * &self.covariance + c_1 * &self.path_c * self.path_c.transpose() + c_mu * rank_mu;
        self.sigma *= (c_sigma / d_sigma * (self.path_sigma.norm() / chi - 1.0)).exp();

        let mut eigen = self.covariance.clone().symmetric_eigen();
        eigen.eigenvalues.apply(|value| *value = value.max(MIN_EIGENVALUE).sqrt());
        self.sigma = self.sigma.min(MAX_STEP / eigen.eigenvalues.max());
        self.root = eigen.recompose();
    }
}

impl Method for CmaEs {
    fn ask(&mut self, _: &Known) -> Vec<Point> {
        let n = self.cube.dimensions;
        self.draws = (0..self.population).map(|_| DVector::from_fn(n, |_, _| self.cube.normal())).collect();
        let sample =
            |draw: &DVector<f64>| -> Point { (&self.mean + self.sigma * (&self.root * draw)).map(reflect).data.into() };
        self.draws.iter().map(sample).collect()
    }

    fn tell(&mut self, trials: &[&Trial]) {
        let mut ranked: Vec<usize> = (0..trials.len()).collect();
        ranked.sort_by(|&a, &b| Standing::of(trials[a]).order(&Standing::of(trials[b])));
        self.update(&ranked);
    }
}

/// Folds the line into [0, 1]. With clamping, fitness would be flat outside the cube, and the mean would drift.
fn reflect(x: f64) -> f64 {
    1.0 - (x.rem_euclid(2.0) - 1.0).abs()
}
