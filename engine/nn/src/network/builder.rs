//! Builds a network layer by layer, working out the shapes.

use super::{Conv, Network, Node, Op, Shape, Value, Window};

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
        let [height, width] = conv.window.output_sides(self.shape(x));
        self.push(name, Op::Conv(conv), vec![x], Shape::new(height, width, channels))
    }

    pub fn dense(&mut self, name: &str, x: Value, channels: usize) -> Value {
        self.push(name, Op::Dense, vec![x], Shape::new(1, 1, channels))
    }

    /// Adds an operation that keeps the shape of its one input.
    pub fn map(&mut self, name: &str, x: Value, op: Op) -> Value {
        self.push(name, op, vec![x], self.shape(x))
    }

    pub fn max_pool(&mut self, name: &str, x: Value, window: Window) -> Value {
        let input = self.shape(x);
        let [height, width] = window.output_sides(input);
        self.push(name, Op::MaxPool(window), vec![x], Shape::new(height, width, input.channels))
    }

    pub fn global_average_pool(&mut self, name: &str, x: Value) -> Value {
        self.push(name, Op::GlobalAveragePool, vec![x], Shape::new(1, 1, self.shape(x).channels))
    }

    pub fn add(&mut self, name: &str, x: Value, y: Value) -> Value {
        self.push(name, Op::Add, vec![x, y], self.shape(x))
    }

    pub fn concat(&mut self, name: &str, parts: &[Value]) -> Value {
        let channels = parts.iter().map(|&part| self.shape(part).channels).sum();
        self.push(name, Op::Concat, parts.to_vec(), Shape { channels, ..self.shape(parts[0]) })
    }

    pub fn finish(self, outputs: &[Value]) -> Network {
        Network { outputs: outputs.to_vec(), ..self.network }
    }

    fn push(&mut self, name: &str, op: Op, inputs: Vec<Value>, shape: Shape) -> Value {
        self.network.nodes.push(Node { name: name.to_owned(), op, inputs, shape });
        Value(self.network.nodes.len())
    }
}
