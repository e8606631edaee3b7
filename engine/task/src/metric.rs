//! The errors that are reported, and the one that a search minimises.

use serde::{Deserialize, Serialize};

use crate::pose::angle_between;
use crate::statistics::{mean, quantile};
use crate::task::{Task, likeliest, log_softmax};

/// Where a classifier's tally counts its right answers, after its loss.
const HITS: usize = 1;

/// The error that a search minimises.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Metric {
    /// As in the tables' columns.
    pub name: &'static str,
    /// As in a sentence.
    pub title: &'static str,
    /// What follows a figure.
    pub unit: &'static str,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Score {
    /// By the task's [`Metric`].
    pub error: f64,
    /// By [`Task::part_names`]. `None` where no image has a label.
    pub parts: Vec<Option<f64>>,
}

impl Score {
    pub fn mean<'a>(scores: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let count = scores.clone().next().map_or(0, |score| score.parts.len());
        let parts = (0..count).map(|part| mean(scores.clone().filter_map(|score| score.parts[part]))).collect();
        Self { error: mean(scores.map(|score| score.error)).unwrap_or(f64::NAN), parts }
    }
}

/// Running sums over images, for a score of more of them than are held at once.
#[derive(Debug, Clone, Default)]
pub struct Tally(Vec<(f64, usize)>);

impl Tally {
    pub fn merge(&mut self, other: &Self) {
        other.0.iter().enumerate().for_each(|(place, &(sum, count))| self.add(place, sum, count));
    }

    fn add(&mut self, place: usize, sum: f64, count: usize) {
        self.0.resize(self.0.len().max(place + 1), (0.0, 0));
        self.0[place] = (self.0[place].0 + sum, self.0[place].1 + count);
    }

    fn mean(&self, place: usize) -> Option<f64> {
        self.0.get(place).filter(|(_, count)| *count > 0).map(|(sum, count)| sum / *count as f64)
    }
}

impl Task {
    pub fn metric(&self) -> Metric {
        match self {
            Self::Pose { .. } => Metric { name: "mae", title: "MAE", unit: "°" },
            // Columns of different scales count alike.
            Self::Regression { columns } if columns.len() > 1 => {
                Metric { name: "relative_mae", title: "relative MAE", unit: "" }
            }
            Self::Regression { .. } => Metric { name: "mae", title: "MAE", unit: "" },
            // Unlike the share of wrong answers, it still tells two classifiers apart on a small validation set.
            Self::Classification { .. } => Metric { name: "log_loss", title: "log loss", unit: "" },
        }
    }

    /// The figures that a [`Score`] has beside its error: each angle's or column's MAE, their mean, or the accuracy.
    pub fn part_names(&self) -> Vec<String> {
        match self {
            Self::Classification { .. } => vec!["accuracy".to_owned()],
            Self::Regression { columns } if columns.len() > 1 => [self.names(), vec!["mae".to_owned()]].concat(),
            _ => self.names(),
        }
    }

    /// Judges a network's outputs by encoded labels. Both lie back to back, image after image.
    pub fn score(&self, outputs: &[f32], labels: &[f32]) -> Score {
        let mut tally = Tally::default();
        for (outputs, label) in outputs.chunks(self.outputs()).zip(labels.chunks(self.label_width())) {
            self.count(outputs, label, &mut tally);
        }
        self.score_of(&tally)
    }

    /// Adds one image to a tally.
    pub fn count(&self, outputs: &[f32], label: &[f32], tally: &mut Tally) {
        for (place, &label) in label.iter().enumerate().filter(|(_, label)| !label.is_nan()) {
            let error = match self {
                Self::Pose { .. } => angle_between(outputs[place], label).abs(),
                Self::Regression { .. } => (outputs[place] - label).abs(),
                Self::Classification { .. } => {
                    tally.add(HITS, u8::from(likeliest(outputs) == label as usize).into(), 1);
                    -log_softmax(outputs).nth(label as usize).unwrap_or(f32::NAN)
                }
            };
            tally.add(place, error.into(), 1);
        }
    }

    pub fn score_of(&self, tally: &Tally) -> Score {
        let overall = |errors: &[Option<f64>]| mean(errors.iter().flatten().copied());
        let errors = Vec::from_iter((0..self.label_width()).map(|place| tally.mean(place)));
        let (error, parts) = match self {
            Self::Pose { .. } => (overall(&errors), errors),
            Self::Classification { .. } => (errors[0], vec![tally.mean(HITS)]),
            Self::Regression { columns } => {
                let maes = Vec::from_iter(errors.iter().zip(columns).map(|(error, one)| Some((*error)? * one.spread)));
                match maes[..] {
                    [only] => (only, maes),
                    _ => (overall(&errors), [&maes[..], &[overall(&maes)]].concat()),
                }
            }
        };
        Score { error: error.unwrap_or(f64::NAN), parts }
    }

    /// The score of giving every image the same answer: zero for a pose, and else the best one for these very labels.
    pub fn constant_score(&self, labels: &[f32]) -> Score {
        let width = self.label_width();
        let column = |place: usize| labels.iter().skip(place).step_by(width).filter(|label| !label.is_nan());
        let output = |place: usize| match self {
            Self::Pose { .. } => 0.0,
            Self::Regression { .. } => {
                quantile(column(place).map(|&label| label.into()), 0.5).unwrap_or_default() as f32
            }
            Self::Classification { .. } => (column(0).filter(|&&class| class as usize == place).count() as f32).ln(),
        };
        self.score(&Vec::from_iter((0..self.outputs()).map(output)).repeat(labels.len() / width), labels)
    }

    /// How many times a constant answer's error on these labels `error` is.
    pub fn times_constant(&self, error: f64, labels: &[f32]) -> f64 {
        // A few labels may be so alike that a constant is nearly perfect, which no training would match.
        let least = match self {
            Self::Pose { .. } => 10.0,
            Self::Regression { columns } if columns.len() == 1 => columns[0].spread,
            Self::Regression { .. } | Self::Classification { .. } => 1.0,
        };
        error / self.constant_score(labels).error.max(least)
    }
}
