//! The last step, which writes the result folder: the tables, the models, the inputs and the report.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::slice;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use anyhow::{Context as _, Result, bail};
use engine_model::file::Model;
use engine_runtime::facts::Facts;
use engine_runtime::files;
use engine_runtime::graph::{NodeIndex, Scope, Status, Step, StepRecord, Workload};
use engine_runtime::key::Key;
use engine_runtime::memo::Memo;
use engine_runtime::store::EntryKind;

use super::collect::Collected;
use super::inputs;
use super::study::Study;
use crate::results::measured::{MEASURED, Measured};
use crate::results::{self, MANIFEST, Manifest, Results, Tables, best_run};
use crate::steps::Context;
use crate::{CODE, report};

/// What a run has left in its folder.
pub struct Published {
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

pub struct Publish {
    study: Arc<Study>,
    after: Vec<NodeIndex>,
    /// Read at the start, as the files may be edited for the next experiment while this one runs.
    input_files: BTreeMap<String, Vec<u8>>,
    start: Instant,
}

impl Step<Context> for Publish {
    const KIND: &'static str = "report";
    const OUTLIVES_FAILURES: bool = true;
    type Output = Published;

    fn inputs(&self) -> Vec<NodeIndex> {
        self.after.clone()
    }

    fn facts(&self) -> Facts {
        Facts::default()
    }

    fn estimate(&self, _: &Context) -> Workload {
        Workload { status: Some(Status::Pending), .."written by every run".to_owned().into() }
    }

    fn run(&self, scope: &Scope<Context>, _: &mut Tables) -> Result<Published> {
        let mut collected = Collected::new(&self.study, scope.graph);
        if let Some(failure) = collected.total_failure() {
            bail!("{failure}");
        }
        collected.draw_pictures(&self.study, scope.graph)?;
        let measured = self.study.runs.iter().map(|run| run.pace.as_ref().map(|pace| pace.measured(|own| own.clone())));
        let measured = Vec::from_iter(measured.map(Option::unwrap_or_default));
        let (manifest, folder) = (self.manifest(&collected, &measured, scope.graph.steps())?, &self.study.folder);
        let best = best_run(&collected.runs, &collected.tables);

        let mut reported = Ok(());
        let previous = results::publish(folder, manifest.key, |staging| {
            collected.tables.write(staging, &manifest.runs)?;
            write_models(&collected, best.and_then(|(_, model)| model), scope.context(), [folder, staging])?;
            self.input_files.iter().try_for_each(|(name, content)| files::write(&staging.join(name), content))?;
            if measured.iter().any(|run| *run != Measured::default()) {
                files::write(&staging.join(MEASURED), serde_json::to_vec_pretty(&measured)?)?;
            }
            files::write(&staging.join(MANIFEST), serde_json::to_vec_pretty(&manifest)?)?;
            // The tables are worth keeping even without their report.
            reported = report::write(staging);
            Ok(())
        })?;
        reported.with_context(|| format!("the tables are in {}, but the report failed", folder.display()))?;
        let best_run = best.map(|(run, _)| run.name.clone());
        Ok(Published { results: Results { manifest, tables: collected.tables }, best_run, previous })
    }
}

impl Publish {
    pub fn new(study: &Arc<Study>, after: Vec<NodeIndex>, start: Instant) -> Result<Self> {
        Ok(Self { study: study.clone(), after, input_files: inputs::gather(study)?, start })
    }

    fn manifest(&self, collected: &Collected, measured: &[Measured], stages: Vec<StepRecord>) -> Result<Manifest> {
        let Study { experiment, profile, inputs, datasets, .. } = &*self.study;
        let runs: Vec<_> = collected.runs.iter().map(|run| (&run.name, &run.swept, run.failure.is_some())).collect();
        Ok(Manifest {
            format: results::FORMAT,
            engine_version: env!("CARGO_PKG_VERSION").to_owned(),
            experiment: experiment.name.clone(),
            key: Key::of(&(stages.last().map(|report| report.key), runs, measured)),
            complete: collected.runs.iter().all(|run| run.failure.is_none()),
            numerics: profile.numerics.clone(),
            finished_at: SystemTime::UNIX_EPOCH.elapsed()?.as_secs(),
            seconds: self.start.elapsed().as_secs_f64(),
            inputs: inputs.clone(),
            data_folders: datasets.values().map(|data| (data.name().to_owned(), data.file.folder.clone())).collect(),
            runs: collected.runs.clone(),
            stages,
        })
    }
}

/// A model that the result folder holds already is linked to, as each has its own copy of a large backbone.
fn write_models(
    collected: &Collected,
    best: Option<&str>,
    context: &Context,
    [folder, staging]: [&Path; 2],
) -> Result<()> {
    let (backbones, store) = (Memo::default(), &context.store);
    for (name, model) in collected.models.values() {
        let (layer, key) = (&model.info.layer, Key::of(&(CODE, model.backbone.key(), model.head, &model.info)));
        let names =
            [Some(format!("models/{name}.safetensors")), (best == Some(name)).then(|| "best.safetensors".to_owned())];
        for name in names.into_iter().flatten() {
            let (earlier, path) = (folder.join(&name), staging.join(&name));
            let is_current = |content: Key| !earlier.is_symlink() && Key::of_file(&earlier).ok() == Some(content);
            if store.get(EntryKind::Memos, key).is_some_and(is_current) && files::link(&earlier, &path).is_ok() {
                continue;
            }
            let backbone = backbones.get((model.backbone.key(), layer), || {
                Ok(Arc::new(model.backbone.load(slice::from_ref(layer), store)?))
            })?;
            let bytes = Model::encode(&backbone, &context.head(model.head)?, &model.info)?;
            files::write(&path, &bytes)?;
            let _only_saves_time = store.put(EntryKind::Memos, key, &Key::from(blake3::hash(&bytes)));
        }
    }
    Ok(())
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
