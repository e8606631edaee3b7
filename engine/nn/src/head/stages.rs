//! The layout of a whole network: a strided stem, four stages that each halve the map, and a small dense part.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::layers::{Block, Layers};
use crate::network::{Network, Shape};

pub(super) const STAGES: usize = 4;
/// How much an inverted block widens its map.
const EXPANSION: usize = 3;
const HIDDEN_UNITS: usize = 64;

/// How the last map becomes a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Pooling {
    /// The mean over its positions.
    Average,
    /// All of its positions, each with weights of its own.
    Flatten,
}

/// The genes of [`super::Layout::Stages`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stages {
    pub stem_stride: usize,
    pub blocks: [Block; STAGES],
    pub kernels: [usize; STAGES],
    pub widths: [usize; STAGES],
    /// The blocks of each stage that keep the map's shape.
    pub depths: [usize; STAGES],
    pub pooling: Pooling,
}

impl Stages {
    pub const USUAL: Self = Self {
        stem_stride: 2,
        blocks: [Block::Residual, Block::Residual, Block::Residual, Block::Inverted],
        kernels: [3; STAGES],
        widths: [16, 32, 48, 80],
        depths: [0, 1, 1, 2],
        pooling: Pooling::Average,
    };

    pub(super) fn network(&self, input: Shape, outputs: usize) -> Network {
        let mut layers = Layers::new(input);
        // Neighbouring windows overlap by a third.
        let kernel = (3 * self.stem_stride).div_ceil(2).max(3);
        layers.normed(self.widths[0], kernel, self.stem_stride).relu();
        for stage in (0..STAGES).filter(|&stage| self.blocks[stage] != Block::None) {
            let (block, kernel, width) = (self.blocks[stage], self.kernels[stage], self.widths[stage]);
            layers.enter(format!("stage{}", stage + 1));
            if stage > 0 {
                layers.block(block, width, kernel, 2);
            }
            for _ in 0..self.depths[stage] {
                layers.block(block, width, kernel, 1);
            }
        }
        layers.enter("output".to_owned());
        if self.pooling == Pooling::Average {
            layers.average();
        }
        layers.dense(HIDDEN_UNITS).relu().dense(outputs);
        layers.finish()
    }
}

impl Layers {
    /// A block with a stride has no skip connection, since its map changes shape.
    fn block(&mut self, block: Block, c: usize, k: usize, stride: usize) -> &mut Self {
        let (input, widened) = (self.last(), EXPANSION * self.channels());
        match (block, stride) {
            (Block::Residual, 1) => self.normed(c, k, 1).relu().normed(c, k, 1).add(input).relu(),
            (Block::Residual | Block::Conv, _) => self.normed(c, k, stride).relu(),
            (Block::Separable, 1) => self.depthwise(1, k, 1).norm().relu().normed(c, 1, 1).add(input).relu(),
            (Block::Separable, _) => self.depthwise(1, k, stride).norm().relu().normed(c, 1, 1).relu(),
            (Block::Inverted, _) => {
                self.normed(widened, 1, 1).relu().depthwise(1, k, stride).norm().relu().normed(c, 1, 1);
                if stride == 1 { self.add(input) } else { self }
            }
            (Block::None, _) => self,
        }
    }

    fn normed(&mut self, channels: usize, kernel: usize, stride: usize) -> &mut Self {
        self.unbiased(channels, kernel, stride).norm()
    }
}
