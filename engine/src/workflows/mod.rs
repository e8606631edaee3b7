//! An experiment as one graph of steps. A run is either a search or a few-shot study, and both end in the report.

mod builder;
mod collect;
mod disk;
mod few_shot;
mod inputs;
mod publish;
mod search;
mod study;
mod teacher;
mod uncertainty;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use builder::Builder;
pub use builder::DataFolders;
use engine_runtime::executor::Backend;
use engine_runtime::graph::{Graph, Handle};
use engine_runtime::store::EntryKind;
use engine_runtime::units;
use publish::Publish;
pub use publish::{Published, default_folder};
use study::Lesson;
pub use study::Study;

use crate::spec::{DataSummary, Experiment};
use crate::steps::Context;
use crate::{report, results};

pub struct Plan {
    pub graph: Graph<Context>,
    pub study: Arc<Study>,
    published: Handle<Published>,
    lessons: Vec<Lesson>,
    folders: DataFolders,
    start: Instant,
}

impl Plan {
    /// Reads and checks all that the experiment names, so that a mistake shows before any work is done. The results
    /// will go to `folder`.
    pub fn new(
        experiment: Experiment,
        folders: &DataFolders,
        backend: &Backend,
        context: Arc<Context>,
        folder: &Path,
    ) -> Result<Self> {
        Self::begun_at(Instant::now(), experiment, folders, (backend, context), folder)
    }

    fn begun_at(
        start: Instant,
        mut experiment: Experiment,
        folders: &DataFolders,
        (backend, context): (&Backend, Arc<Context>),
        folder: &Path,
    ) -> Result<Self> {
        report::check(&experiment)?;
        let mut builder = Builder::new(folders, backend.profile(), experiment.runs[0].spec.task.clone(), context);
        let runs = experiment.runs.iter_mut().map(|run| {
            run.scale_to(if run.spec.few_shot.is_some() { 0 } else { builder.split(&run.spec)?.1.images() });
            match &run.spec.few_shot {
                Some(settings) => builder.few_shot_run(run, settings),
                None => builder.search_run(run),
            }
        });
        let runs: Vec<_> = runs.collect::<Result<_>>()?;
        experiment.check_against(&Vec::from_iter(runs.iter().map(|run| DataSummary {
            images: run.split.images(),
            has_roll: run.split.parts().any(|part| part.has_roll()),
        })))?;
        let lessons = std::mem::take(&mut builder.lessons);
        let (mut graph, study) = builder.finish(experiment, runs, folder);
        let study = Arc::new(study);
        let published = graph.add("", Publish::new(&study, graph.leaves(), start)?);
        Ok(Self { graph, study, published, lessons, folders: folders.clone(), start })
    }

    /// Has each teacher label its images, and plans again from labels that the plan did not have.
    fn teach(&mut self, backend: &Backend) -> Result<()> {
        for lesson in 0..self.lessons.len() {
            let (Lesson { answers, assumed, data }, Self { graph, study, .. }) = (&self.lessons[lesson], &*self);
            graph.execute_up_to(answers.node, backend);
            graph
                .record(answers.node)
                .map_err(|failure| anyhow!("the teacher cannot label {}: {failure}", data.name()))?;
            if let Some(outputs) = graph.output(*answers).filter(|&outputs| Some(outputs) != assumed.as_ref()) {
                graph.context.store.write(
                    EntryKind::Results,
                    graph.key(answers.node),
                    bytemuck::cast_slice(outputs),
                )?;
                let host = (backend, graph.context.clone());
                *self = Self::begun_at(self.start, study.experiment.clone(), &self.folders, host, &study.folder)?;
            }
        }
        let is_taught = self.lessons.iter().all(|lesson| lesson.assumed.is_some());
        ensure!(is_taught, "the teacher's labels have gone from the cache\nhint: run again");
        Ok(())
    }

    /// Runs what is not cached and writes the results. Runs that failed are named in the manifest.
    pub fn run(&mut self, backend: &Backend) -> Result<&Published> {
        let Study { experiment, folder, .. } = &*self.study;
        results::check_destination(folder)?;
        let missing_bytes = self.ensure_disk_space()?;
        tracing::info!("{}: {} on {backend}", experiment.name, units::count(experiment.runs.len(), "run"));
        if missing_bytes > 0 {
            let cache = self.graph.context.store.folder();
            tracing::info!("features will add {} to {}", units::bytes(missing_bytes), cache.display());
        }
        self.teach(backend)?;
        self.graph.execute(backend, |step, failure| {
            if self.study.runs.len() > 1 {
                tracing::error!("{step} failed: {failure}");
            }
        });
        self.graph.record(self.published.node).map_err(|failure| anyhow!("{failure}"))?;
        Ok(self.graph.output(self.published).expect("it has not failed"))
    }

    /// Fails if the missing features will not fit in the cache, or the models in the result folder. Gives the features'
    /// bytes.
    pub fn ensure_disk_space(&self) -> Result<u64> {
        let features = self.graph.missing_bytes();
        disk::ensure_space(self.graph.context.store.folder(), features, &self.study.folder, self.study.model_bytes)?;
        Ok(features)
    }
}
