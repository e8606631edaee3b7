//! An experiment as one graph of steps. A run is either a search or a few-shot study, and both end in the report.

mod builder;
mod collect;
mod disk;
mod few_shot;
mod inputs;
mod progress;
mod publish;
mod search;
mod study;
mod teacher;
mod uncertainty;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use builder::Builder;
pub use builder::DataFolders;
use engine_runtime::executor::Backend;
use engine_runtime::graph::{Forecast, Graph, Handle, History, Status, StepForecast};
use engine_runtime::store::EntryKind;
use engine_runtime::units;
pub use progress::ProgressWriter;
use publish::Publish;
pub use publish::{Published, default_folder};
use study::Lesson;
pub use study::Study;

use crate::spec::{DataSummary, Experiment, Spec};
use crate::steps::{Context, Launch};
use crate::{report, results};

pub struct Plan {
    pub graph: Graph<Context>,
    pub study: Arc<Study>,
    pub progress: Arc<ProgressWriter>,
    launch: Launch,
    published: Handle<Published>,
    lessons: Vec<Lesson>,
    folders: DataFolders,
}

impl Plan {
    /// Reads and checks all that the experiment names, so that a mistake shows before any work is done. The results
    /// will go to `folder`.
    pub fn new(
        mut experiment: Experiment,
        launch: Launch,
        folders: &DataFolders,
        backend: &Backend,
        context: Arc<Context>,
        folder: &Path,
    ) -> Result<Self> {
        report::check(&experiment)?;
        let Spec { task, few_shot, .. } = &experiment.runs[0].spec;
        ensure!(
            !launch.finish || few_shot.is_none(),
            "a few-shot experiment has no search to finish\nhint: remove --finish"
        );
        let mut builder = Builder::new(folders, backend.profile(), task.clone(), launch.clone(), context);
        let mut runs = Vec::new();
        let count = experiment.runs.len();
        for run in &mut experiment.runs {
            run.scale_to(if run.spec.few_shot.is_some() { 0 } else { builder.split(&run.spec)?.1.images() });
            runs.push(match &run.spec.few_shot {
                Some(settings) => builder.few_shot_run(run, settings),
                None => builder.search_run(run, &runs, count),
            }?);
        }
        experiment.check_against(&Vec::from_iter(runs.iter().map(|run| DataSummary {
            images: run.split.images(),
            has_roll: run.split.parts().any(|part| part.has_roll()),
        })))?;
        let lessons = std::mem::take(&mut builder.lessons);
        let (mut graph, study) = builder.finish(experiment, runs, folder);
        let study = Arc::new(study);
        let published = graph.add("", Publish::new(&study, graph.leaves(), launch.start)?);
        let progress = Arc::new(ProgressWriter::new(&study, graph.context.clone(), launch.start));
        Ok(Self { graph, study, progress, launch, published, lessons, folders: folders.clone() })
    }

    /// What a run would compute. Under a time limit, the searches and the final trainings take all that is left.
    pub fn forecast(&self, backend: &Backend, history: &History) -> Forecast {
        let mut forecast = self.graph.forecast(backend, history);
        if let Some(time) = self.study.experiment.runs[0].spec.time {
            let is_timed = |stage: &StepForecast| ["search", "rank", "final"].contains(&stage.stage);
            let (timed, others): (Vec<_>, Vec<_>) = forecast.stages.iter_mut().partition(|stage| is_timed(stage));
            let [least, fixed] = [&timed, &others].map(|stages| stages.iter().map(|stage| stage.seconds).sum::<f64>());
            if least > 0.0 && fixed + least > time.seconds {
                let [limit, needed, fixed] =
                    [time.seconds, fixed + least, fixed].map(|seconds| units::seconds(seconds.ceil()));
                tracing::warn!(
                    "this cannot be done in {limit}: the least that it takes is about {needed}, of which {fixed} is for \
                     the features. It will train as little as it can, and may end late.\n\
                     hint: raise `optimizer.time`, or lower `augment.views`, `data.limit` or `final.epochs`"
                );
            }
            let open = timed.into_iter().filter(|stage| stage.status != Status::Cached && stage.stage != "rank");
            let open = Vec::from_iter(open);
            let each = (time.seconds - fixed).max(least) / open.len() as f64;
            open.into_iter().for_each(|stage| stage.seconds = each);
            forecast.seconds = forecast.stages.iter().map(|stage| stage.seconds).sum();
        }
        forecast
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
                let (experiment, launch, context) =
                    (study.experiment.clone(), self.launch.clone(), graph.context.clone());
                *self = Self::new(experiment, launch, &self.folders, backend, context, &study.folder)?;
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
        let optimizer = &experiment.runs[0].spec.optimizer;
        if let Some(time) = optimizer.time.as_ref().filter(|_| !self.launch.finish && self.launch.recorded.is_empty()) {
            // This warns if the time is too short.
            self.forecast(backend, &History::default());
            let is_bounded = optimizer.budget.or(optimizer.iterations).is_some() || optimizer.genomes.is_some();
            let sooner = if is_bounded { ", or sooner if its search runs out of candidates" } else { "" };
            tracing::info!("it will end after {time}{sooner}");
        }
        self.progress.clone().during(|| {
            self.teach(backend)?;
            self.graph.execute(backend, |step, failure| {
                if self.study.runs.len() > 1 {
                    tracing::error!("{step} failed: {failure}");
                }
            });
            anyhow::Ok(())
        })?;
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
