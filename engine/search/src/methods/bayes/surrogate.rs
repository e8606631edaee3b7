//! A Gaussian process over genes.

use nalgebra::{Cholesky, DMatrix, DVector, Dyn};

/// A candidate's lower confidence bound lies this many standard deviations below its expected fitness.
const BOUND_DEVIATIONS: f64 = 1.5;
const TUNING_STEPS: usize = 12;
/// The deviation of the normal prior on the logarithm of each of the kernel's parameters.
const PRIOR_WIDTH: f64 = 1.0;

/// A candidate as an input of the Gaussian process.
#[derive(Clone)]
pub(super) struct Site {
    pub choices: Vec<usize>,
    pub log_cost: f64,
}

pub(super) struct Observation {
    pub site: Site,
    /// The modelled part of the fitness.
    pub value: f64,
    /// The value's uncertainty beyond seed noise.
    pub variance: f64,
    /// The rest of the fitness.
    pub known_part: f64,
}

/// `signal * exp(-sum of weight * distance)`, over the genes and the cost, plus `noise`, for standardised values.
#[derive(Clone)]
pub(super) struct Kernel {
    /// The weight of each gene and of the cost, then the signal and the noise.
    parameters: Vec<f64>,
    prior: Vec<f64>,
    /// For each gene, the distance of choices that lie so many apart. Half of it is that they differ, and half how far:
    /// some genes are ordered, some not.
    gaps: Vec<Vec<f64>>,
}

impl Kernel {
    pub fn new(axes: Vec<usize>) -> Self {
        // Small weights with a strong signal expect the genes' effects to add up, more or less.
        let mut prior = vec![0.5 / axes.len() as f64; axes.len()];
        prior.extend([0.02, 2.0, 0.1]);
        let gaps = |count: usize| {
            (0..count).map(move |apart| if apart == 0 { 0.0 } else { 0.5 + 0.5 * apart as f64 / (count - 1) as f64 })
        };
        Self { gaps: axes.iter().map(|&count| gaps(count).collect()).collect(), parameters: prior.clone(), prior }
    }

    fn signal(&self) -> f64 {
        self.parameters[self.gaps.len() + 1]
    }

    fn noise(&self) -> f64 {
        self.parameters[self.gaps.len() + 2]
    }

    fn distances(&self, a: &Site, b: &Site) -> impl Iterator<Item = f64> {
        let gene = |((&a, &b), gaps): ((&usize, &usize), &Vec<f64>)| gaps[a.abs_diff(b)];
        a.choices.iter().zip(&b.choices).zip(&self.gaps).map(gene).chain([(a.log_cost - b.log_cost).powi(2)])
    }

    fn between(&self, a: &Site, b: &Site) -> f64 {
        let distance: f64 =
            self.distances(a, b).zip(&self.parameters).map(|(distance, weight)| distance * weight).sum();
        self.signal() * (-distance).exp()
    }

    /// Climbs the posterior of the parameters' logarithms by Rprop, which needs only the gradient's signs.
    pub fn tune(&mut self, observations: &[Observation]) {
        let mut steps = vec![0.3_f64; self.parameters.len()];
        for _ in 0..TUNING_STEPS {
            let Some(gradient) = self.gradient(observations) else { return };
            for ((parameter, step), slope) in self.parameters.iter_mut().zip(&mut steps).zip(gradient) {
                *step = if slope * *step > 0.0 { (*step * 1.2).clamp(-0.5, 0.5) } else { *step * -0.5 };
                *parameter = (*parameter * step.exp()).clamp(1e-4, 1e2);
            }
        }
    }

    fn gradient(&self, observations: &[Observation]) -> Option<Vec<f64>> {
        let fit = Fit::new(self, observations)?;
        let sensitivity = &fit.weights * fit.weights.transpose() - fit.factor.inverse();
        let (signal, noise) = (self.gaps.len() + 1, self.gaps.len() + 2);
        let pull_to_prior = |(parameter, prior): (&f64, &f64)| (prior / parameter).ln() / PRIOR_WIDTH.powi(2);
        let mut gradient: Vec<f64> = self.parameters.iter().zip(&self.prior).map(pull_to_prior).collect();
        for (i, a) in observations.iter().enumerate() {
            gradient[signal] += 0.5 * sensitivity[(i, i)] * self.signal();
            gradient[noise] += 0.5 * sensitivity[(i, i)] * self.noise();
            for (j, b) in observations[..i].iter().enumerate() {
                let share = sensitivity[(i, j)] * self.between(&a.site, &b.site);
                gradient[signal] += share;
                for (axis, distance) in self.distances(&a.site, &b.site).enumerate() {
                    gradient[axis] -= share * distance * self.parameters[axis];
                }
            }
        }
        Some(gradient)
    }
}

/// The linear algebra of conditioning on observations.
struct Fit {
    mean: f64,
    deviation: f64,
    factor: Cholesky<f64, Dyn>,
    weights: DVector<f64>,
}

impl Fit {
    fn new(kernel: &Kernel, observations: &[Observation]) -> Option<Self> {
        let n = observations.len();
        let values = DVector::from_iterator(n, observations.iter().map(|observation| observation.value));
        let (mean, deviation) = (values.mean(), values.variance().sqrt().max(1e-9));
        let mut covariance = DMatrix::zeros(n, n);
        for (i, a) in observations.iter().enumerate() {
            covariance[(i, i)] = kernel.signal() + kernel.noise() + a.variance / deviation.powi(2);
            // The factorisation reads only the lower triangle.
            for (j, b) in observations[..i].iter().enumerate() {
                covariance[(i, j)] = kernel.between(&a.site, &b.site);
            }
        }
        let factor = covariance.cholesky()?;
        let weights = factor.solve(&values.map(|value| (value - mean) / deviation));
        Some(Self { mean, deviation, factor, weights })
    }
}

pub(super) struct Surrogate {
    kernel: Kernel,
    observations: Vec<Observation>,
    fit: Fit,
}

impl Surrogate {
    pub fn fit(kernel: Kernel, observations: Vec<Observation>) -> Option<Self> {
        Some(Self { fit: Fit::new(&kernel, &observations)?, kernel, observations })
    }

    fn covariances(&self, site: &Site) -> DVector<f64> {
        let with_each = self.observations.iter().map(|observation| self.kernel.between(site, &observation.site));
        DVector::from_iterator(self.observations.len(), with_each)
    }

    fn expected(&self, covariances: &DVector<f64>) -> f64 {
        self.fit.mean + self.fit.deviation * covariances.dot(&self.fit.weights)
    }

    /// The observed sites with the best expected fitness, which a lucky seed sways less than the measured one.
    pub fn leaders(&self, count: usize) -> impl Iterator<Item = &Site> {
        let Fit { deviation, weights, .. } = &self.fit;
        // At an observed site, the weight times the noise is how far the model lies from the measurement.
        let residual =
            |seen: &Observation, weight: f64| weight * (self.kernel.noise() * deviation + seen.variance / deviation);
        let seen = self.observations.iter().zip(weights.iter());
        let mut ranked: Vec<_> =
            seen.map(|(seen, &weight)| (seen.value - residual(seen, weight) + seen.known_part, &seen.site)).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        ranked.into_iter().take(count).map(|(_, site)| site)
    }

    /// Picks among sites, each with its known part, by the lower confidence bound of their fitness. Each pick
    /// shrinks the uncertainty of similar sites, as if it had been trained, so that a batch is varied.
    pub fn choose(&self, offers: &[(&Site, f64)], count: usize) -> Vec<usize> {
        let mut expected = Vec::new();
        // The posterior covariance of two offers is the prior's minus the dot product of their rows.
        let mut explained: Vec<Vec<f64>> = Vec::new();
        for (site, known_part) in offers {
            let mut covariances = self.covariances(site);
            expected.push(self.expected(&covariances) + known_part);
            self.fit.factor.l_dirty().solve_lower_triangular_mut(&mut covariances);
            explained.push(covariances.data.into());
        }
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let mut chosen = Vec::new();
        while chosen.len() < count {
            let variance = |index: usize| (self.kernel.signal() - dot(&explained[index], &explained[index])).max(0.0);
            let bound =
                |index| (index, expected[index] - BOUND_DEVIATIONS * self.fit.deviation * variance(index).sqrt());
            let open = (0..offers.len()).filter(|index| !chosen.contains(index));
            let Some((pick, _)) = open.map(bound).min_by(|a, b| a.1.total_cmp(&b.1)) else { break };
            let (picked_row, scale) = (explained[pick].clone(), (variance(pick) + self.kernel.noise()).sqrt());
            for (row, (site, _)) in explained.iter_mut().zip(offers) {
                row.push((self.kernel.between(site, offers[pick].0) - dot(row, &picked_row)) / scale);
            }
            chosen.push(pick);
        }
        chosen
    }
}
