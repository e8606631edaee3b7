//! What constraints and fitness know of a candidate.

use serde::Serialize;

/// Known before training. `total_` figures include the backbone up to the extraction layer; the rest are the head's.
/// Megabytes are those that are stored. They and the totals count every head of an ensemble.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct ModelSize {
    pub params: u64,
    pub mb: f64,
    /// The nominal count, padding included.
    pub mflops: f64,
    /// What is left once kernel taps that only meet padding are skipped.
    pub executed_mflops: f64,
    pub total_params: u64,
    pub total_mb: f64,
    /// As executed.
    pub total_mflops: f64,
    /// The whole model's time for one face, where it has been measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ms: Option<f64>,
}

/// One layer of a head.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct LayerSummary {
    pub name: String,
    /// The operation, such as `conv` or `dense`.
    pub kind: String,
    /// The side of its kernel or window; 0 if it has none.
    pub kernel: usize,
    /// Its output: height, width, channels.
    pub shape: [usize; 3],
    pub params: u64,
    pub mflops: f64,
}

/// A candidate before training.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Architecture {
    pub genome: String,
    pub size: ModelSize,
    pub layers: Vec<LayerSummary>,
}

/// What training found.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Training {
    /// Of the best epoch, on the validation data.
    pub score: engine_task::Score,
    /// The validation error after each epoch.
    pub curve: Vec<f64>,
    /// The training loss of each epoch.
    pub train_loss: Vec<f64>,
}
