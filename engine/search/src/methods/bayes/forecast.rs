//! Splits fitness into a known and an unknown part, and forecasts the unknown part from the first epochs.

use crate::{Outcome, Preview, Trial};

/// Fewer finished trainings than this say too little about how a curve goes on.
const MIN_CURVES: usize = 6;
/// The benefit of the doubt that a training gets, in deviations of the forecast.
const DOUBT: f64 = 1.0;

/// A least-squares line from the logarithm of one epoch's error to the unknown part.
struct Line {
    intercept: f64,
    slope: f64,
    variance: f64,
}

impl Line {
    /// `None` unless a higher error foretells a worse end.
    fn fit(pairs: &[(f64, f64)]) -> Option<Self> {
        let n = pairs.len() as f64;
        let mean_x = pairs.iter().map(|(x, _)| x).sum::<f64>() / n;
        let mean_y = pairs.iter().map(|(_, y)| y).sum::<f64>() / n;
        let spread: f64 = pairs.iter().map(|(x, _)| (x - mean_x).powi(2)).sum();
        let slope = pairs.iter().map(|(x, y)| (x - mean_x) * (y - mean_y)).sum::<f64>() / spread;
        let intercept = mean_y - slope * mean_x;
        let variance = pairs.iter().map(|(x, y)| (y - intercept - slope * x).powi(2)).sum::<f64>() / (n - 2.0);
        (pairs.len() >= MIN_CURVES && slope > 0.0 && variance.is_finite()).then_some(Self {
            intercept,
            slope,
            variance,
        })
    }
}

pub(super) struct Forecast {
    /// Fitness is a product, so it is modelled by its logarithm, unless a script has made it zero or negative.
    logarithmic: bool,
    /// The fitness of each finished trial on that scale, the best first.
    scores: Vec<f64>,
    /// The most that an unknown part counts for. How bad a bad candidate is would only distract the model.
    ceiling: f64,
    /// One for each epoch but the last.
    lines: Vec<Option<Line>>,
}

impl Forecast {
    /// `None` until a training has finished.
    pub fn fit(trials: &[&Trial]) -> Option<Self> {
        let logarithmic = trials.iter().filter_map(|trial| trial.outcome.fitness()).all(|fitness| fitness > 0.0);
        let mut forecast = Self { logarithmic, scores: Vec::new(), ceiling: 0.0, lines: Vec::new() };
        let mut finished = Vec::new();
        for trial in trials {
            if let Outcome::Ok { fitness, curve, .. } = &trial.outcome {
                let score = forecast.scale(*fitness);
                forecast.scores.push(score);
                finished.push((curve, score - forecast.known_part(&trial.preview)));
            }
        }
        forecast.scores.sort_by(f64::total_cmp);
        finished.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (best, worst) = (finished.first()?.1, finished.last()?.1);
        let upper_quartile = finished[finished.len() * 3 / 4].1;
        forecast.ceiling = if upper_quartile > best { best + 3.0 * (upper_quartile - best) } else { worst };
        finished.retain(|&(_, value)| value <= forecast.ceiling);

        let epochs = finished.iter().map(|(curve, _)| curve.len()).min()?;
        let line =
            |epoch: usize| Line::fit(&finished.iter().map(|(curve, y)| (curve[epoch].ln(), *y)).collect::<Vec<_>>());
        forecast.lines = (0..epochs.saturating_sub(1)).map(line).collect();
        Some(forecast)
    }

    fn scale(&self, fitness: f64) -> f64 {
        if self.logarithmic { fitness.ln() } else { fitness }
    }

    pub fn known_part(&self, preview: &Preview) -> f64 {
        if self.logarithmic { preview.cost_factor.ln() } else { 0.0 }
    }

    /// A trial's unknown part, and the variance that comes of not having trained it to the end.
    pub fn unknown_part(&self, trial: &Trial) -> (f64, f64) {
        let estimate = match &trial.outcome {
            Outcome::Ok { fitness, .. } => Some((self.scale(*fitness) - self.known_part(&trial.preview), 0.0)),
            Outcome::Pruned { curve } => curve.last().and_then(|error| {
                let line = self.lines.get(curve.len() - 1)?.as_ref()?;
                Some((line.intercept + line.slope * error.ln(), line.variance))
            }),
            Outcome::Diverged | Outcome::Infeasible => None,
        };
        estimate.map_or((self.ceiling, 0.0), |(value, variance)| (value.min(self.ceiling), variance))
    }

    /// For each epoch but the last, the error above which a candidate is unlikely to end among the `leaders`.
    pub fn cutoffs(&self, preview: &Preview, leaders: usize) -> Vec<f64> {
        let Some(to_beat) = self.scores.get(leaders - 1) else { return Vec::new() };
        let allowed = to_beat - self.known_part(preview);
        let cutoff = |line: &Line| ((allowed + DOUBT * line.variance.sqrt() - line.intercept) / line.slope).exp();
        self.lines.iter().map(|line| line.as_ref().map_or(f64::INFINITY, cutoff)).collect()
    }
}
