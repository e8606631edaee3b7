//! Element-wise functions without weights, beyond ReLU.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    Clip {
        min: f32,
        max: f32,
    },
    Sigmoid,
    /// `slope * x + offset`, clipped to 0 and 1.
    HardSigmoid {
        slope: f32,
        offset: f32,
    },
    /// `x` times `x / 6 + 0.5` clipped to 0 and 1.
    HardSwish,
    /// The exact form, with the error function.
    Gelu,
}
