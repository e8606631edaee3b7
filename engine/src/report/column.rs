//! What a named column holds: its heading, which way is better, and how it is summed up over repeats.

use engine_runtime::collections::distinct;
use engine_task::statistics::{Estimate, mean, median};
use engine_task::{Task, UNCERTAINTY};
use serde_json::Value;

use super::chart::Span;
use super::record::{CANDIDATE, NOMINAL_MB, Record, TEST_SET, VALIDATION_SET};
use super::scoring::ACCURACY;
use super::table::{Digits, Entry};
use crate::results::confident_column;
use crate::spec::report::Rows;

/// Counts the records of a row.
pub(super) const REPEATS: &str = "repeats";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ColumnKind {
    /// An error or an accuracy, which gets a mean and a standard deviation.
    Metric,
    /// As a metric, but it depends on the formula too.
    Fitness,
    /// Winners' sizes are skewed, so they get a median and a range.
    Size,
    /// A median and a range too, but less is not better.
    Count,
    Other,
}

/// The name, the heading, the unit and the kind of the columns that no task decides.
const KNOWN: [(&str, &str, &str, ColumnKind); 20] = [
    ("fitness", "Fitness", "", ColumnKind::Fitness),
    ("mflops", "Nominal head MFLOPs", "", ColumnKind::Size),
    (NOMINAL_MB, "Nominal head", "MB", ColumnKind::Size),
    ("head_mb", "Head", "MB", ColumnKind::Size),
    ("params", "Nominal head parameters", "", ColumnKind::Size),
    ("head_weights", "Head weights", "", ColumnKind::Size),
    ("total_mflops", "Total MFLOPs", "", ColumnKind::Size),
    ("total_mb", "Total", "MB", ColumnKind::Size),
    ("trials", "Trials", "", ColumnKind::Count),
    ("samples", "Samples", "", ColumnKind::Count),
    ("n", "Images", "", ColumnKind::Other),
    ("genome", "Genome", "", ColumnKind::Other),
    ("stop", "Stopped by", "", ColumnKind::Other),
    ("experiment", "Experiment", "", ColumnKind::Other),
    ("case", "Case", "", ColumnKind::Other),
    ("repeat", "Repeat", "", ColumnKind::Other),
    (REPEATS, "n", "", ColumnKind::Other),
    (CANDIDATE, "Model", "", ColumnKind::Other),
    (TEST_SET, "Test set", "", ColumnKind::Other),
    (VALIDATION_SET, "Validation set", "", ColumnKind::Other),
];

#[derive(Debug, Clone)]
pub(super) struct Column {
    /// As records have it, such as `test_mae@biwi`.
    pub name: String,
    /// The name without what it was measured on, such as `mae`.
    pub quantity: String,
    /// The test set in its name.
    pub test_set: Option<String>,
    pub is_tested: bool,
    pub kind: ColumnKind,
    pub label: String,
    pub unit: &'static str,
}

impl Column {
    pub fn new(task: &Task, name: &str, from: Rows) -> Self {
        let (plain, test_set) = name.split_once('@').map_or((name, None), |(plain, set)| (plain, Some(set)));
        let (place, quantity) = match plain.split_once('_') {
            _ if from == Rows::Tests => ("", plain),
            Some(("val", quantity)) => ("Val. ", quantity),
            Some(("test", quantity)) => ("Test ", quantity),
            _ => ("", plain),
        };
        let is_tested = from == Rows::Tests || place == "Test ";
        let metric = |name: &str| metric_label(task, name).filter(|_| is_tested || !place.is_empty());
        let (known, unit) = (KNOWN.iter().find(|(known, ..)| *known == quantity), task.metric().unit);
        let (mut label, unit, kind) =
            match (metric(quantity), quantity.strip_prefix("constant_").and_then(metric), known) {
                (Some(label), ..) => (label, unit, ColumnKind::Metric),
                (_, Some(label), _) => (format!("{label} of a constant"), unit, ColumnKind::Other),
                (.., Some(&(_, label, unit, kind))) => (label.to_owned(), unit, kind),
                _ if quantity == "zero_mae" => ("Always zero".to_owned(), unit, ColumnKind::Other),
                _ if quantity == UNCERTAINTY => ("Mean uncertainty".to_owned(), unit, ColumnKind::Other),
                _ if quantity == confident_column(task) => {
                    (format!("{} on the confident 80%", capitalised(task.metric().title)), unit, ColumnKind::Other)
                }
                _ => (quantity.to_owned(), "", ColumnKind::Other),
            };
        // A model has one size, wherever it is tested.
        let place = if kind == ColumnKind::Size { "" } else { place };
        if !place.is_empty() && label.chars().nth(1).is_some_and(char::is_lowercase) {
            label = label.chars().take(1).flat_map(char::to_lowercase).chain(label.chars().skip(1)).collect();
        }
        let (name, quantity, test_set) = (name.to_owned(), quantity.to_owned(), test_set.map(str::to_owned));
        Self { name, quantity, test_set, is_tested, kind, label: format!("{place}{label}"), unit }
    }

    /// The columns that a name stands for in these records: `test_mae` is one for each test set.
    pub fn matching(task: &Task, name: &str, from: Rows, records: &[Record]) -> Vec<Self> {
        let names = records.iter().flat_map(|record| {
            let names = record.tests.iter().map(|test| format!("{name}@{}", test.set));
            names.filter(|name| record.values.contains_key(name))
        });
        match distinct(names) {
            none if none.is_empty() => vec![Self::new(task, name, from)],
            names => names.into_iter().map(|name| Self::new(task, &name, from)).collect(),
        }
    }

    /// The label with the unit.
    pub fn heading(&self) -> String {
        if self.unit.is_empty() { self.label.clone() } else { format!("{} ({})", self.label, self.unit) }
    }

    /// The column of a record that names the data which this one was measured on.
    pub fn set_column(&self) -> Option<&'static str> {
        match self.kind {
            ColumnKind::Metric if self.is_tested => self.test_set.is_none().then_some(TEST_SET),
            ColumnKind::Metric | ColumnKind::Fitness => Some(VALIDATION_SET),
            _ => None,
        }
    }

    /// Equal for two records only if their values can be ranked and subtracted.
    pub fn basis(&self, record: &Record) -> String {
        match self.kind {
            ColumnKind::Fitness => record.run.fitness_basis(),
            // A trial has no error of each column, by which it could be brought to the spreads of another run.
            ColumnKind::Metric if record.values.contains_key("trial") => record.run.trials_basis(),
            _ => self.set_column().map(|set| record.text(set)).unwrap_or_default(),
        }
    }

    pub fn is_comparable<'r>(&self, records: impl IntoIterator<Item = &'r Record<'r>>) -> bool {
        distinct(records.into_iter().map(|record| self.basis(record))).len() <= 1
    }

    /// 1 if less is better, -1 if more is, and `None` if neither.
    pub fn direction(&self) -> Option<f64> {
        let is_ranked = matches!(self.kind, ColumnKind::Metric | ColumnKind::Fitness | ColumnKind::Size);
        is_ranked.then_some(if self.quantity == ACCURACY { -1.0 } else { 1.0 })
    }

    pub fn numbers<'r>(&self, records: impl IntoIterator<Item = &'r Record<'r>>) -> Vec<f64> {
        records.into_iter().filter_map(|record| record.get(&self.name).as_f64()).collect()
    }

    /// Digits that suit all the column's values.
    pub fn digits(&self, records: &[Record]) -> Digits {
        let sizes: Vec<f64> = self.numbers(records).into_iter().map(f64::abs).filter(|&size| size > 0.0).collect();
        let (usual, least) = (median(&sizes).unwrap_or(1.0), sizes.iter().copied().fold(f64::INFINITY, f64::min));
        let decimals = Digits::significant(usual, 3);
        let is_error = matches!(self.kind, ColumnKind::Metric | ColumnKind::Fitness) || self.unit == "°";
        match self.kind {
            _ if usual < 100.0 && is_error => Digits::Decimals(decimals.max(2)),
            ColumnKind::Size | ColumnKind::Count if usual >= 1e5 => Digits::Short,
            _ if records.iter().all(|record| !record.get(&self.name).is_f64()) => Digits::Decimals(0),
            ColumnKind::Size => Digits::Decimals(decimals.min(2).max(Digits::significant(least, 2))),
            _ => Digits::Decimals(decimals),
        }
    }

    /// What the records of one row have to say. A text is given only if it is true of them all.
    pub fn entry(&self, records: &[&Record], digits: Digits) -> Entry {
        let numbers = self.numbers(records.iter().copied());
        if let (ColumnKind::Size | ColumnKind::Count, Some(span), Some(mean)) =
            (self.kind, Span::range(&numbers), mean(numbers.clone()))
        {
            return Entry::Range { span, mean, digits };
        }
        if let Some(estimate) = Estimate::of(numbers) {
            return Entry::Mean(estimate, digits);
        }
        let values = || records.iter().map(|record| record.get(&self.name));
        match &distinct(records.iter().map(|record| record.text(&self.name)))[..] {
            _ if self.name == REPEATS => Entry::count(records.len()),
            _ if values().all(Value::is_null) => Entry::Missing,
            _ if values().all(Value::is_boolean) && !self.name.contains('.') => {
                Entry::Text(format!("{} of {}", values().filter(|value| **value == true).count(), records.len()))
            }
            [text] => self.text(text.clone()),
            texts => Entry::Text(format!("{} different", texts.len())),
        }
    }

    pub fn text(&self, text: String) -> Entry {
        match self.name.as_str() {
            "genome" => Entry::Code(text),
            _ if text.is_empty() => Entry::Missing,
            _ => Entry::Text(text),
        }
    }

    /// The point and the error bar of some records in a figure. No bar of an error reaches below zero.
    pub fn span(&self, records: &[&Record]) -> Option<Span> {
        let span = self.entry(records, Digits::Short).span()?;
        Some(if self.kind == ColumnKind::Metric {
            Span { ends: span.ends.map(|end| end.max(0.0)), ..span }
        } else {
            span
        })
    }
}

/// `None` unless the name is that of one of the task's metrics.
fn metric_label(task: &Task, name: &str) -> Option<String> {
    Some(match task {
        _ if name == task.metric().name => capitalised(task.metric().title),
        Task::Pose { .. } if name == "geodesic" => capitalised(name),
        _ if !task.part_names().iter().any(|part| part == name) => return None,
        Task::Regression { .. } if name == "mae" => "Mean MAE".to_owned(),
        Task::Regression { .. } => format!("MAE of {name}"),
        _ => capitalised(name),
    })
}

pub(super) fn capitalised(text: &str) -> String {
    text.chars().take(1).flat_map(char::to_uppercase).chain(text.chars().skip(1)).collect()
}
