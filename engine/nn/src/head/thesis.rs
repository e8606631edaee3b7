//! The thesis' master module and its four block types.

use super::layers::Layers;
use super::{Block, Genome, Layout};
use crate::network::{DEPTHWISE_MULTIPLIER, Network, Shape};

const HIDDEN_UNITS: usize = 128;

impl Genome {
    /// The network on features of shape `input`, with its nominal kernels.
    pub fn network(&self, input: Shape, outputs: usize) -> Network {
        if self.layout == Layout::Stages {
            return self.stages.network(input, outputs);
        }
        let is_thesis = self.layout == Layout::Thesis;
        let mut head = Layers::new(input);
        if self.input_prelu {
            head.prelu();
        }
        head.unbiased(self.stem_width, 1, 1);
        match is_thesis {
            true => head.unbiased(self.width(), 1, 1),
            false => head.norm().prelu(),
        };
        head.normal_blocks(self, 0).upscale_block(self, 1, self.middle_width.unwrap_or(2 * self.width()) / 2);
        head.normal_blocks(self, 2).normal_blocks(self, 3);
        head.upscale_block(self, 4, self.last_width.unwrap_or(24 * self.width()) / 2).normal_blocks(self, 5);
        match is_thesis {
            true => head.pool().enter("output".to_owned()).dense(HIDDEN_UNITS),
            false => head.enter("output".to_owned()).dense(HIDDEN_UNITS).prelu(),
        };
        head.dense(outputs);
        head.finish()
    }
}

impl Layers {
    fn normal_blocks(&mut self, genome: &Genome, block: usize) -> &mut Self {
        let (k, c) = (genome.kernels[block], self.channels());
        self.enter(format!("block{}", block + 1));
        for _ in 0..genome.depth {
            let input = self.last();
            match genome.blocks[block] {
                Block::Residual => self.conv(c, k, 1).norm().prelu().conv(c, k, 1).norm().add(input),
                Block::Conv => self.conv(c, k, 1),
                Block::None => self,
                Block::Inverted => {
                    self.conv(c, k, 1).norm().prelu().separable(c, 1, 1).norm().prelu();
                    self.conv(c, k, 1).norm().add(input)
                }
                Block::Separable => {
                    self.separable(c, k, 1).conv(c, 1, 1).norm().prelu();
                    self.separable(c, k, 1).conv(c, 1, 1).norm().add(input).prelu()
                }
            };
        }
        self
    }

    fn upscale_block(&mut self, genome: &Genome, block: usize, c: usize) -> &mut Self {
        let (k, pools) = (genome.kernels[block], genome.layout == Layout::Thesis);
        self.enter(format!("block{}", block + 1));
        match genome.blocks[block] {
            Block::Residual => self.conv(2 * c, k, 2).norm().prelu().conv(2 * c, k, 1).norm().prelu(),
            // Two convolutions side by side, concatenated, are one of twice the width.
            Block::Conv => self.conv(2 * c, k, if pools { 1 } else { 2 }).norm().prelu(),
            Block::Inverted => {
                self.conv(c, k, 1).norm().prelu().separable(c, 1, 2).norm().prelu();
                self.conv(2 * c, k, 1).norm()
            }
            Block::Separable => {
                self.separable(c, k, 2).conv(c, 1, 1).norm().prelu();
                self.separable(c, k, 1).conv(2 * c, 1, 1).norm().prelu()
            }
            Block::None => return self.pool(),
        };
        if pools { self.pool() } else { self }
    }

    fn separable(&mut self, channels: usize, kernel: usize, stride: usize) -> &mut Self {
        self.depthwise(DEPTHWISE_MULTIPLIER, kernel, stride).conv(channels, 1, 1)
    }
}
