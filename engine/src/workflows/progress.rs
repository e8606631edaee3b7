//! Keeping `progress.json` and `progress.html` up to date while an experiment runs.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use engine_runtime::files;
use engine_runtime::outputs::Folder;

use super::study::Study;
use crate::report::progress_page;
use crate::results::progress::{MAX_PROGRESS_SECONDS, PROGRESS, PROGRESS_PAGE, Progress, State, now};
use crate::steps::Context;

pub struct ProgressWriter {
    folder: PathBuf,
    context: Arc<Context>,
    start: Instant,
    /// Without its searches, which are in the context. `None` while nothing is to be written.
    progress: Mutex<Option<Progress>>,
    first: Progress,
}

impl ProgressWriter {
    pub(super) fn new(study: &Study, context: Arc<Context>, start: Instant) -> Self {
        let first = Progress {
            experiment: study.experiment.name.clone(),
            state: State::Running,
            updated_at: 0,
            seconds: 0.0,
            time: study.experiment.runs[0].spec.time.map(|time| time.seconds),
            task: study.runs[0].task.clone(),
            searches: Vec::new(),
        };
        Self { folder: study.folder.clone(), context, start, progress: Mutex::new(None), first }
    }

    /// Writes now and then while `work` runs, and removes the files afterwards. A quick run writes nothing.
    pub(super) fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        *self.progress.lock().unwrap() = Some(self.first.clone());
        let (running, has_ended) = mpsc::channel::<()>();
        let output = thread::scope(|scope| {
            scope.spawn(move || {
                // Each version is a line in the folder's record, so they grow rarer.
                let pause =
                    || Duration::from_secs((self.start.elapsed().as_secs() / 50).clamp(1, MAX_PROGRESS_SECONDS));
                let mut is_first = true;
                while has_ended.recv_timeout(pause()) == Err(RecvTimeoutError::Timeout) && self.write(State::Running) {
                    if std::mem::take(&mut is_first) {
                        tracing::info!("follow it in {}", self.folder.join(PROGRESS_PAGE).display());
                    }
                }
            });
            let _dropped_even_by_a_panic = running;
            work()
        });
        *self.progress.lock().unwrap() = None;
        if let Ok(folder) = Folder::open(&self.folder) {
            let own = [PROGRESS, PROGRESS_PAGE].into_iter().filter(|name| folder.owns(Path::new(name)));
            own.for_each(|name| drop(files::remove(&self.folder.join(name))));
        }
        output
    }

    /// Marks the files, and tells whether a search has a result to finish with.
    pub fn interrupt(&self) -> bool {
        self.write(State::Interrupted);
        self.context.searches().iter().any(|search| !search.leaders.is_empty())
    }

    /// Tells whether to go on writing. The run matters more than its page, so a failure only ends the writing.
    fn write(&self, state: State) -> bool {
        let mut slot = self.progress.lock().unwrap();
        let Some(progress) = slot.take() else { return false };
        let (seconds, searches) = (self.start.elapsed().as_secs_f64(), self.context.searches());
        let progress = Progress { state, updated_at: now(), seconds, searches, ..progress };
        let attempt = || -> Result<()> {
            let folder = Folder::open(&self.folder)?;
            folder.write(Path::new(PROGRESS), &serde_json::to_vec(&progress)?)?;
            folder.write(Path::new(PROGRESS_PAGE), progress_page(&progress).as_bytes())
        };
        let written = attempt().inspect_err(|error| tracing::warn!("the progress is not shown: {error:#}"));
        *slot = (written.is_ok() && state == State::Running).then_some(progress);
        slot.is_some()
    }
}
