//! The layers that every layout is made of.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::network::{Builder, Conv, Network, Op, Padding, Shape, Value, Window};

const NORM_EPSILON: f32 = 1e-5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Block {
    Residual,
    Conv,
    Inverted,
    Separable,
    /// Leaves the block out.
    None,
}

/// Appends layers one after another, and names them like `block3.2.conv`.
pub(super) struct Layers {
    builder: Builder,
    last: Value,
    scope: String,
    in_scope: usize,
}

impl Layers {
    pub fn new(input: Shape) -> Self {
        Self { builder: Builder::new(input), last: Value::INPUT, scope: "stem".to_owned(), in_scope: 0 }
    }

    pub fn last(&self) -> Value {
        self.last
    }

    pub fn channels(&self) -> usize {
        self.builder.shape(self.last).channels
    }

    pub fn finish(self) -> Network {
        self.builder.finish(&[self.last])
    }

    pub fn unbiased(&mut self, channels: usize, kernel: usize, stride: usize) -> &mut Self {
        let conv = Conv { window: self.window(kernel, stride), groups: 1, bias: false };
        self.append("conv", |builder, name, x| builder.conv(name, x, channels, conv))
    }

    pub fn conv(&mut self, channels: usize, kernel: usize, stride: usize) -> &mut Self {
        let conv = Conv { window: self.window(kernel, stride), groups: 1, bias: true };
        self.append("conv", |builder, name, x| builder.conv(name, x, channels, conv))
    }

    pub fn depthwise(&mut self, multiplier: usize, kernel: usize, stride: usize) -> &mut Self {
        let groups = self.channels();
        let conv = Conv { window: self.window(kernel, stride), groups, bias: false };
        self.append("depthwise", |builder, name, x| builder.conv(name, x, multiplier * groups, conv))
    }

    pub fn dense(&mut self, units: usize) -> &mut Self {
        self.append("dense", |builder, name, x| builder.dense(name, x, units))
    }

    pub fn norm(&mut self) -> &mut Self {
        self.append("norm", |builder, name, x| builder.map(name, x, Op::BatchNorm { epsilon: NORM_EPSILON }))
    }

    pub fn prelu(&mut self) -> &mut Self {
        self.append("prelu", |builder, name, x| builder.map(name, x, Op::PRelu))
    }

    pub fn relu(&mut self) -> &mut Self {
        self.append("relu", |builder, name, x| builder.map(name, x, Op::Relu))
    }

    pub fn average(&mut self) -> &mut Self {
        self.append("average", |builder, name, x| builder.global_average_pool(name, x))
    }

    pub fn add(&mut self, skip: Value) -> &mut Self {
        self.append("add", |builder, name, x| builder.add(name, x, skip))
    }

    pub fn pool(&mut self) -> &mut Self {
        let window = self.window(2, 2);
        self.append("pool", |builder, name, x| builder.max_pool(name, x, window))
    }

    fn window(&self, kernel: usize, stride: usize) -> Window {
        Window::new(self.builder.shape(self.last), [kernel; 2], stride, Padding::Same)
    }

    pub fn enter(&mut self, scope: String) -> &mut Self {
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
