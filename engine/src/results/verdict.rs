//! Whether a second run of an experiment reproduces the first.

use std::collections::BTreeMap;
use std::fmt;

use engine_task::statistics::{Estimate, mean};
use serde::Serialize;

use crate::results::{Results, Tables};

/// Two trainings that differ only in their seed end within this share of each other's error, as a rule.
const SEED_NOISE: f64 = 0.05;
/// With repeats, a difference of up to this many standard errors is noise too.
const STANDARD_ERRORS: f64 = 3.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Verdict {
    #[serde(rename = "identical")]
    Identical,
    #[serde(rename = "within seed noise")]
    WithinSeedNoise,
    #[serde(rename = "different")]
    Different,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One error of one cell, as the mean over its repeats.
#[derive(Debug, Serialize)]
pub struct Comparison {
    pub cell: String,
    pub measure: String,
    pub original: Option<f64>,
    pub reproduced: Option<f64>,
    /// The largest difference that counts as seed noise.
    pub noise: f64,
}

impl Comparison {
    fn agrees(&self) -> bool {
        self.original.zip(self.reproduced).is_some_and(|(original, again)| (original - again).abs() <= self.noise)
    }
}

pub fn compare(original: &Results, reproduced: &Results) -> (Verdict, Vec<Comparison>) {
    let mut errors: BTreeMap<(String, String), [Vec<f64>; 2]> = BTreeMap::new();
    for (side, results) in [original, reproduced].into_iter().enumerate() {
        let cells: BTreeMap<_, _> = results.manifest.runs.iter().map(|run| (run.name.as_str(), &run.cell)).collect();
        for (run, measure, error) in headline_errors(&results.tables) {
            let cell = cells.get(run).map_or_else(|| run.to_owned(), |cell| (*cell).clone());
            errors.entry((cell, measure)).or_default()[side].push(error);
        }
    }
    let compare = |((cell, measure), [original, reproduced]): (_, [Vec<f64>; 2])| Comparison {
        cell,
        measure,
        noise: noise(&original),
        original: mean(original.iter().copied()),
        reproduced: mean(reproduced),
    };
    let comparisons: Vec<_> = errors.into_iter().map(compare).collect();

    let without_clock = |results: &Results| Tables { timings: Vec::new(), ..results.tables.clone() };
    let verdict = if without_clock(original) == without_clock(reproduced) {
        Verdict::Identical
    } else if !comparisons.is_empty() && comparisons.iter().all(Comparison::agrees) {
        Verdict::WithinSeedNoise
    } else {
        Verdict::Different
    };
    (verdict, comparisons)
}

/// The run, the name and the value of each error that a paper would quote.
fn headline_errors(tables: &Tables) -> Vec<(&str, String, f64)> {
    let validation = tables.summary.iter().map(|row| (row.run.as_str(), "validation".to_owned(), row.val_error));
    let winners = tables.tests.iter().filter(|row| row.rank == 1);
    let adapted = tables.few_shot.iter();
    let adapted =
        adapted.map(|row| (&*row.run, format!("{} {}-way {}-shot", row.method, row.ways, row.shots), row.mae));
    validation
        .chain(adapted)
        .chain(winners.map(|row| (row.run.as_str(), format!("test {}", row.dataset), row.error)))
        .collect()
}

fn noise(repeats: &[f64]) -> f64 {
    let Some(Estimate { mean, spread }) = Estimate::of(repeats.iter().copied()) else { return 0.0 };
    let error_of_difference = spread.unwrap_or(0.0) * (2.0 / repeats.len() as f64).sqrt();
    (SEED_NOISE * mean).max(STANDARD_ERRORS * error_of_difference)
}
