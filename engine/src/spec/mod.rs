//! Experiment and dataset files: from TOML, through `extends`, `--set` and sweeps, to typed settings.

mod auto;
mod conditions;
mod dataset;
mod document;
mod experiment;
pub mod few_shot;
mod head;
pub mod report;
mod resolve;
mod resolved;
mod scale;
pub mod schema;
mod settings;
mod sweep;
mod tree;
mod typed;
mod unread;

use std::path::Path;

pub use auto::Time;
pub use conditions::DataSummary;
pub use dataset::{DatasetFile, load_dataset};
pub use experiment::{Experiment, RunSpec};
pub use head::HeadSpec;
pub use resolved::{DataSpec, FinalSpec, HeadInput, Spec};
pub use settings::{Rerank, Validation};
pub use typed::nearest;

pub fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}
