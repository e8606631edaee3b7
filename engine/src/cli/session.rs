//! What the commands that take an experiment have in common, with each other and with the Python package.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};
use std::{fs, process, thread};

use anyhow::{Result, bail};
use engine_runtime::executor::Backend;
use engine_runtime::executor::slurm::worker::Host;
use engine_runtime::executor::slurm::{self, Cluster};
use engine_runtime::graph::{Forecast, History};
use engine_runtime::store::{Lease, Store};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::Global;
use crate::results::Manifest;
use crate::spec::Experiment;
use crate::steps::{Context, Launch};
use crate::workflows::{DataFolders, Plan, ProgressWriter, default_folder};

/// What shells report for a process that Ctrl-C has ended.
const INTERRUPTED: i32 = 130;

#[derive(Debug, Default, clap::Args)]
pub struct Options {
    /// Override a key of the experiment, as in optimizer.budget=20; repeatable
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub sets: Vec<String>,
    /// Where features and trainings are computed
    #[arg(long, value_enum, default_value_t)]
    pub executor: Executor,
    /// The result folder [default: results/NAME for experiments/NAME.toml]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Only `run` has it.
    #[arg(skip)]
    pub finish: bool,
}

#[derive(Debug, Clone, Copy, Default, clap::ValueEnum)]
pub enum Executor {
    #[default]
    Local,
    Slurm,
}

impl Options {
    pub fn folder_for(&self, experiment: &Path) -> PathBuf {
        self.out.clone().unwrap_or_else(|| default_folder(experiment))
    }
}

/// A planned experiment, with all that it needs to run.
pub struct Session {
    pub plan: Plan,
    pub backend: Backend,
    _lease: Lease,
}

impl Session {
    pub fn open(
        (experiment, launch): (Experiment, Launch),
        folders: &DataFolders,
        store: Store,
        folder: &Path,
        options: &Options,
        global: &Global,
    ) -> Result<Self> {
        let lease = store.lease()?;
        let progress = Arc::new(OnceLock::new());
        stop_on_interrupt(lease.path().to_owned(), progress.clone())?;
        let (backend, context) = match options.executor {
            Executor::Local => {
                let context = Context::open(store, &global.device, None)?;
                (Backend::Local { profile: context.profile(), workers: context.workers() }, context)
            }
            Executor::Slurm => {
                let cluster = Cluster::open::<Context>(&experiment.runs[0].spec.slurm, &global.device, &store)?;
                (Backend::Slurm(cluster), Context::new(store, Vec::new()))
            }
        };
        let plan = Plan::new(experiment, launch, folders, &backend, context, folder)?;
        progress.get_or_init(|| Arc::downgrade(&plan.progress));
        Ok(Self { plan, backend, _lease: lease })
    }

    /// The experiment in `file`, with the user's cache and data.
    pub fn of_file(file: &Path, options: &Options, global: &Global) -> Result<Self> {
        let folders = DataFolders { data_dir: global.data_dir.clone(), ..DataFolders::default() };
        let launch = Launch { finish: options.finish, ..Launch::now() };
        let experiment = Experiment::load(file, &options.sets)?;
        Self::open((experiment, launch), &folders, global.store()?, &options.folder_for(file), options, global)
    }

    /// What a run would compute, and why it differs from the results in its folder.
    pub fn forecast(&self) -> Forecast {
        let previous = Manifest::read(&self.plan.study.folder).map(|manifest| manifest.stages).unwrap_or_default();
        self.plan.forecast(&self.backend, &History::new(&previous))
    }
}

/// Fails if any of the experiment's runs did.
pub fn ensure_complete(manifest: &Manifest) -> Result<()> {
    let failures: Vec<_> = manifest.runs.iter().filter_map(|run| Some((&run.name, run.failure.as_ref()?))).collect();
    match (failures.first(), manifest.runs.len()) {
        (None, _) => Ok(()),
        (Some((_, failure)), 1) => bail!("{failure}"),
        (Some((name, failure)), runs) => bail!("{} of {runs} runs failed, first {name}: {failure}", failures.len()),
    }
}

/// All that is finished is in the store already, so there is nothing to wait for.
fn stop_on_interrupt(lease: PathBuf, progress: Arc<OnceLock<Weak<ProgressWriter>>>) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(ends_on_hang_up().then_some(SIGHUP)))?;
    thread::spawn(move || {
        signals.forever().next();
        let _no_more_submissions = slurm::cancel_all();
        let _ = fs::remove_file(&lease);
        let has_leader = progress.get().and_then(Weak::upgrade).is_some_and(|progress| progress.interrupt());
        let hint = "\nhint: to stop searching, and to train and write the best so far, run it with --finish";
        let hint = if has_leader { hint } else { "" };
        tracing::warn!("interrupted; finished work is kept, and the same command resumes it{hint}");
        process::exit(INTERRUPTED);
    });
    Ok(())
}

/// `nohup` starts a command with hang-ups ignored, which a handler would undo. Linux lists the ignored signals.
fn ends_on_hang_up() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & (1 << (SIGHUP - 1)) == 0)
}
