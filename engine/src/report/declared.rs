//! What users ask of a report: reading it from a result folder, and checking it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use engine_runtime::collections::distinct;
use engine_task::{Column, Task, TaskKind, UNCERTAINTY};
use serde::Deserialize;

use super::breakdown::By;
use super::column::REPEATS;
use super::record::{CANDIDATE, NOMINAL_MB, VALIDATION_SET, values_of};
use super::study::{EXPERIMENT, shown};
use crate::results::{self, GENE_PREFIX, RunRecord, SummaryRow, TestRow, TrialRow, confident_column};
use crate::spec::report::{Rows, Settings, Table};
use crate::spec::{self, nearest};

const MAX_DECIMALS: usize = 12;

/// The `[report]` of the experiment that a result folder keeps.
pub(super) fn read(folder: &Path) -> Result<Settings> {
    #[derive(Deserialize)]
    struct Experiment {
        #[serde(default)]
        report: Settings,
    }

    let path = folder.join(results::EXPERIMENT);
    if !path.exists() {
        return Ok(Settings::default());
    }
    let attempt = || anyhow::Ok(toml::from_str::<Experiment>(&fs::read_to_string(&path)?)?.report);
    attempt().with_context(|| format!("cannot read {}", path.display()))
}

/// Finds the mistakes that show before an experiment has any results.
pub fn check(experiment: &spec::Experiment) -> Result<()> {
    let planned = |run: &spec::RunSpec| {
        let (swept, settings) = (run.swept.clone(), run.settings.clone());
        RunRecord { swept, settings, task: unfitted(&run.spec.task), ..RunRecord::default() }
    };
    let (settings, runs) = (&experiment.report, Vec::from_iter(experiment.runs.iter().map(planned)));
    settings.by.iter().try_for_each(|by| by.parse::<By>().map(drop)).context("in `report.by`")?;
    for (index, table) in settings.table.iter().enumerate() {
        let is_new = settings.table[..index].iter().all(|earlier| !earlier.name.eq_ignore_ascii_case(&table.name));
        ensure!(is_new, "`report.table` has two tables named `{}`\nhint: rename one", table.name);
        check_table(table, &Vec::from_iter(&runs))
            .with_context(|| format!("in the table `{}` of the experiment {}", table.name, experiment.name))?;
    }
    Ok(())
}

/// A task that has seen no labels, which is enough to name its columns.
fn unfitted(settings: &engine_task::Settings) -> Task {
    let column = |name: &String| Column { name: name.clone(), centre: 0.0, spread: 1.0 };
    match settings.kind {
        TaskKind::Pose => Task::default(),
        TaskKind::Regression => Task::Regression { columns: settings.columns.iter().map(column).collect() },
        TaskKind::Classification => Task::Classification { column: settings.columns.concat(), classes: Vec::new() },
    }
}

pub(super) fn check_table(table: &Table, runs: &[&RunRecord]) -> Result<()> {
    let is_safe = table.name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    ensure!(is_safe && !table.name.is_empty(), "the name cannot name a file\nhint: use letters, digits, - and _");
    ensure!(!table.columns.is_empty(), "there are no columns\nhint: list some, such as val_mae and total_mb");
    let swept = || runs.iter().flat_map(|run| &run.swept).map(|(key, _)| key.clone());
    let rows = table.rows.clone().unwrap_or_else(|| swept().chain([EXPERIMENT.to_owned()]).collect());

    let known = distinct(swept().chain(columns_of(table.from, runs)));
    for name in rows.iter().chain(&table.columns).map(|name| without_set(name)) {
        let is_setting = runs.iter().any(|run| !run.setting(name).is_null() && !run.setting(name).is_object());
        let is_gene = table.from == Rows::Trials && name.starts_with(GENE_PREFIX);
        if !is_setting && !is_gene && !known.iter().any(|known| known == name) {
            let hint = match nearest(name, known.iter().map(String::as_str)) {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None => format!("choose a setting, such as fitness.w, or one of {}", known.join(", ")),
            };
            bail!("`{name}` is neither a column nor a setting\nhint: {hint}");
        }
    }
    for (name, &decimals) in &table.digits {
        let is_meant = |column: &String| column == name || column == without_set(name) || without_set(column) == name;
        let (is_column, columns) = (table.columns.iter().any(is_meant), table.columns.join(", "));
        ensure!(is_column, "`digits` names `{name}`, which is no column\nhint: choose from {columns}");
        ensure!(decimals <= MAX_DECIMALS, "`{name}` has {decimals} digits\nhint: give at most {MAX_DECIMALS}");
    }
    for (key, value) in &table.compare {
        ensure!(rows.contains(key), "`compare` names `{key}`, which names no row\nhint: add it to `rows`");
        let values = runs.iter().map(|run| run.swept_or_setting(key)).filter(|own| !own.is_null());
        let taken = distinct(values.map(|own| shown(key, own)));
        ensure!(
            taken.is_empty() || taken.contains(&shown(key, value)),
            "`compare` needs a run with {key} = {}\nhint: choose from {}",
            shown(key, value),
            taken.join(", ")
        );
    }
    Ok(())
}

pub(super) fn without_set(name: &str) -> &str {
    name.split('@').next().unwrap_or(name)
}

fn columns_of(from: Rows, runs: &[&RunRecord]) -> Vec<String> {
    let task = &runs[0].task;
    let names = |values: serde_json::Map<String, _>| Vec::from_iter(values.into_iter().map(|(name, _)| name));
    let prefixed = |prefix: &str, names: &[String]| Vec::from_iter(names.iter().map(|name| format!("{prefix}{name}")));
    let metrics = [task.part_names(), vec![task.metric().name.to_owned()]].concat();
    let more = match task {
        Task::Pose { .. } => ["geodesic", "zero_mae"].map(str::to_owned).to_vec(),
        _ => prefixed("constant_", &metrics),
    };
    let of_any_task = vec!["total_mflops".to_owned(), UNCERTAINTY.to_owned(), confident_column(task)];
    let tests = [names(values_of(&TestRow::default(), task)), metrics.clone(), more, of_any_task].concat();
    let components = runs.iter().filter_map(|run| run.setting("fitness.component").as_object().cloned());
    let own = match from {
        Rows::Summary => {
            [names(values_of(&SummaryRow::default(), task)), prefixed("val_", &metrics), prefixed("test_", &tests)]
                .concat()
        }
        Rows::Tests => [tests, vec![CANDIDATE.to_owned()]].concat(),
        Rows::Trials => [names(values_of(&TrialRow::default(), task)), components.flat_map(names).collect()].concat(),
    };
    own.into_iter().chain([EXPERIMENT, "repeat", REPEATS, VALIDATION_SET, NOMINAL_MB].map(str::to_owned)).collect()
}
