//! The rows of one or more result folders, sorted into sweep cells and runs.

use std::collections::HashMap;

pub(super) use engine_runtime::collections::{distinct, group};
use serde_json::Value;

use super::{Colour, Entry, Source};
use crate::results::{self, EpochRow, LayerRow, PredictionRow, Row, SummaryRow, TestRow, TrialRow, text_of};

/// The key that tells the folders of a comparison apart.
const EXPERIMENT: &str = "experiment";
const CASE: &str = "case";

/// A named column of a table, and one row's entry in it.
pub(super) type Field = (String, Entry);

pub(super) struct Run<'a> {
    pub info: &'a results::Run,
    /// `None` if the run failed.
    pub winner: Option<&'a SummaryRow>,
    pub trials: Vec<&'a TrialRow>,
    pub epochs: Vec<&'a EpochRow>,
    pub tests: Vec<&'a TestRow>,
    pub predictions: Vec<&'a PredictionRow>,
    pub layers: Vec<&'a LayerRow>,
}

/// A trial that trained to the end.
#[derive(Clone, Copy)]
pub(super) struct Finished<'a> {
    pub row: &'a TrialRow,
    pub val_mae: f64,
    pub fitness: f64,
}

impl<'a> Run<'a> {
    /// The value of a dotted key, such as `fitness.w`; null if there is none.
    pub fn setting(&self, key: &str) -> &'a Value {
        key.split('.').fold(&self.info.settings, |table, part| &table[part])
    }

    pub fn finished(&self) -> impl Iterator<Item = Finished<'a>> {
        let ok = self.trials.iter().filter(|row| row.status == "ok");
        ok.filter_map(|row| Some(Finished { row, val_mae: row.val_mae?, fitness: row.fitness? }))
    }
}

/// Runs that differ only in their repeat. There is at least one.
pub(super) struct Cell<'a> {
    pub source: &'a Source,
    /// One for each of the study's keys.
    pub values: Vec<String>,
    pub runs: Vec<Run<'a>>,
}

impl<'a> Cell<'a> {
    pub fn setting(&self, key: &str) -> &'a Value {
        self.runs[0].setting(key)
    }

    pub fn is_list(&self) -> bool {
        self.setting("optimizer.kind") == "list"
    }

    pub fn winners(&self) -> impl Iterator<Item = &'a SummaryRow> {
        self.runs.iter().filter_map(|run| run.winner)
    }

    pub fn finished(&self) -> impl Iterator<Item = Finished<'a>> {
        self.runs.iter().flat_map(Run::finished)
    }

    fn lowest_error(&self) -> f64 {
        self.winners().map(|winner| winner.val_mae).fold(f64::INFINITY, f64::min)
    }
}

pub(super) struct Study<'a> {
    pub sources: &'a [Source],
    /// What differs between cells: the experiment, the case and the swept keys.
    pub keys: Vec<String>,
    pub cells: Vec<Cell<'a>>,
}

impl<'a> Study<'a> {
    pub fn new(sources: &'a [Source]) -> Self {
        let swept = sources.iter().flat_map(|source| source.results.manifest.runs.first()).flat_map(|run| &run.swept);
        let mut keys = distinct(std::iter::once(EXPERIMENT.to_owned()).chain(swept.map(|(key, _)| key.clone())));
        let mut cells = Vec::new();
        for source in sources {
            for (_, runs) in group(runs_of(source), |run| run.info.cell.as_str()) {
                let value = |key: &String| match runs[0].info.swept.iter().find(|(swept, _)| swept == key) {
                    _ if key == EXPERIMENT => source.name.clone(),
                    Some((_, value)) => setting_text(value),
                    None => setting_text(runs[0].setting(key)),
                };
                cells.push(Cell { source, values: keys.iter().map(value).collect(), runs });
            }
        }
        for index in (0..keys.len()).rev() {
            if is_redundant(&keys, index, &cells) {
                keys.remove(index);
                cells.iter_mut().for_each(|cell| drop(cell.values.remove(index)));
            }
        }
        Self { sources, keys, cells }
    }

    /// The run whose winner has the lowest validation error, as `best.safetensors` is chosen.
    pub fn best(&self) -> Option<(&Cell<'a>, &Run<'a>, &'a SummaryRow)> {
        let runs = self.cells.iter().flat_map(|cell| cell.runs.iter().map(move |run| (cell, run)));
        runs.filter_map(|(cell, run)| Some((cell, run, run.winner?))).min_by(|a, b| a.2.val_mae.total_cmp(&b.2.val_mae))
    }

    /// As many of the wanted cells as a figure can tell apart, and a sentence for the caption if some are left out.
    pub fn for_figure(&self, wanted: impl Fn(&Cell) -> bool) -> (Vec<&Cell<'a>>, String) {
        let mut cells: Vec<_> = self.cells.iter().filter(|cell| wanted(cell)).enumerate().collect();
        let all = cells.len();
        cells.sort_by(|a, b| a.1.lowest_error().total_cmp(&b.1.lowest_error()));
        cells.truncate(Colour::DISTINCT);
        cells.sort_by_key(|&(index, _)| index);
        let note = format!(" Of {all} settings, the {} with the lowest validation error are shown.", cells.len());
        let note = if cells.len() < all { note } else { String::new() };
        (cells.into_iter().map(|(_, cell)| cell).collect(), note)
    }

    /// A cell's name in a legend; empty if it is the only one.
    pub fn label(&self, cell: &Cell) -> String {
        self.partial_label(cell, |_| true)
    }

    /// A name from the keys whose index `wanted` accepts. Words explain themselves, but numbers need their key.
    pub fn partial_label(&self, cell: &Cell, wanted: impl Fn(usize) -> bool) -> String {
        let part = |(key, value): (&String, &String)| match serde_json::from_str::<Value>(value) {
            Ok(_) => format!("{} = {value}", key.rsplit('.').next().unwrap_or(key)),
            Err(_) => value.clone(),
        };
        let pairs = self.keys.iter().zip(&cell.values).enumerate();
        let shown = pairs.filter(|&(index, (_, value))| wanted(index) && !value.is_empty());
        shown.map(|(_, pair)| part(pair)).collect::<Vec<_>>().join(", ")
    }

    /// A table row that starts with a cell's keys.
    pub fn row<'n>(&self, cell: &Cell, rest: impl IntoIterator<Item = (&'n str, Entry)>) -> Vec<Field> {
        let keys = self.keys.iter().cloned().zip(cell.values.iter().map(Entry::text));
        keys.chain(rest.into_iter().map(|(name, entry)| (name.to_owned(), entry))).collect()
    }

    /// The sentence that says what a mean is over.
    pub fn repeats_note(&self) -> String {
        let counts = || self.cells.iter().map(|cell| cell.winners().count()).filter(|&count| count > 0);
        let (fewest, most) = (counts().min().unwrap_or(0), counts().max().unwrap_or(0));
        let n = if fewest == most { most.to_string() } else { format!("{fewest} to {most}") };
        match most {
            0 | 1 => "From one run each (n = 1).".to_owned(),
            _ => format!(
                "Mean ± standard deviation over n = {n} repeats, with other training and optimiser seeds on the same split."
            ),
        }
    }
}

/// Whether a key tells no cells apart: it has one value, or a case sets it and the case's name says enough.
fn is_redundant(keys: &[String], key: usize, cells: &[Cell]) -> bool {
    let case = keys.iter().position(|key| key == CASE).filter(|_| ![EXPERIMENT, CASE].contains(&keys[key].as_str()));
    let groups = group(cells, |cell| case.map(|case| (&cell.source.name, &cell.values[case])));
    groups.iter().all(|(_, cells)| cells.iter().all(|cell| cell.values[key] == cells[0].values[key]))
}

/// A setting as a person would write it: `0` for `0.0`, and nothing for null.
pub(super) fn setting_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        _ => text_of(value),
    }
}

fn runs_of(source: &Source) -> Vec<Run<'_>> {
    fn by_run<R: Row>(rows: &[R]) -> HashMap<&str, Vec<&R>> {
        group(rows, |row| row.run()).into_iter().collect()
    }
    let tables = &source.results.tables;
    let (summary, mut trials, mut epochs) = (by_run(&tables.summary), by_run(&tables.trials), by_run(&tables.epochs));
    let (mut tests, mut predictions) = (by_run(&tables.tests), by_run(&tables.predictions));
    let mut layers = by_run(&tables.layers);
    let mut runs = Vec::new();
    for info in &source.results.manifest.runs {
        let name = info.name.as_str();
        runs.push(Run {
            info,
            winner: summary.get(name).map(|rows| rows[0]),
            trials: trials.remove(name).unwrap_or_default(),
            epochs: epochs.remove(name).unwrap_or_default(),
            tests: tests.remove(name).unwrap_or_default(),
            predictions: predictions.remove(name).unwrap_or_default(),
            layers: layers.remove(name).unwrap_or_default(),
        });
    }
    runs
}
