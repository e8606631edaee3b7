//! Named tensors, and a network together with its own.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use crate::network::{Network, Parameter};

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub dims: Vec<usize>,
    /// Row-major.
    pub data: Vec<f32>,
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
        Ok(&tensor.data)
    }
}
