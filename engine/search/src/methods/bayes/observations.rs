//! From trials to what the model learns from.

use super::surrogate::{Observation, Site};
use crate::{Outcome, Preview, Space, Trial};

/// The model's cost is cubic in its observations, so it keeps this many: of each rung the best and the latest.
const MAX_OBSERVATIONS: usize = 256;

/// Fitness is a product, so it is modelled by its logarithm, unless a script has made it zero or negative.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    is_logarithmic: bool,
}

impl Scale {
    pub fn of(trials: &[Trial]) -> Self {
        Self { is_logarithmic: trials.iter().flat_map(|trial| &trial.rungs).all(|&fitness| fitness > 0.0) }
    }

    pub fn site(self, choices: Vec<usize>, preview: &Preview) -> Site {
        Site { choices, log_cost: preview.cost.ln(), known_part: self.known_part(preview) }
    }

    fn known_part(self, preview: &Preview) -> f64 {
        if self.is_logarithmic { preview.cost_factor.ln() } else { 0.0 }
    }

    fn apply(self, fitness: f64) -> f64 {
        if self.is_logarithmic { fitness.ln() } else { fitness }
    }
}

/// The best and the latest of `trials`, which are in order, up to `most` in all.
pub(super) fn best_and_latest<T>(mut trials: Vec<T>, most: usize, fitness: impl Fn(&T) -> f64) -> Vec<T> {
    if trials.len() > most {
        let latest = trials.split_off(trials.len() - most / 2);
        trials.sort_by(|a, b| fitness(a).total_cmp(&fitness(b)));
        trials.truncate(most - latest.len());
        trials.extend(latest);
    }
    trials
}

pub(super) fn observations(trials: &[Trial], space: &Space, rungs: usize) -> Vec<Observation> {
    let (scale, mut observations) = (Scale::of(trials), Vec::new());
    for rung in (0..rungs).rev() {
        let has_failed =
            |trial: &Trial| matches!(trial.outcome, Outcome::Diverged | Outcome::Rejected) && trial.rungs.len() == rung;
        let seen: Vec<_> = trials.iter().filter(|trial| trial.rungs.len() > rung || has_failed(trial)).collect();
        let value = |trial: &Trial| Some(scale.apply(*trial.rungs.get(rung)?) - scale.known_part(&trial.preview));
        let Some(ceiling) = ceiling(seen.iter().filter_map(|trial| value(trial)).collect()) else { continue };
        let share = (MAX_OBSERVATIONS - observations.len()) / (rung + 1);
        let kept = best_and_latest(seen, share, |trial| trial.rungs.get(rung).copied().unwrap_or(f64::INFINITY));
        observations.extend(kept.into_iter().map(|trial| Observation {
            site: scale.site(space.on_axes(&trial.candidate), &trial.preview),
            rung,
            value: value(trial).map_or(ceiling, |value| value.min(ceiling)),
        }));
    }
    observations
}

/// The most that a value counts for, and what a failure counts for. Differences among poor candidates would only
/// distort the fit.
fn ceiling(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let (best, worst) = (*values.first()?, *values.last()?);
    let upper_quartile = values[values.len() * 3 / 4];
    Some(if upper_quartile > best { best + 3.0 * (upper_quartile - best) } else { worst })
}
