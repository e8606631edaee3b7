//! Adds operators and constants to an ONNX graph.

use super::proto::{self, Attribute};

/// Each method adds to the graph and gives the name of the new tensor.
#[derive(Default)]
pub struct Writer {
    pub graph: proto::Graph,
    /// The layer being written, after which its tensors are named.
    pub scope: String,
}

impl Writer {
    /// `dims` leaves out the batch.
    pub fn reshape(&mut self, x: &str, dims: &[usize]) -> String {
        // A size of zero keeps the input's.
        let shape = self.ints(&[&[0], dims].concat());
        self.plain("Reshape", &[x, &shape])
    }

    pub fn slice(&mut self, x: &str, axis: usize, range: std::ops::Range<usize>) -> String {
        let [start, end, axis] = [range.start, range.end, axis].map(|value| self.ints(&[value]));
        self.plain("Slice", &[x, &start, &end, &axis])
    }

    pub fn transpose(&mut self, x: &str, order: &[usize]) -> String {
        self.op("Transpose", &[x], vec![Attribute::ints("perm", order)])
    }

    pub fn with_scalar(&mut self, operator: &str, x: &str, value: f32) -> String {
        let constant = self.floats(&[], &[value]);
        self.plain(operator, &[x, &constant])
    }

    pub fn with_channels(&mut self, operator: &str, x: &str, values: &[f32]) -> String {
        let constant = self.floats(&[values.len(), 1, 1], values);
        self.plain(operator, &[x, &constant])
    }

    pub fn plain(&mut self, operator: &str, inputs: &[&str]) -> String {
        self.op(operator, inputs, Vec::new())
    }

    pub fn op(&mut self, operator: &str, inputs: &[&str], attributes: Vec<Attribute>) -> String {
        let output = format!("{}/{operator}_{}", self.scope, self.graph.node.len());
        self.push(operator, inputs, attributes, &[&output]);
        output
    }

    pub fn push(&mut self, operator: &str, inputs: &[&str], attribute: Vec<Attribute>, outputs: &[&str]) {
        let [input, output] = [inputs, outputs].map(|names| names.iter().map(|&name| name.to_owned()).collect());
        let op_type = operator.to_owned();
        self.graph.node.push(proto::Node { input, output, op_type, attribute, domain: String::new() });
    }

    pub fn floats(&mut self, dims: &[usize], values: &[f32]) -> String {
        self.constant(dims, proto::FLOAT, values.iter().flat_map(|value| value.to_le_bytes()).collect())
    }

    pub fn ints(&mut self, values: &[usize]) -> String {
        let bytes = values.iter().flat_map(|&value| (value as i64).to_le_bytes());
        self.constant(&[values.len()], proto::INT64, bytes.collect())
    }

    pub fn constant(&mut self, dims: &[usize], data_type: i32, bytes: Vec<u8>) -> String {
        let name = format!("{}/constant_{}", self.scope, self.graph.initializer.len());
        let (dims, raw_data) = (dims.iter().map(|&dim| dim as i64).collect(), bytes.into());
        let tensor = proto::Tensor { dims, data_type, name: name.clone(), raw_data, ..Default::default() };
        self.graph.initializer.push(tensor);
        name
    }
}
