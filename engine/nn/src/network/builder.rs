//! Builds a network layer by layer, working out the shapes.

use super::validate::output_shape;
use super::{Conv, Network, Node, Op, Parameter, Shape, Value, Window};

pub struct Builder {
    network: Network,
}

impl Builder {
    pub fn new(input: Shape) -> Self {
        Self { network: Network { input, nodes: Vec::new(), outputs: Vec::new() } }
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.network.shape(value)
    }

    pub fn conv(&mut self, name: &str, x: Value, channels: usize, conv: Conv) -> Value {
        self.node(name, Op::Conv(conv), &[x], channels)
    }

    pub fn dense(&mut self, name: &str, x: Value, channels: usize) -> Value {
        self.node(name, Op::Dense, &[x], channels)
    }

    /// Adds an operation of one input, other than a convolution or a dense layer.
    pub fn map(&mut self, name: &str, x: Value, op: Op) -> Value {
        self.node(name, op, &[x], 0)
    }

    pub fn max_pool(&mut self, name: &str, x: Value, window: Window) -> Value {
        self.map(name, x, Op::MaxPool(window))
    }

    pub fn global_average_pool(&mut self, name: &str, x: Value) -> Value {
        self.map(name, x, Op::GlobalAveragePool)
    }

    pub fn add(&mut self, name: &str, x: Value, y: Value) -> Value {
        self.node(name, Op::Add, &[x, y], 0)
    }

    pub fn concat(&mut self, name: &str, parts: &[Value]) -> Value {
        self.node(name, Op::Concat, parts, 0)
    }

    /// Adds any operation. Only convolutions and dense layers heed `channels`.
    pub fn node(&mut self, name: &str, op: Op, inputs: &[Value], channels: usize) -> Value {
        let shapes: Vec<_> = inputs.iter().map(|&input| self.shape(input)).collect();
        let shape = output_shape(op, &shapes, channels);
        self.network.nodes.push(Node { name: name.to_owned(), op, inputs: inputs.to_vec(), shape });
        Value(self.network.nodes.len())
    }

    /// The parameters of the node that was added last.
    pub fn last_parameters(&self) -> Vec<Parameter> {
        self.network.nodes.last().map_or(Vec::new(), |node| self.network.parameters(node))
    }

    pub fn finish(self, outputs: &[Value]) -> Network {
        Network { outputs: outputs.to_vec(), ..self.network }
    }
}
