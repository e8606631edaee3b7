//! Splits fitness into a known and an unknown part, and forecasts the unknown part from the first epochs.

use engine_task::statistics::mean;

use crate::{Outcome, Preview, Trial};

/// Fewer finished trainings than this say too little about how a curve goes on.
const MIN_CURVES: usize = 6;
/// A cutoff lies this many standard deviations above the forecast error.
const CUTOFF_DEVIATIONS: f64 = 1.5;

/// A least-squares line from the unknown part to the logarithm of one epoch's error. Fitted the other way round, an
/// epoch that says little would forecast the average for every candidate, and so stop them all.
struct Line {
    intercept: f64,
    slope: f64,
    variance: f64,
}

impl Line {
    /// `None` unless a higher error foretells a worse end.
    fn fit(pairs: &[(f64, f64)]) -> Option<Self> {
        let n = (pairs.len() >= MIN_CURVES).then_some(pairs.len() as f64)?;
        let mean_x = mean(pairs.iter().map(|&(x, _)| x))?;
        let mean_y = mean(pairs.iter().map(|&(_, y)| y))?;
        let spread: f64 = pairs.iter().map(|(x, _)| (x - mean_x).powi(2)).sum();
        let slope = pairs.iter().map(|(x, y)| (x - mean_x) * (y - mean_y)).sum::<f64>() / spread;
        let intercept = mean_y - slope * mean_x;
        let variance = pairs.iter().map(|(x, y)| (y - intercept - slope * x).powi(2)).sum::<f64>() / (n - 2.0);
        (slope > 0.0 && variance.is_finite()).then_some(Self { intercept, slope, variance })
    }
}

/// A trial that trained to the end, with its fitness on the model's scale.
struct FinishedTrial {
    curve: Vec<f64>,
    known_part: f64,
    unknown_part: f64,
}

pub(super) struct Forecast {
    /// Fitness is a product, so it is modelled by its logarithm, unless a script has made it zero or negative.
    logarithmic: bool,
    /// The fittest first.
    finished: Vec<FinishedTrial>,
    /// The most that an unknown part counts for. Differences among poor candidates would only distort the fit.
    ceiling: f64,
    /// One for each epoch but the last.
    lines: Vec<Option<Line>>,
}

impl Forecast {
    /// `None` until a training has finished.
    pub fn fit(trials: &[&Trial]) -> Option<Self> {
        let logarithmic = trials.iter().filter_map(|trial| trial.outcome.fitness()).all(|fitness| fitness > 0.0);
        let mut forecast = Self { logarithmic, finished: Vec::new(), ceiling: 0.0, lines: Vec::new() };
        let mut finished = Vec::new();
        for trial in trials {
            if let Outcome::Ok { fitness, curve, .. } = &trial.outcome {
                let known_part = forecast.known_part(&trial.preview);
                let unknown_part = forecast.scale(*fitness) - known_part;
                finished.push(FinishedTrial { curve: curve.clone(), known_part, unknown_part });
            }
        }
        finished.sort_by(|a, b| a.unknown_part.total_cmp(&b.unknown_part));
        let (best, worst) = (finished.first()?.unknown_part, finished.last()?.unknown_part);
        let upper_quartile = finished[finished.len() * 3 / 4].unknown_part;
        let ceiling = if upper_quartile > best { best + 3.0 * (upper_quartile - best) } else { worst };

        let line = |epoch: usize| {
            let usual = finished.iter().filter(|trial| trial.unknown_part <= ceiling);
            Line::fit(&usual.map(|trial| (trial.unknown_part, trial.curve[epoch].ln())).collect::<Vec<_>>())
        };
        let epochs = finished.iter().map(|trial| trial.curve.len()).min()?;
        forecast.lines = (0..epochs.saturating_sub(1)).map(line).collect();
        finished.sort_by(|a, b| (a.known_part + a.unknown_part).total_cmp(&(b.known_part + b.unknown_part)));
        Some(Self { finished, ceiling, ..forecast })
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
                Some(((error.ln() - line.intercept) / line.slope, line.variance / line.slope.powi(2)))
            }),
            Outcome::Diverged | Outcome::Infeasible => None,
        };
        estimate.map_or((self.ceiling, 0.0), |(value, variance)| (value.min(self.ceiling), variance))
    }

    /// For each epoch but the last, the error above which a candidate is unlikely to end among the `leaders`.
    pub fn cutoffs(&self, preview: &Preview, leaders: usize) -> Vec<f64> {
        let Some(to_beat) = self.finished.get(leaders - 1) else { return Vec::new() };
        let allowed = to_beat.known_part + to_beat.unknown_part - self.known_part(preview);
        let cutoff =
            |line: &Line| (line.intercept + line.slope * allowed + CUTOFF_DEVIATIONS * line.variance.sqrt()).exp();
        self.lines.iter().map(|line| line.as_ref().map_or(f64::MAX, cutoff).min(f64::MAX)).collect()
    }
}
