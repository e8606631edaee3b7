//! `inputs/measured.json`: all that the clock decided in a run. Given these, the same run gives the same bytes.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use engine_runtime::files;
use serde::{Deserialize, Serialize};

pub const MEASURED: &str = "inputs/measured.json";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measured {
    /// The latency of each candidate, by its genome.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub ms: BTreeMap<String, f64>,
    /// The sizes that the time allowed for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sizes: Option<SearchSizes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut: Option<Cut>,
    /// The legs of each final training, by its genome and any written `final.epochs`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub finals: BTreeMap<String, Vec<Leg>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct SearchSizes {
    /// Of the longest trials.
    pub epochs: usize,
    /// `optimizer.batch`, where many jobs can run at once.
    pub batch: Option<usize>,
}

/// Which of the trainings that a search asked for were done, by their order of asking.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cut {
    /// All before this one.
    pub before: usize,
    /// And these, which had ended when the search was interrupted.
    pub also: Vec<usize>,
    /// Whether `--finish` made the cut, and not the time.
    pub by_request: bool,
}

/// A part of a training, after which its weights are saved and the rest is planned anew.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Leg {
    pub epochs: usize,
    /// How far the schedule is at its end, in millionths.
    pub until: u32,
}

impl Leg {
    pub const END: u32 = 1_000_000;
}

/// Those of each run of a result folder, in order. Most folders have none.
pub fn read_measured(folder: &Path) -> Result<Vec<Measured>> {
    let path = folder.join(MEASURED);
    if !path.exists() {
        return Ok(Vec::new());
    }
    serde_json::from_str(&files::read_text(&path)?).with_context(|| format!("cannot read {}", path.display()))
}
