//! What planning has found out about an experiment and each of its runs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use engine_model::file::TrainingData;
use engine_runtime::graph::{Handle, NodeIndex};
use engine_runtime::job::Profile;
use engine_runtime::key::Key;
use engine_task::Task;

use crate::data::{Data, Part, Split};
use crate::results::TeacherRecord;
use crate::spec::Experiment;
use crate::steps::{FeatureSet, ModelParts, Pace, TeacherModel};

pub struct Study {
    pub experiment: Experiment,
    pub profile: Profile,
    /// One for each run of the experiment.
    pub runs: Vec<PlannedRun>,
    /// By the path that the experiment names them with.
    pub datasets: BTreeMap<PathBuf, Arc<Data>>,
    /// The teachers that are experiments, by the path that names them.
    pub teachers: BTreeMap<PathBuf, Experiment>,
    /// The hash of each dataset, weights file and fitness formula.
    pub inputs: BTreeMap<String, Key>,
    /// The result folder.
    pub folder: PathBuf,
    /// The least that the model files take. Each holds its backbone.
    pub model_bytes: u64,
}

/// A model that labels images.
pub struct Teacher {
    pub name: String,
    pub model: TeacherModel,
    /// Unless it is a model file.
    pub experiment: Option<Experiment>,
    /// The images that it and its own teachers trained on, as far as they are in this graph.
    pub trained_on: Vec<Arc<Part>>,
    /// As a model file records it.
    pub learnt_from: Vec<TrainingData>,
    pub whole_images: bool,
    pub task: Task,
}

/// A dataset that a teacher labels.
pub struct Lesson {
    pub answers: Handle<Vec<f32>>,
    /// The answers that the plan was built from, unless it has stand-ins.
    pub assumed: Option<Vec<f32>>,
    pub data: Arc<Data>,
}

pub struct PlannedRun {
    /// Every step that it needs, each after those that it needs itself.
    pub nodes: Vec<NodeIndex>,
    pub split: Arc<Split>,
    pub teacher: Option<TeacherRecord>,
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
    /// A few-shot run has none.
    pub pace: Option<Arc<Pace>>,
}
