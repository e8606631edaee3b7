//! The rows of one or more result folders, sorted into sweep cells and runs.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use engine_runtime::collections::{distinct, group};
use engine_runtime::key::Key;
use engine_task::Task;
use engine_task::statistics::mean;
use serde_json::Value;

use super::chart::Style;
use crate::results::{
    self, EpochRow, LayerRow, PredictionRow, Results, Row, SummaryRow, TestRow, TrialRow, best_run, lowest_error,
    text_of,
};

/// The key that tells the folders of a comparison apart.
pub(super) const EXPERIMENT: &str = "experiment";
const CASE: &str = "case";

/// A result folder that a report covers.
pub(super) struct Source {
    /// Tells it from the others in a comparison.
    pub name: String,
    pub folder: PathBuf,
    pub results: Results,
}

impl Source {
    /// The hash of a dataset's files and labels.
    pub fn content_of(&self, dataset: &str) -> Option<Key> {
        self.results.manifest.inputs.get(&format!("dataset {dataset}")).copied()
    }
}

pub(super) struct Run<'a> {
    pub source: &'a Source,
    pub info: &'a results::RunRecord,
    /// The name of what it was validated on. Runs share a name exactly if their errors can be compared.
    pub validation_set: String,
    /// `None` if the run failed.
    pub winner: Option<&'a SummaryRow>,
    pub trials: Vec<&'a TrialRow>,
    pub epochs: Vec<&'a EpochRow>,
    pub tests: Vec<Test<'a>>,
    pub layers: Vec<&'a LayerRow>,
}

/// A final model on a test set.
pub(super) struct Test<'a> {
    pub row: &'a TestRow,
    /// The dataset's name, with more words where another dataset has the same.
    pub set: String,
    pub predictions: Vec<&'a PredictionRow>,
}

/// A trial that trained to the end.
#[derive(Clone, Copy)]
pub(super) struct FinishedTrial<'a> {
    pub row: &'a TrialRow,
    pub val_error: f64,
    pub fitness: f64,
    /// As its run's fitness counts them.
    pub mflops: f64,
}

impl<'a> Run<'a> {
    /// The value of a swept key or of any dotted key, such as `fitness.w`; null if there is none.
    pub fn setting(&self, key: &str) -> &'a Value {
        self.info.swept_or_setting(key)
    }

    pub fn is_list(&self) -> bool {
        self.setting("optimizer.kind") == "list"
    }

    /// Whether its fitness takes the whole model's FLOPs as the cost, and not the head's nominal ones.
    pub fn counts_whole_model(&self) -> bool {
        self.setting("fitness.flops") == "total"
    }

    pub fn finished(&self) -> impl Iterator<Item = FinishedTrial<'a>> {
        let cost =
            if self.counts_whole_model() { |row: &TrialRow| row.total_mflops } else { |row: &TrialRow| row.mflops };
        let ok = self.trials.iter().filter(|row| row.status == "ok");
        ok.filter_map(move |row| {
            Some(FinishedTrial { row, val_error: row.val_error?, fitness: row.fitness?, mflops: cost(row) })
        })
    }

    pub fn is_winner(&self, trial: &FinishedTrial) -> bool {
        self.winner.is_some_and(|winner| winner.genome == trial.row.genome)
    }

    pub fn winners_tests(&self) -> impl Iterator<Item = &Test<'a>> {
        self.tests.iter().filter(|test| test.row.rank == 1)
    }

    /// Equal for two runs if their trials' errors can be compared.
    pub fn trials_basis(&self) -> String {
        format!("{} {:?}", self.validation_set, self.info.spreads())
    }

    /// Equal for two runs if their fitness can be compared.
    pub fn fitness_basis(&self) -> String {
        format!("{} {}", self.trials_basis(), self.setting("fitness"))
    }
}

/// Runs that differ only in their repeat. There is at least one.
pub(super) struct Cell<'a> {
    /// One for each of the study's keys.
    pub values: Vec<String>,
    pub runs: Vec<Run<'a>>,
}

impl<'a> Cell<'a> {
    pub fn setting(&self, key: &str) -> &'a Value {
        self.runs[0].setting(key)
    }

    pub fn is_list(&self) -> bool {
        self.runs[0].is_list()
    }

    pub fn has(&self, run: &Run) -> bool {
        std::ptr::eq(self.runs[0].source, run.source) && self.runs[0].info.cell == run.info.cell
    }

    pub fn validation_set(&self) -> &str {
        &self.runs[0].validation_set
    }

    pub fn finished(&self) -> impl Iterator<Item = FinishedTrial<'a>> {
        self.runs.iter().flat_map(Run::finished)
    }

    /// The mean over its winners; `None` if it has none.
    pub fn validation_error(&self) -> Option<f64> {
        mean(self.runs.iter().filter_map(|run| Some(run.winner?.val_error)))
    }
}

pub(super) struct Study<'a> {
    pub sources: &'a [Source],
    /// That of the first run. All have the same kind and columns.
    pub task: &'a Task,
    /// What differs between cells: the experiment, the case and the swept keys.
    pub keys: Vec<String>,
    pub cells: Vec<Cell<'a>>,
}

impl<'a> Study<'a> {
    pub fn new(sources: &'a [Source]) -> Result<Self> {
        let first = &sources[0];
        let run = first.results.manifest.runs.first();
        let task = &run.with_context(|| format!("{} has no runs", first.folder.display()))?.task;
        for other in sources {
            ensure!(
                other.results.manifest.runs.iter().all(|run| run.task.settings() == task.settings()),
                "the models of {} and {} predict different things\nhint: report each by itself",
                first.folder.display(),
                other.folder.display()
            );
        }
        let swept = sources.iter().flat_map(|source| source.results.manifest.runs.first()).flat_map(|run| &run.swept);
        let mut keys = distinct(std::iter::once(EXPERIMENT.to_owned()).chain(swept.map(|(key, _)| key.clone())));
        let mut cells = Vec::new();
        for source in sources {
            for (_, runs) in group(runs_of(source), |run| run.info.cell.as_str()) {
                let value = |key: &String| {
                    if key == EXPERIMENT { source.name.clone() } else { shown(key, runs[0].setting(key)) }
                };
                cells.push(Cell { values: keys.iter().map(value).collect(), runs });
            }
        }
        for index in (0..keys.len()).rev() {
            if is_redundant(&keys, index, &cells) {
                keys.remove(index);
                cells.iter_mut().for_each(|cell| drop(cell.values.remove(index)));
            }
        }
        let mut study = Self { sources, task, keys, cells };
        study.name_sets();
        Ok(study)
    }

    /// Gives each validation set and each test set a name that no other has.
    fn name_sets(&mut self) {
        let labels: Vec<String> = self.cells.iter().map(|cell| self.label(cell)).collect();
        let (mut validation_sets, mut test_sets) = (Vec::new(), Vec::new());
        for (cell, label) in self.cells.iter_mut().zip(&labels) {
            for Run { source, info, validation_set, tests, .. } in &mut cell.runs {
                let set = info.validation_set();
                let contents: Vec<_> = set.datasets.iter().map(|dataset| source.content_of(dataset)).collect();
                *validation_set = info.validation_name();
                validation_sets.push((validation_set, Key::of(&(&set, contents)), label.as_str()));
                for Test { row, set: name, .. } in tests {
                    let images = Key::of(&(source.content_of(&row.dataset), row.n, set.lacks_roll));
                    test_sets.push((name, images, label.as_str()));
                }
            }
        }
        tell_apart(validation_sets);
        tell_apart(test_sets);
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run<'a>> {
        self.cells.iter().flat_map(|cell| &cell.runs)
    }

    /// The run of the best model. Of several folders' `best.safetensors`, it is the one that the same rule chooses.
    pub fn best(&self) -> Option<(&Cell<'a>, &Run<'a>, &'a SummaryRow)> {
        lowest_error(self.sources.iter().filter_map(|Source { results, .. }| {
            let (info, _) = best_run(&results.manifest.runs, &results.tables)?;
            let mut runs = self.cells.iter().flat_map(|cell| cell.runs.iter().map(move |run| (cell, run)));
            let (cell, run) = runs.find(|(_, run)| std::ptr::eq(run.info, info))?;
            Some(((cell, run, run.winner?), &run.validation_set, run.winner?.val_error))
        }))
    }

    /// The cell that the headline gives: by the same rule as the best model, but on the mean over its repeats.
    pub fn headline(&self) -> Option<&Cell<'a>> {
        lowest_error(self.cells.iter().filter_map(|cell| Some((cell, cell.validation_set(), cell.validation_error()?))))
    }

    pub fn has_one_validation_set(&self) -> bool {
        self.cells.iter().all(|cell| cell.validation_set() == self.cells[0].validation_set())
    }

    /// As many of the wanted cells as a figure can tell apart, and a sentence for the caption if some are left out.
    pub fn for_figure(&self, wanted: impl Fn(&Cell) -> bool) -> (Vec<&Cell<'a>>, String) {
        let mut cells: Vec<_> = self.cells.iter().filter(|cell| wanted(cell)).enumerate().collect();
        let (all, mut which) = (cells.len(), "that come first");
        if self.has_one_validation_set() {
            let error = |cell: &Cell| cell.validation_error().unwrap_or(f64::INFINITY);
            cells.sort_by(|a, b| error(a.1).total_cmp(&error(b.1)));
            which = "with the lowest validation error";
        }
        cells.truncate(Style::DISTINCT);
        cells.sort_by_key(|&(index, _)| index);
        let note = format!(" Of {all} settings, the {} {which} are shown.", cells.len());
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

    /// The sentence that says what the points of a figure are.
    pub fn repeats_note(&self) -> String {
        let counts = self.cells.iter().map(|cell| cell.runs.iter().filter(|run| run.winner.is_some()).count());
        match count_range(counts.filter(|&count| count > 0)) {
            None => ONE_RUN.to_owned(),
            Some(n) => format!("Mean ± standard deviation over n = {n} repeats."),
        }
    }
}

pub(super) const ONE_RUN: &str = "From one run each (n = 1).";

/// `3` or `2 to 3`; `None` if no count is above 1.
pub(super) fn count_range(counts: impl Iterator<Item = usize> + Clone) -> Option<String> {
    let (fewest, most) = (counts.clone().min()?, counts.max().filter(|&most| most > 1)?);
    Some(if fewest == most { most.to_string() } else { format!("{fewest} to {most}") })
}

/// Takes each use of a name, with what it stands for and who uses it. Where one name stands for several things, each
/// gets its first user added.
pub(super) fn tell_apart(uses: Vec<(&mut String, Key, &str)>) {
    for (_, uses) in group(uses, |(name, ..)| (*name).clone()) {
        let things = group(uses, |(_, thing, _)| *thing);
        if things.len() > 1 {
            for (_, uses) in things {
                let suffix = format!(" ({})", uses[0].2);
                uses.into_iter().for_each(|(name, ..)| name.push_str(&suffix));
            }
        }
    }
}

/// Whether a key tells no cells apart: it has one value, or a case sets it and the case's name says enough.
fn is_redundant(keys: &[String], key: usize, cells: &[Cell]) -> bool {
    let case = keys.iter().position(|key| key == CASE).filter(|_| ![EXPERIMENT, CASE].contains(&keys[key].as_str()));
    let groups = group(cells, |cell| case.map(|case| (&cell.runs[0].source.name, &cell.values[case])));
    groups.iter().all(|(_, cells)| cells.iter().all(|cell| cell.values[key] == cells[0].values[key]))
}

/// A key's value as a person would write it: `0` for `0.0`, nothing for null, and a dataset by its name.
pub(super) fn shown(key: &str, value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        Value::Array(paths) if key.starts_with("data.") => {
            Vec::from_iter(paths.iter().map(|path| shown(key, path))).join(" + ")
        }
        Value::String(path) if key.starts_with("data.") && Path::new(path).extension().is_some() => {
            Path::new(path).file_stem().unwrap_or_default().to_string_lossy().into_owned()
        }
        _ => text_of(value),
    }
}

fn runs_of(source: &Source) -> Vec<Run<'_>> {
    fn by_run<R: Row>(rows: &[R]) -> HashMap<&str, Vec<&R>> {
        group(rows, |row| row.run()).into_iter().collect()
    }
    let tables = &source.results.tables;
    let (summary, mut trials, mut epochs) = (by_run(&tables.summary), by_run(&tables.trials), by_run(&tables.epochs));
    let (mut tests, mut layers) = (by_run(&tables.tests), by_run(&tables.layers));
    let predictions: HashMap<_, _> =
        group(&tables.predictions, |row| (&row.run, &row.model, &row.dataset)).into_iter().collect();
    let mut runs = Vec::new();
    for info in &source.results.manifest.runs {
        let name = info.name.as_str();
        let tests = tests.remove(name).unwrap_or_default().into_iter().map(|row| Test {
            row,
            set: row.dataset.clone(),
            predictions: predictions.get(&(&row.run, &row.model, &row.dataset)).cloned().unwrap_or_default(),
        });
        runs.push(Run {
            source,
            info,
            validation_set: String::new(),
            winner: summary.get(name).map(|rows| rows[0]),
            trials: trials.remove(name).unwrap_or_default(),
            epochs: epochs.remove(name).unwrap_or_default(),
            tests: tests.collect(),
            layers: layers.remove(name).unwrap_or_default(),
        });
    }
    runs
}
