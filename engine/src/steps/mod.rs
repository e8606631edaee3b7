//! The steps that a workflow is made of. Each has its facts, its estimate and its work in one file.

mod adaptation;
mod context;
mod data;
mod features;
mod few_shot;
mod final_training;
mod host;
mod images;
mod labels;
mod model;
mod patches;
pub mod pictures;
mod rank;
mod search;
mod test;
mod train;
mod trainer;

pub use adaptation::{AdaptationJob, PersonFeatures};
pub use context::Context;
pub use data::{CheckLeaks, ReadDataset, SplitData};
pub use features::{Extraction, FeatureSet, Features};
pub use few_shot::{Adapt, Latent, Validate};
pub use final_training::FinalTraining;
pub use host::open_devices;
pub use host::precision;
pub use labels::{LabelledSet, Labels};
pub use model::{JoinModel, ModelParts, TrainedHead};
pub use patches::{FreshViews, Patches};
pub use rank::Rank;
pub use search::{Search, SearchStep};
pub use test::Test;
pub use train::{Design, TrainingJob, TrainingSets, Tuning};
pub use trainer::Trainer;
