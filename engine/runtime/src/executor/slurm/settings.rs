//! The `[slurm]` table.

use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How `--executor slurm` asks for nodes. No result depends on it, and it cannot be swept.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Slurm")]
pub struct Settings {
    /// Default: the cluster's own.
    pub partition: Option<String>,
    /// The time limit of each Slurm job, as `sbatch --time` takes it. Default: the partition's.
    pub time: Option<String>,
    /// Cores of each Slurm job.
    pub cpus: usize,
    /// GPUs of each Slurm job. Default: none.
    pub gpus: Option<NonZeroUsize>,
    /// Further options for `sbatch`, such as `--mem=8G` or `--account=vision`.
    pub options: Vec<String>,
    /// Short pieces of work are packed into Slurm jobs of about this many seconds.
    pub pack_seconds: f64,
    /// The most Slurm jobs that are queued or running at once, up to 1000.
    pub max_jobs: usize,
    /// How often a Slurm job is submitted again after it has ended without finishing anything.
    pub retries: usize,
    /// How often `squeue` is asked which jobs are still there.
    pub poll_seconds: f64,
    /// The absolute path of the engine on the nodes, such as a CUDA build of the same sources. Default: this program.
    pub program: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            partition: None,
            time: None,
            cpus: 1,
            gpus: None,
            options: Vec::new(),
            pack_seconds: 120.0,
            max_jobs: 100,
            retries: 3,
            poll_seconds: 10.0,
            program: None,
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        ensure!((1..=4096).contains(&self.cpus), "`slurm.cpus` must be from 1 to 4096");
        // Slurm's default limit on an array's size is 1001.
        ensure!((1..=1000).contains(&self.max_jobs), "`slurm.max_jobs` must be from 1 to 1000");
        ensure!(self.pack_seconds >= 0.0, "`slurm.pack_seconds` must be 0 or more");
        ensure!((0.1..=3600.0).contains(&self.poll_seconds), "`slurm.poll_seconds` must be from 0.1 to 3600");
        let is_absolute = self.program.as_ref().is_none_or(|program| Path::new(program).is_absolute());
        ensure!(is_absolute, "`slurm.program` must be an absolute path, as the nodes see it");
        // A word without a dash would be taken for the script to run.
        let stray = self.options.iter().find(|option| !option.starts_with('-'));
        stray.map_or(Ok(()), |word| anyhow::bail!("`slurm.options` has `{word}`\nhint: write each as \"--name=value\""))
    }

    pub(super) fn poll_interval(&self) -> Duration {
        Duration::from_secs_f64(self.poll_seconds)
    }
}
