//! Test errors by a column of the dataset, or by ranges of a number.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use engine_runtime::collections::distinct;
use engine_task::Task;
use serde_json::{Map, Value};

use super::chart::round_step;
use super::markup::slug;
use super::scoring;
use super::study::shown;
use super::table::Digits;
use crate::results::PredictionRow;

/// A column with more numbers than this is cut into about as many ranges.
const MAX_VALUES: usize = 10;
/// Their values are names, even where they are numbers.
const NAMING_COLUMNS: [&str; 3] = ["image", "group", "person"];
/// Names a part beside its errors. No task has a metric of this name.
pub const PART: &str = "group";
const NO_VALUE: &str = "no value";

/// `COLUMN`, or `COLUMN:EDGE,EDGE,...`.
#[derive(Debug, Clone, PartialEq)]
pub struct By {
    pub column: String,
    edges: Vec<f64>,
}

impl FromStr for By {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = |list: &str| list.split(',').map(|edge| edge.trim().parse().ok()).collect::<Option<Vec<f64>>>();
        let with_edges = text.rsplit_once(':').and_then(|(column, list)| Some((column, numbers(list)?)));
        let (column, edges) = with_edges.unwrap_or((text, Vec::new()));
        let are_rising = edges.iter().all(|edge| edge.is_finite()) && edges.is_sorted_by(|a, b| a < b);
        ensure!(are_rising, "the edges in `{text}` do not rise\nhint: list them from the lowest, as in `yaw:-30,0,30`");
        Ok(Self { column: column.trim().to_owned(), edges })
    }
}

impl By {
    /// Of its table and its figure.
    pub fn name(&self) -> String {
        slug(&format!("error-by-{}", self.column))
    }

    /// A label, or one of the dataset's own columns, whose name may be in any letter case.
    fn value(&self, task: &Task, row: &PredictionRow) -> Option<String> {
        let find = |wanted: &str| row.extra.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        match find(&format!("true_{}", self.column)).or_else(|| find(&self.column).filter(|_| !self.is_label(task))) {
            Some((_, value)) => Some(shown("", value)).filter(|text| !value.is_null() && !text.trim().is_empty()),
            None => (self.column == "image").then(|| row.image.clone()),
        }
    }

    pub(super) fn is_label(&self, task: &Task) -> bool {
        task.names().iter().any(|name| name.eq_ignore_ascii_case(&self.column))
    }
}

/// The parts that a column cuts test images into.
pub struct Breakdown<'a> {
    task: &'a Task,
    by: &'a By,
    /// The name of each part, in order. The last is for images that have no value.
    pub(super) names: Vec<String>,
    /// Between the ranges; empty if each value is a part.
    edges: Vec<f64>,
    places: BTreeMap<String, usize>,
}

impl<'a> Breakdown<'a> {
    pub fn new(task: &'a Task, by: &'a By, rows: &[&PredictionRow]) -> Result<Self> {
        let mut values = Vec::from_iter(rows.iter().filter_map(|row| by.value(task, row)).collect::<BTreeSet<_>>());
        if values.is_empty() {
            let columns = rows
                .iter()
                .flat_map(|row| &row.extra)
                .filter(|(name, value)| !value.is_null() && !task.names().contains(name));
            let known = distinct(columns.map(|(name, _)| name.strip_prefix("true_").unwrap_or(name)));
            ensure!(!rows.is_empty(), "there are no test results to break down\nhint: name a dataset in `data.test`");
            bail!("the test images have no column `{}`\nhint: choose from {}", by.column, known.join(", "));
        }
        let text = values.iter().find(|value| number(value).is_none());
        if let Some(text) = text.filter(|_| !by.edges.is_empty()) {
            bail!("`{}` has the value `{text}`, which is no number\nhint: leave out the edges", by.column);
        }
        let mut edges = by.edges.clone();
        if text.is_none() {
            values.sort_by(|a, b| number(a).unwrap_or_default().total_cmp(&number(b).unwrap_or_default()));
            let is_class = by.is_label(task) && matches!(task, Task::Classification { .. });
            let is_name = is_class || NAMING_COLUMNS.iter().any(|name| name.eq_ignore_ascii_case(&by.column));
            if edges.is_empty() && values.len() > MAX_VALUES && !is_name {
                edges = round_edges([&values[0], &values[values.len() - 1]].map(|end| number(end).unwrap_or_default()));
            }
        }
        let (mut names, places) = match &edges[..] {
            [] => (values.clone(), values.into_iter().zip(0..).collect()),
            [first, .., last] | [first @ last] => {
                let between = edges.windows(2).map(|pair| format!("{} to {}", pair[0], pair[1]));
                let names = [format!("below {first}")].into_iter().chain(between).chain([format!("from {last}")]);
                (names.collect(), BTreeMap::new())
            }
        };
        names.push(NO_VALUE.to_owned());
        Ok(Self { task, by, names, edges, places })
    }

    /// For each part that has images: its place in `names`, and its [`PART`], its `n` and its metrics.
    pub fn errors(&self, rows: &[&PredictionRow]) -> Vec<(usize, Map<String, Value>)> {
        let mut parts: BTreeMap<usize, Vec<&PredictionRow>> = BTreeMap::new();
        rows.iter().for_each(|row| parts.entry(self.place(row).unwrap_or(self.names.len() - 1)).or_default().push(row));
        let errors = |(place, rows): (usize, Vec<&PredictionRow>)| {
            let score = |metric: String| Some((metric.clone(), scoring::score(self.task, &rows, &metric)?.into()));
            let mut values: Map<_, _> = scoring::metrics(self.task).into_iter().filter_map(score).collect();
            values.extend([(PART.into(), self.names[place].as_str().into()), ("n".into(), rows.len().into())]);
            (place, values)
        };
        parts.into_iter().map(errors).collect()
    }

    pub(super) fn has_ranges(&self) -> bool {
        !self.edges.is_empty()
    }

    /// The middle of a part's range, where the ranges were not given and so are all of one width.
    pub(super) fn middle(&self, place: usize) -> Option<f64> {
        self.by.edges.is_empty().then_some(self.edges.get(place.checked_sub(1)?)?.midpoint(*self.edges.get(place)?))
    }

    fn place(&self, row: &PredictionRow) -> Option<usize> {
        let value = self.by.value(self.task, row)?;
        if !self.has_ranges() {
            return self.places.get(&value).copied();
        }
        number(&value).map(|value| self.edges.partition_point(|&edge| edge <= value))
    }
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

/// Round numbers at equal steps, from at most `low` to above `high`.
fn round_edges([low, high]: [f64; 2]) -> Vec<f64> {
    let (step, _) = round_step((high - low) / MAX_VALUES as f64);
    // Going through text turns 0.30000000000000004 into 0.3.
    let edge = |multiple: f64| format!("{:.*}", Digits::significant(step, 1), multiple * step).parse().unwrap_or(low);
    let mut edges: Vec<f64> = (-1..=MAX_VALUES as i32 + 2).map(|n| edge((low / step).floor() + f64::from(n))).collect();
    edges.truncate(edges.partition_point(|&edge| edge <= high) + 1);
    edges.split_off(edges.partition_point(|&edge| edge <= low).saturating_sub(1))
}
