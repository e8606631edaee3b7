//! Turning a model and one person's labelled images into a model of that person.

use anyhow::{Context, Result};
use engine_nn::few_shot::{Descent, MAX_SUPPORT, Method};
use serde::{Deserialize, Serialize};

/// For models that bring no setting of their own. Validation persons of Pointing'04 chose it.
const DEFAULT_PENALTY: f64 = 1.0;

/// How the model of a few-shot run adapts, as its validation persons chose.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    pub method: Method,
    pub by_shots: Vec<(usize, Adapter)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Adapter {
    Ridge {
        penalty: f64,
    },
    /// Gradient steps on the head's last dense layers.
    Descent {
        layers: usize,
        descent: Descent,
    },
}

impl Calibration {
    pub fn ridge(penalty: Option<f64>) -> Self {
        Self {
            method: Method::Ridge,
            by_shots: vec![(1, Adapter::Ridge { penalty: penalty.unwrap_or(DEFAULT_PENALTY) })],
        }
    }

    /// The adapter for the most shots that `shots` reach, or else for the fewest.
    pub fn adapter(&self, shots: usize) -> Result<Adapter> {
        let reached = self.by_shots.iter().rfind(|(own, _)| *own <= shots).or(self.by_shots.first());
        let is_sound = |adapter: &Adapter| match *adapter {
            Adapter::Ridge { penalty } => penalty > 0.0,
            Adapter::Descent { descent, .. } => descent.steps <= MAX_SUPPORT,
        };
        reached.map(|(_, adapter)| *adapter).filter(is_sound).context("the model's settings of adaptation are damaged")
    }
}
