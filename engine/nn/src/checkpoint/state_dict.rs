//! Converts between PyTorch's layout of weights and ours.

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use crate::network::{Network, Op, Parameter};
use crate::weights::{Model, Tensor, Weights};

/// Gives `network` its weights from a PyTorch state dict with the same names.
///
/// All names may have a common prefix, such as `module.`. A dense layer's inputs are in PyTorch's order: by channel,
/// then row, then column.
pub fn model(network: Network, tensors: &Weights) -> Result<Model> {
    let parameters: Vec<_> = network.all_parameters().collect();
    let prefix = parameters.first().map_or("", |first| prefix_of(&first.name, tensors));
    let convert = |parameter: Parameter| {
        let name = format!("{prefix}{}", parameter.name);
        let tensor = tensors.get(&name).with_context(|| format!("it has no tensor `{name}`"))?;
        let tensor =
            from_torch(tensor, &parameter.dims).with_context(|| format!("its tensor `{name}` does not fit"))?;
        Ok((parameter.name, tensor))
    };
    let converted: Vec<Result<_>> = parameters.into_par_iter().map(convert).collect();
    let model = Model { network, weights: converted.into_iter().collect::<Result<_>>()? };
    model.validate()?;
    Ok(model)
}

/// The inverse of [`model`].
pub fn state_dict(model: &Model) -> Weights {
    let convert = |tensor: &Tensor| if tensor.dims.len() == 4 { tensor.to_outputs_first() } else { tensor.clone() };
    let mut tensors: Weights = model.weights.iter().map(|(name, tensor)| (name.clone(), convert(tensor))).collect();
    for node in model.network.nodes.iter().filter(|node| node.op == Op::Dense) {
        if let Some(weight) = tensors.get_mut(&format!("{}.weight", node.name)) {
            weight.dims = vec![weight.dims[0], weight.dims[1..].iter().product()];
        }
    }
    tensors
}

/// The shortest text before `name` in any tensor's name.
fn prefix_of<'a>(name: &str, tensors: &'a Weights) -> &'a str {
    let prefixes = tensors.keys().filter_map(|key| key.strip_suffix(name));
    prefixes.filter(|prefix| prefix.is_empty() || prefix.ends_with('.')).min_by_key(|prefix| prefix.len()).unwrap_or("")
}

fn from_torch(tensor: &Tensor, dims: &[usize]) -> Result<Tensor> {
    let &[height, width, inputs, outputs] = dims else {
        ensure!(tensor.dims == dims, "its shape is {:?}, not {dims:?}", tensor.dims);
        return Ok(tensor.clone());
    };
    let kernel = [outputs, inputs, height, width];
    let fits = tensor.dims == kernel || tensor.dims == [outputs, inputs * height * width];
    ensure!(fits, "its shape is {:?}, not {kernel:?}", tensor.dims);
    Ok(Tensor::from_outputs_first(&tensor.data, kernel))
}
