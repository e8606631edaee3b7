//! Running and planning experiments, reading their results, and the command.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use engine::cli::session::{Executor, Options, Session, ensure_complete};
use engine::cli::{self, Global};
use engine::results::{Manifest, Tables};
use engine_runtime::executor::slurm::OWN_COMMAND;
use pyo3::prelude::*;
use serde_json::{Map, Value};

use crate::error::unlocked;

/// An experiment with its options. Running or planning it takes over the process: its log, threads and signals.
#[pyclass(frozen, module = "experiment_engine._native")]
pub struct Request {
    file: PathBuf,
    options: Options,
    global: Global,
}

#[pymethods]
impl Request {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "Python passes them by name")]
    fn new(
        python: Python,
        file: PathBuf,
        sets: &str,
        out: Option<PathBuf>,
        data_dir: Option<PathBuf>,
        cache_dir: Option<PathBuf>,
        jobs: Option<u16>,
        device: String,
        slurm: bool,
        quiet: bool,
        finish: bool,
    ) -> PyResult<Self> {
        let executor = if slurm { Executor::Slurm } else { Executor::Local };
        let options = Options { sets: unlocked(python, || as_options(sets))?, executor, out, finish };
        Ok(Self { file, options, global: Global { data_dir, cache_dir, jobs, device, quiet, json: false } })
    }

    /// Gives the result folder.
    fn run(&self, python: Python) -> PyResult<PathBuf> {
        unlocked(python, || {
            let mut session = self.session()?;
            ensure_complete(&session.plan.run(&session.backend)?.results.manifest)?;
            Ok(self.options.folder_for(&self.file))
        })
    }

    /// Gives what `engine plan --json` prints.
    fn plan(&self, python: Python) -> PyResult<String> {
        unlocked(python, || {
            let session = self.session()?;
            let forecast = session.forecast();
            session.plan.ensure_disk_space()?;
            Ok(serde_json::to_string(&forecast)?)
        })
    }
}

impl Request {
    fn session(&self) -> Result<Session> {
        self.global.start()?;
        Session::of_file(&self.file, &self.options, &self.global)
    }
}

/// A JSON object's entries as `--set` takes them.
fn as_options(json: &str) -> Result<Vec<String>> {
    let option = |(key, value): (String, Value)| {
        let value = toml::Value::try_from(&value).ok().with_context(|| {
            format!("`{key}` is set to {value}, which TOML cannot hold\nhint: leave a key out to keep its value")
        })?;
        Ok(format!("{key}={value}"))
    };
    serde_json::from_str::<Map<_, _>>(json)?.into_iter().map(option).collect()
}

/// The manifest of a finished result folder, as JSON.
#[pyfunction]
pub fn manifest(python: Python, folder: PathBuf) -> PyResult<String> {
    unlocked(python, || Ok(serde_json::to_string(&Manifest::read(&folder)?)?))
}

#[pyfunction]
pub fn table_names() -> Vec<&'static str> {
    Tables::NAMES.to_vec()
}

/// Says how a node of a cluster starts the engine.
#[pyfunction]
pub fn start_workers_with(command: Vec<OsString>) {
    OWN_COMMAND.get_or_init(|| command);
}

#[pyfunction]
pub fn main(python: Python, arguments: Vec<OsString>) -> u8 {
    python.detach(|| cli::main(arguments))
}
