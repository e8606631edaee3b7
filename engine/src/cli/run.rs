//! `engine run`

use std::path::{Path, PathBuf};

use anyhow::Result;
use engine_runtime::collections::distinct;
use engine_runtime::units;
use engine_task::{Metric, Task};
use serde_json::{Value, json};

use super::Global;
use super::output::{self, figure};
use super::session::{Options, Session, ensure_complete};
use crate::results::{Extra, FewShotRow, Results, Row, RunRecord, SummaryRow, Tables};
use crate::workflows::Published;

/// The closing summary of a larger sweep shows only some of its runs.
const MAX_RUNS_SHOWN: usize = 30;
const MAX_FEW_SHOT_RUNS_SHOWN: usize = 3;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  engine run experiments/ga.toml
  engine run experiments/ga.toml --set optimizer.budget=20 --set train.epochs=3 --out results/quick
  engine run experiments/auto.toml --data-dir ~/data --set optimizer.time=8h
  engine run experiments/thesis/ga.toml --data-dir ~/data --executor slurm")]
pub struct Args {
    /// The experiment file
    file: PathBuf,
    /// Stop searching at what is cached, and train and write the best so far
    #[arg(long)]
    finish: bool,
    #[command(flatten)]
    options: Options,
}

pub fn run(Args { file, finish, options }: Args, global: &Global) -> Result<()> {
    let options = Options { finish, ..options };
    let folder = options.folder_for(&file);
    let mut session = Session::of_file(&file, &options, global)?;
    let finished = session.plan.run(&session.backend)?;
    let printed = if global.json { print_json(finished, &folder) } else { print_summary(finished, &folder) };
    ensure_complete(&finished.results.manifest).and(printed)
}

fn print_json(finished: &Published, folder: &Path) -> Result<()> {
    let Results { manifest, tables } = &finished.results;
    let task = &manifest.runs[0].task;
    let failures =
        manifest.runs.iter().filter_map(|run| Some(json!({ "run": run.name, "error": run.failure.as_ref()? })));
    output::json(&json!({
        "folder": folder.to_string_lossy(),
        "complete": manifest.complete,
        "seconds": manifest.seconds,
        "best_run": finished.best_run,
        "summary": rows_as_json(&tables.summary, task),
        "tests": rows_as_json(&tables.tests, task),
        "few_shot": rows_as_json(&tables.few_shot, task),
        "failures": failures.collect::<Vec<_>>(),
        "previous": finished.previous.as_ref().map(|path| path.to_string_lossy()),
    }))
}

fn rows_as_json(rows: &[impl Row], task: &Task) -> Vec<Value> {
    rows.iter().map(|row| row.to_json(task)).collect()
}

fn print_summary(finished: &Published, folder: &Path) -> Result<()> {
    let Results { manifest, tables } = &finished.results;
    let is_shown =
        |run: &String| manifest.runs.len() <= MAX_FEW_SHOT_RUNS_SHOWN || Some(run) == finished.best_run.as_ref();
    if tables.summary.len() > 1 {
        print_runs(&manifest.runs, tables)?;
    }
    if let Some(best) = tables.summary.iter().find(|row| Some(&row.run) == finished.best_run.as_ref()) {
        print_winner(best, tables, &manifest.runs[0].task)?;
    }
    let adapted: Vec<_> = tables.few_shot.iter().filter(|row| is_shown(&row.run)).collect();
    if !adapted.is_empty() {
        print_few_shot(&adapted)?;
    }
    let trainings =
        tables.timings.iter().filter(|row| ["trial", "rerank", "final", "latent"].contains(&row.stage.as_str()));
    let (cached, trained): (Vec<_>, Vec<_>) = trainings.partition(|row| row.cached);
    field(
        "Took",
        format!("{} ({} trained, {} cached)", units::seconds(manifest.seconds), trained.len(), cached.len()),
    )?;
    field("Tables", folder.display())?;
    for (label, name) in [("Report", "report.html"), ("Model", "best.safetensors")] {
        if folder.join(name).exists() {
            field(label, folder.join(name).display())?;
        }
    }
    if let [run] = &manifest.runs[..] {
        let asked = run.setting("final.trials").as_array().into_iter().flatten().filter_map(Value::as_u64);
        for row in asked.filter_map(|trial| tables.trials.iter().find(|row| row.trial as u64 == trial)) {
            let model = row.extra.get("model").and_then(Value::as_str);
            let path = model.map(|model| folder.join(format!("models/{model}.safetensors")));
            path.iter().try_for_each(|path| field(&format!("Trial {}", row.trial), path.display()))?;
        }
    }
    finished.previous.iter().try_for_each(|previous| field("Earlier results", previous.display()))
}

/// Each test set has a column of its own. Validation sets are numbered where there are several.
fn print_runs(runs: &[RunRecord], tables: &Tables) -> Result<()> {
    let with_run = |row: &'_ SummaryRow| runs.iter().find(|run| run.name == row.run);
    let mut shown: Vec<(&SummaryRow, &RunRecord)> =
        tables.summary.iter().filter_map(|row| Some((row, with_run(row)?))).collect();
    let mut sets = Vec::new();
    for (_, run) in &shown {
        if !sets.contains(&run.validation_set()) {
            sets.push(run.validation_set());
        }
    }
    if shown.len() > MAX_RUNS_SHOWN && sets.len() == 1 {
        output::line(format!("The {MAX_RUNS_SHOWN} of {} runs with the lowest validation error:", shown.len()))?;
        shown.sort_by(|a, b| a.0.val_error.total_cmp(&b.0.val_error));
    } else if shown.len() > MAX_RUNS_SHOWN {
        output::line(format!("The first {MAX_RUNS_SHOWN} of {} runs:", shown.len()))?;
    }
    let test_sets = distinct(tables.tests.iter().map(|test| &test.dataset));
    let cells = |(row, run): (&SummaryRow, &RunRecord)| {
        let (fitness, mflops) = (format!("{:.3}", row.fitness), format!("{:.2}", row.mflops));
        let number = sets.iter().position(|set| *set == run.validation_set()).unwrap_or(0) + 1;
        let set = (sets.len() > 1).then(|| format!("set {number}: {}", run.validation_name()));
        let own: Vec<_> = tables.tests.iter().filter(|test| test.run == row.run && test.rank == 1).collect();
        let tests = test_sets
            .iter()
            .map(move |&set| figure(own.iter().find(|test| test.dataset == *set).map(|test| test.error)));
        [row.run.clone(), row.genome.clone(), fitness, mflops, figure(row.val_error)]
            .into_iter()
            .chain(set)
            .chain(tests)
    };
    let metric = runs[0].task.metric().title;
    let tests: Vec<String> = test_sets.iter().map(|set| format!("{metric} on {set}")).collect();
    let validation = format!("validation {metric}");
    let header = ["run", "winner", "fitness", "MFLOPs", &validation].into_iter();
    let header = header.chain((sets.len() > 1).then_some("validated on")).chain(tests.iter().map(String::as_str));
    output::table(header, shown.into_iter().take(MAX_RUNS_SHOWN).map(cells))?;
    if sets.len() > 1 {
        output::line(
            "Errors on different validation sets are not ranked, so the best model is from set 1.\n\
             hint: to rank all runs, give them one dataset as `data.validation`",
        )?;
    }
    output::line("")
}

fn print_few_shot(rows: &[&FewShotRow]) -> Result<()> {
    let with_interval = |mean: f64, ci95: Option<f64>| format!("{mean:.2} ± {}", figure(ci95));
    let cells = |row: &&FewShotRow| {
        let method = format!("{}{}", row.method, if row.chosen { " (chosen)" } else { "" });
        let (error, gain) = (with_interval(row.mae, row.ci95), with_interval(row.gain, row.gain_ci95));
        [row.run.clone(), row.ways.to_string(), row.shots.to_string(), method, figure(row.val_mae), error, gain]
    };
    let header = ["run", "ways", "shots", "method", "validation MAE", "test MAE", "gain over none"];
    output::table(header, rows.iter().map(cells))?;
    output::line("Each ± is a 95% interval over the test persons; the gain's is paired.\n")
}

fn print_winner(best: &SummaryRow, tables: &Tables, task: &Task) -> Result<()> {
    let SummaryRow { genome, params, mflops, .. } = best;
    if tables.summary.len() > 1 {
        field("Best model", format!("the winner of {}", best.run))?;
    }
    field("Winner", format!("{genome} ({params} parameters, {mflops:.2} MFLOPs, fitness {:.3})", best.fitness))?;
    field("Search", format!("{}, stopped by: {}", units::count(best.trials, "candidate"), best.stop))?;
    let Metric { name, title, unit } = task.metric();
    // The error, and the task's other figures from the columns with this prefix.
    let figures = |error: Option<f64>, extra: &Extra, prefix: &str| {
        let part = |name: String| Some(format!("{name} {}", figure(extra.get(&format!("{prefix}{name}"))?.as_f64()?)));
        let is_plain = matches!(task, Task::Regression { columns } if columns.len() == 1);
        let parts = Vec::from_iter(task.part_names().into_iter().filter(|_| !is_plain).filter_map(part)).join(", ");
        format!("{}{unit}{}", figure(error), if parts.is_empty() { parts } else { format!(" ({parts})") })
    };
    field(&format!("Validation {title}"), figures(Some(best.val_error), &best.extra, "val_"))?;
    for test in tables.tests.iter().filter(|test| test.run == best.run && test.rank == 1) {
        let constant = match task {
            Task::Pose { .. } => format!("always zero: {}", figure(test.number("zero_mae"))),
            _ => format!(
                "best constant: {}",
                figures(test.number(&format!("constant_{name}")), &test.extra, "constant_")
            ),
        };
        let (own, images) = (figures(Some(test.error), &test.extra, ""), units::count(test.n, "image"));
        field(&format!("Test {title}"), format!("{own} on {}, {images}; {constant}", test.dataset))?;
    }
    Ok(())
}

fn field(label: &str, value: impl std::fmt::Display) -> Result<()> {
    output::line(format!("{label:<16} {value}"))
}
