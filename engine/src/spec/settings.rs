//! The keys of an experiment file. Their doc comments are the reference and the editors' help.

use std::path::PathBuf;

use engine_faces::{AugmentSettings, InputSettings};
use engine_nn::infer::Precision;
use engine_nn::{head, train};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::few_shot;
use crate::{backbone, fitness};
use engine_runtime::executor::slurm;

/// An experiment. Every key but `data.train` has a default, and a path is relative to the file that holds it.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Experiment")]
pub struct ExperimentSettings {
    /// The default of `data.seed`, `augment.seed`, `train.seed` and `optimizer.seed`.
    #[serde(default)]
    pub seed: u64,
    /// How often each setting of the sweep is run. Each repeat adds one to `train.seed` and `optimizer.seed`, and keeps
    /// the same split and features.
    #[serde(default = "one")]
    pub repeats: usize,
    /// The arithmetic of the backbone, where the processor has it. Default: `int8` for FaceNet, and else `bf16`.
    /// Unless it is `f32`, candidates train in `bf16` on a processor that has it.
    pub precision: Option<Precision>,
    #[serde(default)]
    pub task: engine_task::Settings,
    pub data: DataSettings,
    #[serde(default)]
    pub teacher: Teacher,
    #[serde(default)]
    pub input: InputSettings,
    #[serde(default)]
    pub augment: AugmentSettings,
    #[serde(default)]
    pub backbone: backbone::Settings,
    #[serde(default)]
    pub space: head::Space,
    #[serde(default)]
    pub train: train::Settings,
    #[serde(default)]
    pub optimizer: engine_search::Settings,
    #[serde(default)]
    pub constraints: fitness::Constraints,
    #[serde(default)]
    pub fitness: fitness::Settings,
    #[serde(default)]
    pub rerank: Rerank,
    #[serde(default, rename = "final")]
    pub final_training: FinalSettings,
    pub few_shot: Option<few_shot::Settings>,
    #[serde(default)]
    pub slurm: slurm::Settings,
    #[serde(default)]
    pub report: super::report::Settings,
}

fn one() -> usize {
    1
}

/// The datasets, each named by a dataset file or by a CSV table.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DataSettings {
    /// The dataset or datasets to train on. It may be left out only if there is `unlabelled` data.
    #[serde(default)]
    pub train: Paths,
    /// Datasets or folders of images that the `[teacher]` labels, and that are then trained on too. They are validated
    /// on only if there are no true labels.
    #[serde(default)]
    pub unlabelled: Paths,
    /// The share of the training data that is held out, in whole groups (photos or persons), or a dataset of its own.
    #[serde(default)]
    pub validation: Validation,
    /// The datasets that the final models are tested on. No choice of a model depends on them.
    #[serde(default)]
    pub test: Paths,
    /// Takes a seeded subset of this many images of the training data, before the split. Test sets stay whole,
    /// and so does `unlabelled` beside `train`.
    pub limit: Option<usize>,
    /// Decides the split and the subset. Default: the experiment's `seed`.
    pub seed: Option<u64>,
    /// What the training data may share with the validation and test data. In a few-shot experiment, it also says what
    /// support and query images may share.
    #[serde(default)]
    pub overlap: engine_faces::Overlap,
}

/// A model that labels `data.unlabelled`, so that a smaller one can learn from it. It must not have seen a test set.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Teacher {
    /// An experiment file, whose winner is then trained first, or a model file.
    pub model: Option<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected the path of a dataset file, or a list of them")]
pub enum Paths {
    One(PathBuf),
    Many(Vec<PathBuf>),
}

impl Default for Paths {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl Paths {
    pub fn to_vec(&self) -> Vec<PathBuf> {
        match self {
            Self::One(path) => vec![path.clone()],
            Self::Many(paths) => paths.clone(),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a share such as 0.3, or the path of a dataset file")]
pub enum Validation {
    Share(f64),
    Dataset(PathBuf),
}

impl Default for Validation {
    fn default() -> Self {
        Self::Share(0.3)
    }
}

/// Trains the fittest candidates again before one is named the winner, because errors differ as much between seeds as
/// between good candidates.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rerank {
    /// How many of the fittest candidates train again. They are then ranked by the mean of all their trainings.
    /// Default: 3 with the `bayes` optimiser where `seeds` is set or `optimizer.prune` is false, and else 0.
    pub leaders: Option<usize>,
    /// How many further trainings each of those candidates gets, each with a fresh seed.
    pub seeds: usize,
}

impl Default for Rerank {
    fn default() -> Self {
        Self { leaders: None, seeds: 2 }
    }
}

/// Declares `[final]` with the given keys of `[train]`. It does not compile while one is missing.
macro_rules! final_settings {
    ($($key:ident: $type:ty,)*) => {
        /// The best candidates train again, on training and validation data together. The last epoch is kept and tested.
        /// Any key of `[train]` may be given here too. It then holds for this training alone, and wins over a
        /// candidate's gene.
        #[derive(Debug, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct FinalSettings {
            /// How many of the fittest candidates get a final training. 0 skips the final training and the tests.
            pub top: usize,
            /// The numbers of further trials that get a final training and a model, as in `trials.parquet`.
            pub trials: Vec<usize>,
            /// Epochs of the final training. With `optimizer.time`, the default is as many as there is time for.
            pub epochs: usize,
            /// Names a layer of the backbone. The layers after it train together with the head. Default:
            /// `backbone.tune_from`.
            pub tune_from: Option<String>,
            /// How many heads train, each with its own seed. The model gives their mean, from one pass of the backbone.
            pub ensemble: usize,
            /// Whether a model of poses or numbers also gives each answer's expected error. The answers are the same
            /// without it.
            pub uncertainty: bool,
            $(
                #[doc = concat!("Default: `train.", stringify!($key), "`.")]
                pub $key: Option<$type>,
            )*
        }

        impl Default for FinalSettings {
            fn default() -> Self {
                let (trials, tune_from) = (Vec::new(), None);
                Self { top: 1, trials, epochs: 30, tune_from, ensemble: 1, uncertainty: true, $($key: None,)* }
            }
        }

        impl FinalSettings {
            /// `train` with these keys laid over it.
            pub fn over(&self, train: train::Settings) -> train::Settings {
                train::Settings { epochs: self.epochs, part: train.part, $($key: self.$key.clone().unwrap_or(train.$key),)* }
            }
        }
    };
}

final_settings! {
    seed: u64,
    batch_size: usize,
    loss: train::Loss,
    huber_delta: f64,
    geodesic: f64,
    rebalance: f64,
    learning_rate: f64,
    schedule: train::Schedule,
    gamma: f64,
    steps: Vec<f64>,
    l2: f64,
    weight_decay: f64,
    output_scale: f64,
    dropout: f64,
    trunk_rate: f64,
}
