//! A Gaussian process over genes and rungs. It learns how far each rung foretells the next, so it can tell what a
//! long training will give from short ones, even where those favour what learns fast.

use nalgebra::{Cholesky, DMatrix, DVector, Dyn};

/// A candidate's lower confidence bound lies this many standard deviations below its expected fitness.
const BOUND_DEVIATIONS: f64 = 1.0;
const TUNING_STEPS: usize = 12;
/// The deviation of the normal prior on the logarithm of each of the kernel's parameters.
const PRIOR_WIDTH: f64 = 1.0;
/// The variance of each rung's own level. Only the better candidates reach a higher rung, so its mean says little.
const LEVEL_VARIANCE: f64 = 10.0;

/// A candidate as an input of the Gaussian process.
#[derive(Clone)]
pub(super) struct Site {
    pub choices: Vec<usize>,
    pub log_cost: f64,
    /// The part of the fitness that is known before training, and that is not modelled.
    pub known_part: f64,
}

pub(super) struct Observation {
    pub site: Site,
    pub rung: usize,
    /// The modelled part of the fitness.
    pub value: f64,
}

/// The covariance of standardised values is `sqrt(signal * signal') * exp(-fading between the rungs) * (exp(-sum of
/// weight * distance) + luck)`, plus `noise`. Luck is what a training keeps from its seed through all of its rungs.
#[derive(Clone)]
pub(super) struct Kernel {
    /// The weight of each gene and of the cost; the luck; and for each rung its signal, noise and fading.
    parameters: Vec<f64>,
    prior: Vec<f64>,
    /// For each gene, the distance of choices that lie so many apart. Half of it is that they differ, and half how far:
    /// some genes are ordered, some not.
    gaps: Vec<Vec<f64>>,
    /// The genes whose effect at one rung says nothing of their effect at another.
    pub separate_by_rung: Vec<usize>,
}

impl Kernel {
    pub fn new(axes: &[usize], rungs: usize) -> Self {
        // Small weights with a strong signal expect the genes' effects to add up, more or less.
        let mut prior = vec![0.5 / axes.len() as f64; axes.len()];
        prior.extend([0.02, 0.02]);
        for below_top in (0..rungs).rev() {
            // Shorter trainings are noisier, and foretell less.
            let doubt = 1.5_f64.powi(below_top as i32);
            prior.extend([2.0, 0.1 * doubt, 0.4 * doubt]);
        }
        let gap =
            |apart: usize, count: usize| if apart == 0 { 0.0 } else { 0.5 + 0.5 * apart as f64 / (count - 1) as f64 };
        let gaps = axes.iter().map(|&count| (0..count).map(|apart| gap(apart, count)).collect()).collect();
        Self { gaps, parameters: prior.clone(), prior, separate_by_rung: Vec::new() }
    }

    // The places of the parameters.
    fn luck(&self) -> usize {
        self.gaps.len() + 1
    }

    fn signal(&self, rung: usize) -> usize {
        self.luck() + 1 + 3 * rung
    }

    fn noise(&self, rung: usize) -> usize {
        self.signal(rung) + 1
    }

    fn fadings(&self, a: usize, b: usize) -> impl Iterator<Item = usize> {
        (a.min(b)..a.max(b)).map(|rung| self.signal(rung) + 2)
    }

    fn distances(&self, (a, rung_a): (&Site, usize), (b, rung_b): (&Site, usize)) -> impl Iterator<Item = f64> {
        let gene = move |(axis, gaps): (usize, &Vec<f64>)| {
            let is_separate = rung_a != rung_b && self.separate_by_rung.contains(&axis);
            if is_separate { gaps[gaps.len() - 1] } else { gaps[a.choices[axis].abs_diff(b.choices[axis])] }
        };
        self.gaps.iter().enumerate().map(gene).chain([(a.log_cost - b.log_cost).powi(2)])
    }

    /// The covariance that comes of the genes, and that which comes of luck.
    fn parts(&self, (a, rung_a): (&Site, usize), (b, rung_b): (&Site, usize)) -> [f64; 2] {
        let parameters = &self.parameters;
        let distances = self.distances((a, rung_a), (b, rung_b));
        let distance: f64 = distances.zip(parameters).map(|(distance, weight)| distance * weight).sum();
        let fading: f64 = self.fadings(rung_a, rung_b).map(|place| parameters[place]).sum();
        let signal = (parameters[self.signal(rung_a)] * parameters[self.signal(rung_b)]).sqrt();
        let is_same = a.log_cost == b.log_cost && a.choices == b.choices;
        let luck = if is_same { signal * (-fading).exp() * parameters[self.luck()] } else { 0.0 };
        [signal * (-fading - distance).exp(), luck]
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
        let pull_to_prior = |(parameter, prior): (&f64, &f64)| (prior / parameter).ln() / PRIOR_WIDTH.powi(2);
        let mut gradient: Vec<f64> = self.parameters.iter().zip(&self.prior).map(pull_to_prior).collect();
        for (i, a) in observations.iter().enumerate() {
            gradient[self.noise(a.rung)] += 0.5 * sensitivity[(i, i)] * self.parameters[self.noise(a.rung)];
            for (j, b) in observations[..=i].iter().enumerate() {
                let share = sensitivity[(j, i)] * if i == j { 0.5 } else { 1.0 };
                let [genes, luck] = self.parts((&a.site, a.rung), (&b.site, b.rung)).map(|part| share * part);
                for (axis, distance) in self.distances((&a.site, a.rung), (&b.site, b.rung)).enumerate() {
                    gradient[axis] -= genes * distance * self.parameters[axis];
                }
                gradient[self.luck()] += luck;
                gradient[self.signal(a.rung)] += 0.5 * (genes + luck);
                gradient[self.signal(b.rung)] += 0.5 * (genes + luck);
                for place in self.fadings(a.rung, b.rung) {
                    gradient[place] -= (genes + luck) * self.parameters[place];
                }
            }
        }
        Some(gradient)
    }
}

/// The linear algebra of conditioning on observations.
struct Fit {
    deviation: f64,
    factor: Cholesky<f64, Dyn>,
    weights: DVector<f64>,
}

impl Fit {
    fn new(kernel: &Kernel, observations: &[Observation]) -> Option<Self> {
        let n = observations.len();
        let mut sums = vec![(0.0, 0.0); observations.iter().map(|seen| seen.rung).max()? + 1];
        for seen in observations {
            sums[seen.rung] = (sums[seen.rung].0 + seen.value, sums[seen.rung].1 + 1.0);
        }
        let centred = observations.iter().map(|seen| seen.value - sums[seen.rung].0 / sums[seen.rung].1);
        let values = DVector::from_iterator(n, centred);
        let deviation = values.variance().sqrt().max(1e-9);
        let mut covariance = DMatrix::zeros(n, n);
        // The factorisation reads only the lower triangle.
        for (j, a) in observations.iter().enumerate() {
            for (i, b) in observations.iter().enumerate().skip(j) {
                let [genes, luck] = kernel.parts((&a.site, a.rung), (&b.site, b.rung));
                covariance[(i, j)] = genes + luck + if a.rung == b.rung { LEVEL_VARIANCE } else { 0.0 };
            }
            covariance[(j, j)] += kernel.parameters[kernel.noise(a.rung)];
        }
        let factor = covariance.cholesky()?;
        let weights = factor.solve(&(values / deviation));
        Some(Self { deviation, factor, weights })
    }
}

/// What is expected of candidates at one rung, with a fresh seed.
pub(super) struct Surrogate {
    kernel: Kernel,
    observations: Vec<Observation>,
    fit: Fit,
    rung: usize,
}

impl Surrogate {
    pub fn fit(kernel: Kernel, observations: Vec<Observation>, rung: usize) -> Option<Self> {
        Some(Self { fit: Fit::new(&kernel, &observations)?, kernel, observations, rung })
    }

    fn between(&self, a: &Site, b: &Site) -> f64 {
        self.kernel.parts((a, self.rung), (b, self.rung))[0]
    }

    fn covariances(&self, site: &Site) -> DVector<f64> {
        let with = |seen: &Observation| self.kernel.parts((site, self.rung), (&seen.site, seen.rung))[0];
        DVector::from_iterator(self.observations.len(), self.observations.iter().map(with))
    }

    /// The fitness on the model's scale, but for a constant.
    pub fn expected(&self, site: &Site) -> f64 {
        self.fit.deviation * self.covariances(site).dot(&self.fit.weights) + site.known_part
    }

    /// Picks sites by the lower confidence bound of their fitness less the `leader`'s. Each pick shrinks the
    /// uncertainty of similar sites, as if it had been trained, so that a batch is varied.
    pub fn choose(&self, offers: &[&Site], leader: &Site, count: usize) -> Vec<usize> {
        let of_leader = self.covariances(leader);
        let with_leader: Vec<f64> = offers.iter().map(|site| self.between(site, leader)).collect();
        let own = self.between(leader, leader);
        let prior = |i: usize, j: usize| self.between(offers[i], offers[j]) - with_leader[i] - with_leader[j] + own;
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();

        // The posterior covariance of two offers is the prior's minus the dot product of their rows.
        let (mut expected, mut variances, mut explained) = (Vec::new(), Vec::new(), Vec::<Vec<f64>>::new());
        for (index, site) in offers.iter().enumerate() {
            let mut covariances = self.covariances(site) - &of_leader;
            expected
                .push(self.fit.deviation * covariances.dot(&self.fit.weights) + site.known_part - leader.known_part);
            self.fit.factor.l_dirty().solve_lower_triangular_mut(&mut covariances);
            variances.push(prior(index, index) - covariances.norm_squared());
            explained.push(covariances.data.into());
        }
        let noise = self.kernel.parameters[self.kernel.noise(self.rung)];
        let (mut chosen, mut open) = (Vec::new(), Vec::from_iter(0..offers.len()));
        while chosen.len() < count {
            let bound = |i: usize| expected[i] - BOUND_DEVIATIONS * self.fit.deviation * variances[i].max(0.0).sqrt();
            let Some(pick) = open.iter().copied().min_by(|&a, &b| bound(a).total_cmp(&bound(b))) else { break };
            chosen.push(pick);
            open.retain(|&index| index != pick);
            let (picked_row, scale) = (explained[pick].clone(), (variances[pick].max(0.0) + noise).sqrt());
            for &index in &open {
                let shared = (prior(index, pick) - dot(&explained[index], &picked_row)) / scale;
                variances[index] -= shared * shared;
                explained[index].push(shared);
            }
        }
        chosen
    }
}
