//! Running a plan into a result folder.

mod collect;
mod inputs;
mod pictures;
pub mod verdict;

use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, anyhow};
use collect::Collected;
use engine_runtime::key::Key;
use engine_runtime::{files, units};
pub use inputs::EXPERIMENT;

use crate::executor::{Backend, Executor};
use crate::jobs::Workshop;
use crate::plan::Plan;
use crate::report;
use crate::results::{self, MANIFEST, Manifest, Results};

/// What a run has left in its folder.
pub struct Finished {
    pub results: Results,
    /// The run whose winner is `best.safetensors`, or would be if it had had a final training.
    pub best_run: Option<String>,
    /// Where the other results that were in the folder have gone.
    pub previous: Option<PathBuf>,
}

/// `experiments/thesis/ga.toml` writes to `results/thesis/ga`.
pub fn default_folder(experiment: &Path) -> PathBuf {
    let inside = experiment.ancestors().skip(1).find(|folder| folder.ends_with("experiments"));
    let relative =
        inside.and_then(|folder| experiment.strip_prefix(folder).ok()).filter(|path| !path.starts_with(".."));
    Path::new("results")
        .join(relative.unwrap_or(experiment.file_name().unwrap_or_default().as_ref()))
        .with_extension("")
}

/// Runs what is not cached and writes the results. Runs that failed are named in the manifest.
pub fn run(plan: &Plan, backend: &Backend, workshop: &Workshop, folder: &Path) -> Result<Finished> {
    let start = Instant::now();
    results::check_destination(folder)?;
    // Read now, as the files may be edited for the next experiment while this one runs.
    let inputs = inputs::gather(plan)?;
    let missing_bytes = plan.ensure_room(workshop, folder)?;
    tracing::info!("{}: {} on {backend}", plan.experiment.name, units::count(plan.runs.len(), "run"));
    if missing_bytes > 0 {
        tracing::info!("features will add {} to {}", units::bytes(missing_bytes), workshop.store.folder().display());
    }

    let outputs = Executor::with(workshop, backend, |executor| plan.execute(executor, backend.width()));
    let mut collected = Collected::new(plan, outputs);
    if let Some(failure) = collected.total_failure() {
        return Err(anyhow!(failure.to_owned()));
    }
    collected.tables.pictures = pictures::draw(plan, &collected, workshop)?;
    let manifest = manifest(plan, &collected, start)?;

    let mut reported = Ok(());
    let previous = results::publish(folder, manifest.key, |staging| {
        collected.tables.write(staging, &manifest.runs)?;
        collected.write_models(plan, workshop, staging)?;
        inputs.iter().try_for_each(|(name, content)| files::write(&staging.join(name), content))?;
        files::write(&staging.join(MANIFEST), serde_json::to_vec_pretty(&manifest)?)?;
        // The tables are worth keeping even without their report.
        reported = report::write(staging);
        Ok(())
    })?;
    reported.with_context(|| format!("the tables are in {}, but the report failed", folder.display()))?;
    let best_run = collected.best_run().map(|index| manifest.runs[index].name.clone());
    Ok(Finished { results: Results { manifest, tables: collected.tables }, best_run, previous })
}

fn manifest(plan: &Plan, collected: &Collected, start: Instant) -> Result<Manifest> {
    let stages = plan.stages();
    let runs: Vec<_> = collected.runs.iter().map(|run| (&run.name, &run.swept, run.failure.is_some())).collect();
    Ok(Manifest {
        format: results::FORMAT,
        engine_version: env!("CARGO_PKG_VERSION").to_owned(),
        experiment: plan.experiment.name.clone(),
        key: Key::of(&(stages.last().map(|report| report.key), runs)),
        complete: collected.runs.iter().all(|run| run.failure.is_none()),
        numerics: plan.profile.numerics.clone(),
        finished_at: SystemTime::UNIX_EPOCH.elapsed()?.as_secs(),
        seconds: start.elapsed().as_secs_f64(),
        inputs: plan.inputs.clone(),
        data_folders: plan.datasets.values().map(|data| (data.name().to_owned(), data.file.folder.clone())).collect(),
        runs: collected.runs.clone(),
        stages,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_mirror_the_experiments_folder() {
        let folder = |file: &str| default_folder(Path::new(file));
        assert_eq!(folder("experiments/thesis/ga.toml"), Path::new("results/thesis/ga"));
        assert_eq!(folder("/project/experiments/w-0.06.toml"), Path::new("results/w-0.06"));
        assert_eq!(folder("../mine/try.toml"), Path::new("results/try"));
        assert_eq!(folder("experiments/../try.toml"), Path::new("results/try"));
    }
}
