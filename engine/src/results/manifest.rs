//! `manifest.json`: what a result folder holds and what it was computed from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use engine_runtime::graph::StepRecord;
use engine_runtime::key::Key;
use engine_task::Task;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const MANIFEST: &str = "manifest.json";
/// The experiment as one file, whose paths lead to the copies beside it.
pub const EXPERIMENT: &str = "inputs/experiment.toml";
/// Format 2 added the task.
pub const FORMAT: u32 = 2;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// The version of the result folder's format.
    pub format: u32,
    pub engine_version: String,
    /// The experiment file's name, without its ending.
    pub experiment: String,
    /// Equal for two folders only if the same build computed the same tables from the same inputs.
    pub key: Key,
    /// False if any run failed.
    pub complete: bool,
    /// The instruction set or the GPU model.
    pub numerics: String,
    /// Seconds since 1970.
    pub finished_at: u64,
    pub seconds: f64,
    /// The hash of each dataset, weights file and fitness formula, by a name such as `dataset aflw2000`.
    pub inputs: BTreeMap<String, Key>,
    /// For each dataset file in `inputs/`, the folder that its `root` was found in.
    pub data_folders: BTreeMap<String, PathBuf>,
    pub runs: Vec<RunRecord>,
    pub stages: Vec<StepRecord>,
}

/// One cell of a sweep, in one repeat.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RunRecord {
    /// As in the tables' `run` column.
    pub name: String,
    /// The name without the repeat.
    pub cell: String,
    /// From 0.
    pub repeat: usize,
    /// The value of each swept key, and first of all of `case` if there are cases. All runs have the same keys.
    pub swept: Vec<(String, Value)>,
    /// The experiment with every default filled in, in the shape of its file.
    pub settings: Value,
    /// What its models predict. All runs have the same kind and columns.
    #[serde(default)]
    pub task: Task,
    /// The names of the datasets that were split into training and validation data.
    pub train_data: Vec<String>,
    /// Images that the search trained on, and that it validated on.
    pub train_images: usize,
    pub validation_images: usize,
    /// Present if a teacher labelled some of the images.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub teacher: Option<TeacherRecord>,
    /// Why the run has no results, if it has none.
    pub failure: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TeacherRecord {
    /// Of its experiment or model file.
    pub name: String,
    /// The names of the datasets that it labelled, and of those that it had learnt from.
    pub labelled: Vec<String>,
    pub learnt_from: Vec<String>,
    pub images: usize,
    /// Whether its labels also judged the candidates, as there were no true ones.
    pub judges: bool,
}

impl Manifest {
    pub fn read(folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }

        let path = folder.join(MANIFEST);
        ensure!(
            path.exists(),
            "{} is not a finished result folder: it has no {MANIFEST}\nhint: `engine run` writes one, or finishes it",
            folder.display()
        );
        let attempt = || -> Result<Self> {
            let json = std::fs::read(&path)?;
            let Versioned { format } = serde_json::from_slice(&json)?;
            ensure!(
                (1..=FORMAT).contains(&format),
                "it has format {format}, and this engine reads formats 1 to {FORMAT}"
            );
            Ok(serde_json::from_slice(&json)?)
        };
        attempt().with_context(|| format!("cannot read {}", path.display()))
    }
}
