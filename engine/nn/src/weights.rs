//! Named tensors, and a network together with its own.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use crate::network::{Network, Node, Parameter};

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub dims: Vec<usize>,
    /// Row-major.
    pub data: Vec<f32>,
}

impl Tensor {
    /// Turns a PyTorch or ONNX kernel, `[outputs, inputs, height, width]`, into our `[height, width, inputs, outputs]`.
    pub fn from_outputs_first(values: &[f32], [outputs, inputs, height, width]: [usize; 4]) -> Self {
        let (taps, mut data) = (height * width, vec![0.0; values.len()]);
        // Sixteen outputs at a time, so that both sides move through whole cache lines.
        for first in (0..outputs).step_by(16) {
            for (input, tap) in (0..inputs).flat_map(|input| (0..taps).map(move |tap| (input, tap))) {
                for output in first..outputs.min(first + 16) {
                    data[(tap * inputs + input) * outputs + output] = values[(output * inputs + input) * taps + tap];
                }
            }
        }
        Self { dims: vec![height, width, inputs, outputs], data }
    }

    /// The inverse of [`Tensor::from_outputs_first`].
    pub fn to_outputs_first(&self) -> Self {
        let [height, width, inputs, outputs] = [0, 1, 2, 3].map(|axis| self.dims[axis]);
        let taps = height * width;
        let value = |at: usize| self.data[(at % taps * inputs + at / taps % inputs) * outputs + at / (taps * inputs)];
        Self { dims: vec![outputs, inputs, height, width], data: (0..self.data.len()).map(value).collect() }
    }
}

/// Saturates, since the sizes may come from a damaged file.
pub(crate) fn element_count(dims: &[usize]) -> usize {
    dims.iter().fold(1, |count, &dim| count.saturating_mul(dim))
}

/// Tensors by the names that [`Network::parameters`] gives.
pub type Weights = BTreeMap<String, Tensor>;

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub network: Network,
    pub weights: Weights,
}

impl Model {
    /// The values of one of the network's parameters, checked against its shape.
    pub fn values(&self, parameter: &Parameter) -> Result<&[f32]> {
        let Parameter { name, dims, .. } = parameter;
        let tensor = self.weights.get(name).with_context(|| format!("the weights have no tensor `{name}`"))?;
        ensure!(&tensor.dims == dims, "tensor `{name}` has shape {:?}, but the network needs {dims:?}", tensor.dims);
        ensure!(tensor.data.len() == parameter.elements(), "tensor `{name}` is not as long as its shape says");
        Ok(&tensor.data)
    }

    /// The values of each of a node's parameters, in the order of [`Network::parameters`].
    pub fn node_values(&self, node: &Node) -> Result<Vec<&[f32]>> {
        self.network.parameters(node).iter().map(|parameter| self.values(parameter)).collect()
    }

    /// Fails unless the network is sound and has all its weights. Call it on any model that comes from a file.
    pub fn validate(&self) -> Result<()> {
        self.network.validate()?;
        self.network.all_parameters().try_for_each(|parameter| {
            let values = self.values(&parameter)?;
            let is_finite = values.iter().fold(true, |all, value| all & value.is_finite());
            ensure!(is_finite, "tensor `{}` holds a value that is not a finite number", parameter.name);
            Ok(())
        })
    }

    /// One model that feeds this one's first output to `head`, whose names get the prefix `head.`.
    pub fn then(mut self, head: &Self) -> Result<Self> {
        const PREFIX: &str = "head.";
        self.network = self.network.then(&head.network, PREFIX)?;
        self.weights.extend(head.weights.iter().map(|(name, tensor)| (format!("{PREFIX}{name}"), tensor.clone())));
        Ok(self.without_unused_weights())
    }

    pub fn without_unused_weights(mut self) -> Self {
        let used = self.network.all_parameters().filter_map(|parameter| self.weights.remove_entry(&parameter.name));
        self.weights = used.collect();
        self
    }
}
