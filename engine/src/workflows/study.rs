//! What planning has found out about an experiment and each of its runs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use engine_runtime::graph::{Handle, NodeIndex};
use engine_runtime::job::Profile;
use engine_runtime::key::Key;
use engine_task::Task;

use crate::data::{Data, Part, Split};
use crate::spec::Experiment;
use crate::steps::{FeatureSet, ModelParts};

pub struct Study {
    pub experiment: Experiment,
    pub profile: Profile,
    /// One for each run of the experiment.
    pub runs: Vec<PlannedRun>,
    /// By the path that the experiment names them with.
    pub datasets: BTreeMap<PathBuf, Arc<Data>>,
    /// The hash of each dataset, weights file and fitness formula.
    pub inputs: BTreeMap<String, Key>,
    /// The result folder.
    pub folder: PathBuf,
    /// The least that the model files take. Each holds its backbone.
    pub model_bytes: u64,
}

pub struct PlannedRun {
    /// Every step that it needs, each after those that it needs itself.
    pub nodes: Vec<NodeIndex>,
    pub split: Arc<Split>,
    /// That of the final models.
    pub task: Task,
    pub tests: Vec<Arc<Part>>,
    /// The outputs of each model on each of `tests`, the winner's first.
    pub outputs: Vec<Handle<Vec<f32>>>,
    /// The winner's first.
    pub models: Vec<Handle<Option<ModelParts>>>,
    /// The plain features of the first part of the validation data. A few-shot run has no such part, and a run
    /// without a backbone has no features to show.
    pub validation: Option<FeatureSet>,
}
