//! `engine status`

use std::path::PathBuf;

use anyhow::Result;
use engine_runtime::units;
use serde_json::json;

use super::Global;
use super::output::{self, figure};
use crate::results::column_name;
use crate::results::progress::{Leader, Progress, SearchProgress, State, now};

/// Of each search of a larger sweep, only the first leader is shown.
const MAX_SEARCHES_IN_FULL: usize = 3;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  engine status results/auto\n  engine status results/auto --json")]
pub struct Args {
    /// The result folder of a running, interrupted or finished experiment
    dir: PathBuf,
}

pub fn run(Args { dir }: Args, global: &Global) -> Result<()> {
    let progress = Progress::read(&dir)?;
    if global.json {
        let mut status = json!(progress);
        status["trials"] = json!(progress.trials());
        status["best"] = json!(progress.best().map(|(search, leader)| {
            let mut best = json!(leader);
            best["run"] = json!(search.run);
            best[column_name("val_error", &progress.task)] = json!(leader.val_error);
            best
        }));
        return output::json(&status);
    }
    output::line(format!("{}. {}", progress.experiment, progress.in_words()))?;
    if progress.state != State::Finished {
        output::line(format!("Last update: {} ago", units::seconds(now().saturating_sub(progress.updated_at) as f64)))?;
    }
    let error = format!("validation {}", progress.task.metric().title);
    let shown = if progress.searches.len() > MAX_SEARCHES_IN_FULL { 1 } else { usize::MAX };
    for SearchProgress { run, stage, trials, leaders, .. } in &progress.searches {
        output::line(format!("\n{run}: {}; {stage}", units::count(*trials, "trial")))?;
        let cells = |leader: &Leader| {
            let figures = [leader.val_error, leader.fitness, leader.total_mflops, leader.head_mb].map(figure);
            [leader.trial.to_string(), leader.epochs.to_string()]
                .into_iter()
                .chain(figures)
                .chain([leader.genome.clone()])
        };
        if !leaders.is_empty() {
            let header = ["trial", "epochs", &error, "fitness", "total MFLOPs", "head MB", "genome"];
            output::table(header, leaders.iter().take(shown).map(cells))?;
        }
    }
    Ok(())
}
