//! Rows of the result tables as named values, which is what tables and figures are made from.

use engine_task::Task;
use polars::prelude::{Column, DataFrame};
use serde_json::{Map, Value};

use super::study::{EXPERIMENT, Run, Test, shown};
use crate::architecture::megabytes;
use crate::results::Row;
use crate::spec::report::Rows;

pub(super) const VALIDATION_SET: &str = "validation_set";
pub(super) const TEST_SET: &str = "dataset";
/// A listed genome, or the rank in a search: what the final models of different repeats have in common.
pub(super) const CANDIDATE: &str = "candidate";
/// The thesis' size of a head, which follows from its parameters.
pub(super) const NOMINAL_MB: &str = "nominal_mb";
/// The columns of `tests` that are the same on each test set.
const MODEL_COLUMNS: [&str; 4] = ["head_weights", "head_mb", "total_mb", "total_mflops"];

/// A row, with the settings of its run.
pub(super) struct Record<'a> {
    pub run: &'a Run<'a>,
    /// The tests that its errors are from.
    pub tests: Vec<&'a Test<'a>>,
    pub values: Map<String, Value>,
}

impl<'a> Record<'a> {
    pub fn new(run: &'a Run<'a>, row: &impl Row) -> Self {
        let record = Self::of_values(run, values_of(row, &run.info.task));
        let nominal = record.values.get("params").and_then(Value::as_u64).map(megabytes);
        record.with(NOMINAL_MB, nominal)
    }

    pub fn of_values(run: &'a Run<'a>, values: Map<String, Value>) -> Self {
        Self { run, tests: Vec::new(), values }
            .with(EXPERIMENT, run.source.name.as_str())
            .with("repeat", run.info.repeat + 1)
            .with(VALIDATION_SET, run.validation_set.as_str())
    }

    /// A run's row of `summary`, with its winner's columns of `tests` as `test_NAME@SET`. Its sizes are those of the
    /// tested model, which for an ensemble has more than the candidate had.
    pub fn of_winner(run: &'a Run<'a>) -> Option<Self> {
        let mut record = Self { tests: run.winners_tests().collect(), ..Self::new(run, run.winner?) };
        // That is the error on whichever test set comes first.
        record.values.retain(|name, _| !name.starts_with("test_"));
        for test in run.winners_tests() {
            for (name, value) in Self::of_test(run, test).values.into_iter().filter(|(_, value)| value.is_number()) {
                if MODEL_COLUMNS.contains(&name.as_str()) {
                    record.values.extend([(format!("test_{name}"), value.clone()), (name, value)]);
                } else {
                    record.values.insert(format!("test_{name}@{}", test.set), value);
                }
            }
        }
        Some(record)
    }

    pub fn of_test(run: &'a Run<'a>, test: &'a Test<'a>) -> Self {
        let candidate = match test.row.rank {
            _ if run.is_list() => test.row.genome.clone(),
            0 => match run.trials.iter().find(|trial| trial.genome == test.row.genome) {
                Some(trial) => format!("trial {}", trial.trial),
                None => test.row.genome.clone(),
            },
            1 => "winner".to_owned(),
            rank => format!("rank {rank}"),
        };
        let mut record = Self { tests: vec![test], ..Self::new(run, test.row) };
        // Results of format 1 have only the nominal count.
        if let Some(trial) = run.trials.iter().find(|trial| trial.genome == test.row.genome) {
            let further_heads = run.setting("final.ensemble").as_f64().unwrap_or(1.0) - 1.0;
            record.values.entry("total_mflops").or_insert((trial.total_mflops + further_heads * trial.mflops).into());
        }
        record.with(TEST_SET, test.set.as_str()).with(CANDIDATE, candidate)
    }

    pub fn all(runs: impl IntoIterator<Item = &'a Run<'a>>, from: Rows) -> Vec<Self> {
        let of_run = |run: &'a Run<'a>| match from {
            Rows::Summary => Vec::from_iter(Self::of_winner(run)),
            Rows::Tests => run.tests.iter().map(|test| Self::of_test(run, test)).collect(),
            Rows::Trials => run.finished().map(|trial| Self::new(run, trial.row)).collect(),
        };
        runs.into_iter().flat_map(of_run).collect()
    }

    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.values.insert(name.to_owned(), value.into());
        self
    }

    /// A column, or else a setting; null if it has neither.
    pub fn get(&self, name: &str) -> &Value {
        self.values.get(name).unwrap_or_else(|| self.run.setting(name))
    }

    pub fn text(&self, name: &str) -> String {
        shown(name, self.get(name))
    }
}

pub(super) fn values_of(row: &impl Row, task: &Task) -> Map<String, Value> {
    if let Value::Object(values) = row.to_json(task) { values } else { Map::new() }
}

/// The records that agree in all `keys`, in the order in which each group first appears.
pub(super) fn group_by<'r, 'a>(records: &'r [Record<'a>], keys: &[impl AsRef<str>]) -> Vec<Vec<&'r Record<'a>>> {
    if keys.is_empty() || records.is_empty() {
        return records.chunks(records.len().max(1)).map(Vec::from_iter).collect();
    }
    // Columns are numbered, since a key may come twice.
    let column = |(number, key): (usize, &str)| {
        Column::new(number.to_string().into(), Vec::from_iter(records.iter().map(|record| record.text(key))))
    };
    let columns = keys.iter().map(AsRef::as_ref).enumerate().map(column).collect();
    let frame = DataFrame::new(records.len(), columns).expect("the columns have one length and distinct names");
    let grouped = frame.group_by_stable(frame.get_column_names()).expect("text can be grouped");
    let groups = (**grouped.get_groups()).clone().into_idx();
    groups.iter().map(|(_, members)| members.iter().map(|&member| &records[member as usize]).collect()).collect()
}
