//! What the report says. Each section looks at the results and stays empty if they hold nothing for it.

mod ablation;
mod accuracy;
mod answers;
mod architecture;
mod data;
mod few_shot;
mod genes;
mod overview;
mod published;
mod scaling;
mod search;
mod sweeps;
mod training;
mod uncertainty;

pub(super) use accuracy::errors_by;
use anyhow::{Result, bail, ensure};
use engine_runtime::collections::distinct;

use super::breakdown::By;
use super::column::{Column, REPEATS};
use super::declared::{check_table, without_set};
use super::page::Section;
use super::record::{NOMINAL_MB, Record};
use super::scoring;
use super::study::{Run, Study, shown};
use super::table::Table;
use super::tabulate::tabulate;
use crate::spec::report::{self, Rows};

/// The columns that give a model's size: all of it, as it is stored and executed.
const SIZES: [&str; 2] = ["total_mb", "total_mflops"];

/// The same by the thesis' count: of one head, with the weights that only meet padding.
const NOMINAL_SIZES: [&str; 2] = [NOMINAL_MB, "mflops"];

/// `broken_down` are the columns that the report gives errors by elsewhere.
pub(super) fn all(study: &Study, broken_down: &[By]) -> Vec<Section> {
    let mut sections = vec![
        overview::section(study),
        accuracy::section(study, broken_down),
        uncertainty::section(study),
        published::section(study),
    ];
    sections.extend(few_shot::sections(study.sources));
    sections.extend(sweeps::sections(study));
    sections.extend([
        scaling::section(study),
        search::section(study),
        ablation::section(study),
        genes::section(study),
        training::section(study),
        architecture::section(study),
        data::section(study),
    ]);
    sections
}

/// Fails where a part of the declaration would have no effect on these results.
pub(super) fn declared_table(study: &Study, declared: &report::Table) -> Result<Table> {
    check_table(declared, &study.runs().map(|run| run.info).collect::<Vec<_>>())?;
    let records = Record::all(study.runs(), declared.from);
    let values = |name: &str| distinct(records.iter().map(|record| record.text(name)));
    let sets = distinct(study.runs().flat_map(|run| &run.tests).map(|test| test.set.clone()));
    for name in declared.columns.iter().filter(|name| *name != REPEATS) {
        let columns = Column::matching(study.task, name, declared.from, &records);
        if columns.iter().all(|column| values(&column.name).iter().all(String::is_empty)) {
            let of_sets = format!("the test sets are {}", sets.join(", "));
            let hint = if name.contains('@') && !sets.is_empty() { &of_sets } else { "take it out of the columns" };
            bail!("no run has a value for `{name}`\nhint: {hint}");
        }
    }
    for (key, value) in &declared.compare {
        let (value, taken) = (shown(key, value), values(key));
        ensure!(taken.contains(&value), "no row has {key} = {value}\nhint: choose from {}", taken.join(", "));
    }
    let rows = declared.rows.as_ref().unwrap_or(&study.keys);
    let names = rows.iter().chain(&declared.columns).map(|name| without_set(name).to_owned());
    let known: Vec<String> = names.chain(rows.iter().flat_map(|key| values(key))).chain(sets).collect();
    if let Some(name) = declared.labels.keys().find(|name| !known.iter().any(|known| known == without_set(name))) {
        tracing::warn!("the table `{}` has no name or value `{name}` to label", declared.name);
    }
    Ok(tabulate(study, declared, &records))
}

/// The column of the error that searches are judged by.
fn validation_error(study: &Study) -> Column {
    Column::new(study.task, &format!("val_{}", study.task.metric().name), Rows::Summary)
}

/// The names of that column and of the winners' test results, and then `more`.
fn errors_and(study: &Study, more: &[&str]) -> Vec<String> {
    let tested = distinct([scoring::headline(study.task), study.task.metric().name]).into_iter();
    let errors = [validation_error(study).name].into_iter().chain(tested.map(|metric| format!("test_{metric}")));
    errors.chain(more.iter().map(|&name| name.to_owned())).collect()
}

/// The size and the cost, counted as the fitness counts them.
fn counted_sizes(study: &Study) -> [&'static str; 2] {
    if study.runs().any(Run::counts_whole_model) { SIZES } else { NOMINAL_SIZES }
}

/// Sets one of several series a little off its category, so that error bars do not hide each other.
fn dodge(series: usize, of: usize) -> f64 {
    0.4 * ((series as f64 + 0.5) / of as f64 - 0.5)
}
