//! The thesis' master module and its four block types.

use super::{Block, Genome, Layout};
use crate::network::{Builder, Conv, DEPTHWISE_MULTIPLIER, Network, Op, Padding, Shape, Value, Window};

const HIDDEN_UNITS: usize = 128;
const NORM_EPSILON: f32 = 1e-5;

impl Genome {
    /// The head on features of shape `input`, with its nominal kernels.
    pub fn network(&self, input: Shape, outputs: usize) -> Network {
        let mut head = Layers::new(input);
        if self.input_prelu {
            head.prelu();
        }
        head.projection(self.stem_width);
        match self.layout {
            Layout::Thesis => head.projection(self.width()),
            Layout::Compact => head.norm().prelu(),
        };
        head.normal_blocks(self, 0).upscale_block(self, 1, self.middle_width.unwrap_or(2 * self.width()) / 2);
        head.normal_blocks(self, 2).normal_blocks(self, 3);
        head.upscale_block(self, 4, self.last_width.unwrap_or(24 * self.width()) / 2).normal_blocks(self, 5);
        match self.layout {
            Layout::Thesis => head.pool().enter("output".to_owned()).dense(HIDDEN_UNITS),
            Layout::Compact => head.enter("output".to_owned()).dense(HIDDEN_UNITS).prelu(),
        };
        head.dense(outputs);
        head.builder.finish(&[head.last])
    }
}

/// Appends layers one after another, and names them like `block3.2.conv`.
struct Layers {
    builder: Builder,
    last: Value,
    scope: String,
    in_scope: usize,
}

impl Layers {
    fn new(input: Shape) -> Self {
        Self { builder: Builder::new(input), last: Value::INPUT, scope: "stem".to_owned(), in_scope: 0 }
    }

    fn normal_blocks(&mut self, genome: &Genome, block: usize) -> &mut Self {
        let (k, c) = (genome.kernels[block], self.builder.shape(self.last).channels);
        self.enter(format!("block{}", block + 1));
        for _ in 0..genome.depth {
            let input = self.last;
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

    fn projection(&mut self, channels: usize) -> &mut Self {
        let conv = Conv { window: self.window(1, 1), groups: 1, bias: false };
        self.append("conv", |builder, name, x| builder.conv(name, x, channels, conv))
    }

    fn conv(&mut self, channels: usize, kernel: usize, stride: usize) -> &mut Self {
        let conv = Conv { window: self.window(kernel, stride), groups: 1, bias: true };
        self.append("conv", |builder, name, x| builder.conv(name, x, channels, conv))
    }

    fn separable(&mut self, channels: usize, kernel: usize, stride: usize) -> &mut Self {
        let groups = self.builder.shape(self.last).channels;
        let conv = Conv { window: self.window(kernel, stride), groups, bias: false };
        self.append("depthwise", |builder, name, x| builder.conv(name, x, DEPTHWISE_MULTIPLIER * groups, conv));
        self.conv(channels, 1, 1)
    }

    fn dense(&mut self, units: usize) -> &mut Self {
        self.append("dense", |builder, name, x| builder.dense(name, x, units))
    }

    fn norm(&mut self) -> &mut Self {
        self.append("norm", |builder, name, x| builder.map(name, x, Op::BatchNorm { epsilon: NORM_EPSILON }))
    }

    fn prelu(&mut self) -> &mut Self {
        self.append("prelu", |builder, name, x| builder.map(name, x, Op::PRelu))
    }

    fn add(&mut self, skip: Value) -> &mut Self {
        self.append("add", |builder, name, x| builder.add(name, x, skip))
    }

    fn pool(&mut self) -> &mut Self {
        let window = self.window(2, 2);
        self.append("pool", |builder, name, x| builder.max_pool(name, x, window))
    }

    fn window(&self, kernel: usize, stride: usize) -> Window {
        Window::new(self.builder.shape(self.last), [kernel; 2], stride, Padding::Same)
    }

    fn enter(&mut self, scope: String) -> &mut Self {
        (self.scope, self.in_scope) = (scope, 0);
        self
    }

    fn append(&mut self, kind: &str, layer: impl FnOnce(&mut Builder, &str, Value) -> Value) -> &mut Self {
        self.in_scope += 1;
        let name = format!("{}.{}.{kind}", self.scope, self.in_scope);
        self.last = layer(&mut self.builder, &name, self.last);
        self
    }
}
