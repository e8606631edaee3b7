//! The shape that each operation puts out, and the checks that make a network from a file safe to run.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};

use super::{Activation, Conv, Network, Node, Op, Shape, Value, Window};

const MAX_NODES: usize = 10_000;
const MAX_SIDE: usize = 1 << 14;
const MAX_CHANNELS: usize = 1 << 16;
const MAX_MAP_ELEMENTS: usize = 1 << 29;
/// Positions times taps, which is the work of a pool on each channel.
const MAX_WINDOW_READS: usize = 1 << 30;
const MAX_TOKENS: usize = 1 << 13;
/// Attention heads and layer norms span whole vectors.
const TOKEN_ALIGNMENT: usize = 16;

/// `channels` is the width of a convolution or dense layer; other operations take theirs from their inputs.
pub(super) fn output_shape(op: Op, inputs: &[Shape], channels: usize) -> Shape {
    let x = inputs[0];
    let slid = |window: Window, channels| {
        let [height, width] = window.output_sides(x);
        Shape::new(height, width, channels)
    };
    match op {
        Op::Conv(conv) => slid(conv.window, channels),
        Op::Dense => Shape::new(1, 1, channels),
        Op::MaxPool(window) | Op::AveragePool { window, .. } => slid(window, x.channels),
        Op::GlobalAveragePool => Shape::new(1, 1, x.channels),
        Op::Concat => Shape { channels: inputs.iter().map(|part| part.channels).sum(), ..x },
        Op::Attention { .. } => Shape { channels: x.channels / 3, ..x },
        Op::Tokens => Shape::new(1, x.positions() + 1, x.channels),
        Op::Patches { width } => Shape::new(x.positions().saturating_sub(1) / width, width, x.channels),
        Op::BatchNorm { .. } | Op::LayerNorm { .. } | Op::Scale(_) | Op::Add | Op::Mul => x,
        Op::PRelu | Op::Relu | Op::Activation(_) => x,
    }
}

impl Op {
    /// The window that a convolution or a pool slides.
    pub fn window(self) -> Option<Window> {
        match self {
            Op::Conv(Conv { window, .. }) | Op::MaxPool(window) | Op::AveragePool { window, .. } => Some(window),
            _ => None,
        }
    }

    /// The shape put out on inputs of sound shapes, or why the operation cannot take them.
    pub(crate) fn checked_shape(self, inputs: &[Shape], channels: usize) -> Result<Shape> {
        let arity_fits = match self {
            Op::Add | Op::Mul => inputs.len() == 2,
            Op::Concat => !inputs.is_empty(),
            _ => inputs.len() == 1,
        };
        ensure!(arity_fits, "it cannot take {} inputs", inputs.len());
        self.check_settings(inputs, channels)?;
        let shape = output_shape(self, inputs, channels);
        ensure!(shape.height > 0 && shape.width > 0, "its input of {} is too small", inputs[0]);
        shape.check()?;
        if let Some(window) = self.window() {
            ensure!(shape.positions() * window.taps() <= MAX_WINDOW_READS, "its window is too large");
        }
        Ok(shape)
    }

    fn check_settings(self, inputs: &[Shape], channels: usize) -> Result<()> {
        let x = inputs[0];
        match self {
            Op::Conv(conv) => {
                check_window(conv.window)?;
                let divides = |count: usize| conv.groups > 0 && count.is_multiple_of(conv.groups);
                ensure!(divides(x.channels) && divides(channels), "its channels do not form {} groups", conv.groups);
            }
            Op::MaxPool(window) | Op::AveragePool { window, .. } => {
                check_window(window)?;
                let meets_input =
                    |axis: usize| window.pad_before[axis].max(window.pad_after[axis]) < window.kernel[axis];
                ensure!(meets_input(0) && meets_input(1), "its padding is as large as its window");
            }
            Op::Add => ensure!(x == inputs[1], "it adds {x} to {}", inputs[1]),
            Op::Mul => {
                let y = inputs[1];
                ensure!(y == x || y == Shape::new(1, 1, x.channels), "it multiplies {x} by {y}");
            }
            Op::Concat => {
                ensure!(inputs.iter().all(|y| (y.height, y.width) == (x.height, x.width)), "its inputs differ in size");
            }
            Op::Attention { heads } => {
                let fits = (1..=x.channels).contains(&heads) && x.channels.is_multiple_of(3 * heads * TOKEN_ALIGNMENT);
                ensure!(fits && x.positions() <= MAX_TOKENS, "{heads} heads cannot attend over {x}");
            }
            Op::Patches { width } => {
                ensure!(
                    width > 0 && (x.positions() - 1).is_multiple_of(width),
                    "{x} does not fold into rows of {width}"
                );
            }
            Op::LayerNorm { epsilon } => {
                ensure!(epsilon > 0.0 && x.channels.is_multiple_of(TOKEN_ALIGNMENT), "it cannot normalise {x}");
            }
            Op::BatchNorm { epsilon } => ensure!(epsilon >= 0.0, "its epsilon is negative"),
            Op::Activation(Activation::Clip { min, max }) => ensure!(min <= max, "its minimum is above its maximum"),
            _ => {}
        }
        Ok(())
    }
}

fn check_window(window: Window) -> Result<()> {
    let steps = window.kernel.iter().chain(&window.stride).all(|size| (1..=MAX_SIDE).contains(size));
    let padding = window.pad_before.iter().chain(&window.pad_after).all(|&size| size <= MAX_SIDE);
    ensure!(steps && padding, "its kernel, stride or padding is out of range");
    Ok(())
}

impl Shape {
    pub(crate) fn check(&self) -> Result<()> {
        let Self { height, width, channels } = *self;
        ensure!(height > 0 && width > 0 && channels > 0, "a map of {self} is empty");
        let fits = height.max(width) <= MAX_SIDE && channels <= MAX_CHANNELS && self.elements() <= MAX_MAP_ELEMENTS;
        ensure!(fits, "a map of {self} is too large");
        Ok(())
    }
}

impl Network {
    /// Fails unless the network is consistent and within the limits. Call it on any network that comes from a file.
    pub fn validate(&self) -> Result<()> {
        ensure!(self.nodes.len() <= MAX_NODES, "the network has more than {MAX_NODES} layers");
        let mut names = HashSet::new();
        for node in &self.nodes {
            ensure!(names.insert(&node.name), "two layers are called `{}`", node.name);
        }
        for (node, shape) in self.nodes.iter().zip(&self.shapes(self.input)?[1..]) {
            ensure!(node.shape == *shape, "layer `{}` claims to put out {}, not {shape}", node.name, node.shape);
        }
        let exists = |output: &Value| output.0 <= self.nodes.len();
        ensure!(!self.outputs.is_empty() && self.outputs.iter().all(exists), "the network lacks its output");
        Ok(())
    }

    /// The shape of each value, by its number, if the network is given `input`.
    pub fn shapes(&self, input: Shape) -> Result<Vec<Shape>> {
        input.check()?;
        let mut shapes = vec![input];
        for node in &self.nodes {
            let shape = node_shape(node, &shapes).with_context(|| format!("layer `{}` cannot run", node.name))?;
            shapes.push(shape);
        }
        Ok(shapes)
    }

    /// The same layers and weights on an input of another height and width.
    pub fn resized(&self, [height, width]: [usize; 2]) -> Result<Self> {
        let shapes = self.shapes(Shape::new(height, width, self.input.channels))?;
        let mut network = Self { input: shapes[0], ..self.clone() };
        for ((node, original), &shape) in network.nodes.iter_mut().zip(&self.nodes).zip(&shapes[1..]) {
            let is_tied_to_size = matches!(node.op, Op::Dense | Op::Tokens);
            let keeps_input = shapes[node.inputs[0].0] == self.input_shape(original);
            ensure!(keeps_input || !is_tied_to_size, "layer `{}` needs an input of {}", node.name, self.input);
            node.shape = shape;
        }
        Ok(network)
    }
}

fn node_shape(node: &Node, earlier: &[Shape]) -> Result<Shape> {
    let inputs: Option<Vec<_>> = node.inputs.iter().map(|value| earlier.get(value.0).copied()).collect();
    node.op.checked_shape(&inputs.context("it reads a layer that does not come before it")?, node.shape.channels)
}
