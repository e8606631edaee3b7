//! The scales of pixel values.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How pixel values, red, green and blue from 0 to 255, are scaled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Normalize {
    /// By each crop's own mean and deviation, the latter at least 1 / sqrt(number of values).
    PerImage,
    /// By ImageNet's mean and deviation of each channel.
    Imagenet,
    /// (value - 127.5) / 128.
    Symmetric,
    /// value / 255.
    Unit,
    /// Left from 0 to 255.
    None,
}

impl Normalize {
    /// What is subtracted from each channel and what it is then divided by, unless that depends on the image.
    pub fn mean_and_deviation(self) -> Option<([f32; 3], [f32; 3])> {
        match self {
            Self::PerImage => None,
            Self::Imagenet => Some(([123.675, 116.28, 103.53], [58.395, 57.12, 57.375])),
            Self::Symmetric => Some(([127.5; 3], [128.0; 3])),
            Self::Unit => Some(([0.0; 3], [255.0; 3])),
            Self::None => Some(([0.0; 3], [1.0; 3])),
        }
    }
}
