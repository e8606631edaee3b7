//! Which run is best. Errors are ranked only where they were measured on the same data.

use std::collections::HashMap;
use std::path::Path;

use engine_runtime::collections::group;
use engine_task::Task;
use engine_task::statistics::mean;
use serde::Serialize;
use serde_json::Value;

use super::{Row, RunRecord, Tables};

/// The settings that decide which images are held out of the training data, and which tasks are made of them.
const SPLIT_KEYS: [&str; 10] = [
    "data.validation",
    "data.limit",
    "data.seed",
    "few_shot.test_persons",
    "few_shot.ways",
    "few_shot.shots",
    "few_shot.queries",
    "few_shot.tasks",
    "few_shot.support",
    "few_shot.query",
];

/// What a run's validation errors were measured on.
#[derive(Debug, PartialEq, Serialize)]
pub struct ValidationSet<'a> {
    pub datasets: Vec<&'a str>,
    /// The settings that pick a part of them; empty for a validation dataset, which is used whole.
    pub split: Vec<&'a Value>,
    /// A pose's error is then over two angles, and not three.
    pub lacks_roll: bool,
}

impl RunRecord {
    /// The value of a dotted key, such as `fitness.w`; null if there is none.
    pub fn setting(&self, key: &str) -> &Value {
        key.split('.').fold(&self.settings, |table, part| &table[part])
    }

    /// The value that the sweep gave a key, or else its [`Self::setting`].
    pub fn swept_or_setting(&self, key: &str) -> &Value {
        self.swept.iter().find(|(swept, _)| swept == key).map_or_else(|| self.setting(key), |(_, value)| value)
    }

    pub fn validation_set(&self) -> ValidationSet<'_> {
        let lacks_roll = self.task == Task::Pose { roll: false };
        let file = self.setting("data.validation").as_str();
        match file.and_then(|file| Path::new(file).file_stem()?.to_str()) {
            Some(dataset) => ValidationSet { datasets: vec![dataset], split: Vec::new(), lacks_roll },
            None => ValidationSet {
                datasets: self.train_data.iter().map(String::as_str).collect(),
                split: SPLIT_KEYS.map(|key| self.setting(key)).to_vec(),
                lacks_roll,
            },
        }
    }

    /// What its relative errors divide the columns' errors by. It is empty if its error is not a relative one.
    pub fn spreads(&self) -> Vec<f64> {
        match &self.task {
            Task::Regression { columns } if columns.len() > 1 => columns.iter().map(|column| column.spread).collect(),
            _ => Vec::new(),
        }
    }

    /// The relative error by this run's spreads, of a row of any run that has the columns' errors after `prefix`.
    pub fn relative_error(&self, row: &impl Row, prefix: &str) -> Option<f64> {
        let columns = self.task.names().into_iter().zip(self.spreads());
        mean(columns.filter_map(|(name, spread)| Some(row.number(&format!("{prefix}{name}"))? / spread)))
    }

    /// Such as `30% of 300w-lp`. Sets that differ only in their seed have the same name.
    pub fn validation_name(&self) -> String {
        let datasets = self.validation_set().datasets.join(" + ");
        let Some(share) = self.setting("data.validation").as_f64() else { return datasets };
        let limit = self.setting("data.limit").as_u64().map(|limit| format!("{limit} images of ")).unwrap_or_default();
        format!("{}% of {limit}{datasets}", (1000.0 * share).round() / 10.0)
    }
}

/// Runs that train on different labels have different spreads, and their own relative errors cannot be ranked. This
/// is then the run whose spreads all of them are judged by: the first.
pub fn common_spreads<'a>(runs: impl IntoIterator<Item = &'a RunRecord>) -> Option<&'a RunRecord> {
    let mut runs = runs.into_iter();
    runs.next().filter(|first| runs.any(|run| run.spreads() != first.spreads()))
}

impl Tables {
    /// States the winners' and the tests' relative errors by the spreads of `run`.
    pub fn use_spreads_of(&mut self, run: &RunRecord) {
        for row in &mut self.summary {
            row.val_error = run.relative_error(row, "val_").unwrap_or(row.val_error);
        }
        for row in &mut self.tests {
            row.error = run.relative_error(row, "").unwrap_or(row.error);
            let constant = run.relative_error(row, "constant_");
            row.extra.extend(constant.map(|error| (format!("constant_{}", run.task.metric().name), error.into())));
        }
    }
}

/// The item with the lowest error, among those that were measured on the same data as the first.
pub fn lowest_error<T, D: PartialEq>(items: impl IntoIterator<Item = (T, D, f64)>) -> Option<T> {
    let better = |best: (T, D, f64), next: (T, D, f64)| {
        if next.1 == best.1 && next.2.total_cmp(&best.2).is_lt() { next } else { best }
    };
    items.into_iter().reduce(better).map(|(item, ..)| item)
}

/// The run with the lowest validation error, and the name of its model. Runs that have a final model come first.
pub fn best_run<'a>(runs: &'a [RunRecord], tables: &'a Tables) -> Option<(&'a RunRecord, Option<&'a str>)> {
    let common = common_spreads(runs);
    let searched = tables.summary.iter().map(|row| {
        let error = common.and_then(|run| run.relative_error(row, "val_")).unwrap_or(row.val_error);
        (row.run.as_str(), row.model.as_deref(), error)
    });
    let deciding = group(tables.few_shot.iter().filter(|row| row.model.is_some()), |row| row.run.as_str());
    let adapted = deciding
        .into_iter()
        .filter_map(|(run, rows)| Some((run, rows[0].model.as_deref(), mean(rows.iter().map(|row| row.val_mae))?)));
    let mut finished: Vec<_> = searched.chain(adapted).collect();
    if finished.iter().any(|(_, model, _)| model.is_some()) {
        finished.retain(|(_, model, _)| model.is_some());
    }
    let by_name: HashMap<&str, &RunRecord> = runs.iter().map(|run| (run.name.as_str(), run)).collect();
    lowest_error(finished.into_iter().filter_map(|(name, model, error)| {
        let run = *by_name.get(name)?;
        Some(((run, model), run.validation_set(), error))
    }))
}
