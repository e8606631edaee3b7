//! The size of a feature map.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The size of one sample's feature map. Data is stored channels-last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

impl Shape {
    pub const fn new(height: usize, width: usize, channels: usize) -> Self {
        Self { height, width, channels }
    }

    pub const fn positions(&self) -> usize {
        self.height * self.width
    }

    pub const fn elements(&self) -> usize {
        self.positions() * self.channels
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{} x {} x {}", self.height, self.width, self.channels))
    }
}
