//! A network's forward pass in plain, differentiable candle operations, on any candle device.
//!
//! Windows are gathered by index. That covers any padding and stride, and avoids candle's `max_pool2d`, whose gradient
//! is wrong, and its grouped `conv2d`, which loops over the groups.

use std::collections::HashMap;

use anyhow::Result;
use candle_core::{Device, Tensor};

use crate::network::{Conv, Network, Node, Op, Shape, Window};
use crate::weights::Model;

pub type Tensors = HashMap<String, Tensor>;

/// A batch's mean and biased variance at a batch-norm node.
pub struct BatchStatistics<'a> {
    pub node: &'a Node,
    pub mean: Tensor,
    pub variance: Tensor,
}

pub fn upload(model: &Model, device: &Device) -> Result<Tensors> {
    let upload = |parameter: crate::network::Parameter| {
        let tensor = Tensor::from_slice(model.values(&parameter)?, parameter.dims.as_slice(), device)?;
        Ok((parameter.name, tensor))
    };
    model.network.all_parameters().map(upload).collect()
}

/// The network's outputs. All maps are `[batch, positions, channels]`.
///
/// With `training`, batch norm uses the batch's own statistics and records them there.
pub fn forward<'a>(
    network: &'a Network,
    tensors: &Tensors,
    input: Tensor,
    mut training: Option<&mut Vec<BatchStatistics<'a>>>,
) -> Result<Vec<Tensor>> {
    let mut values = vec![input];
    for node in &network.nodes {
        let inputs: Vec<_> = node.inputs.iter().map(|value| &values[value.0]).collect();
        let own: Vec<_> = network.parameters(node).iter().map(|parameter| &tensors[&parameter.name]).collect();
        let (x, shape) = (inputs[0], network.input_shape(node));
        let output = match node.op {
            Op::Conv(conv) => convolve(x, shape, conv, &own)?,
            Op::Dense => x.flatten_from(1)?.matmul(&own[0].flatten_to(2)?)?.broadcast_add(own[1])?.unsqueeze(1)?,
            Op::BatchNorm { epsilon } => {
                let (mean, variance) = match &mut training {
                    Some(statistics) => {
                        let rows = x.flatten_to(1)?;
                        let mean = rows.mean(0)?;
                        let variance = rows.broadcast_sub(&mean)?.sqr()?.mean(0)?;
                        statistics.push(BatchStatistics { node, mean: mean.detach(), variance: variance.detach() });
                        (mean, variance)
                    }
                    None => (own[2].clone(), own[3].clone()),
                };
                let scale = (own[0] / (variance + f64::from(epsilon))?.sqrt()?)?;
                x.broadcast_sub(&mean)?.broadcast_mul(&scale)?.broadcast_add(own[1])?
            }
            Op::PRelu => x.gt(0.0)?.where_cond(x, &x.broadcast_mul(own[0])?)?,
            Op::Relu => x.relu()?,
            Op::MaxPool(window) => {
                let patches = patches(x, shape, window, f32::NEG_INFINITY)?;
                patches.gather(&patches.argmax_keepdim(2)?, 2)?.squeeze(2)?
            }
            Op::GlobalAveragePool => x.mean_keepdim(1)?,
            Op::Add => (x + inputs[1])?,
            Op::Concat => Tensor::cat(&inputs, 2)?,
            Op::Scale(factor) => (x * f64::from(factor))?,
        };
        values.push(output);
    }
    Ok(network.outputs.iter().map(|value| values[value.0].clone()).collect())
}

fn convolve(x: &Tensor, input: Shape, conv: Conv, own: &[&Tensor]) -> Result<Tensor> {
    let patches = patches(x, input, conv.window, 0.0)?;
    let (batch, positions, taps, _) = patches.dims4()?;
    let (_, _, inputs, outputs) = own[0].dims4()?;
    let (rows, groups) = (batch * positions, conv.groups);
    let patches = patches.reshape((rows, taps, groups, inputs))?.permute((2, 0, 1, 3))?;
    let weight = own[0].reshape((taps * inputs, groups, outputs / groups))?.transpose(0, 1)?;
    let product = patches.reshape((groups, rows, taps * inputs))?.matmul(&weight.contiguous()?)?;
    let output = product.transpose(0, 1)?.reshape((batch, positions, outputs))?;
    Ok(if conv.bias { output.broadcast_add(own[1])? } else { output })
}

/// What each window sees, as `[batch, output positions, taps, channels]`.
fn patches(x: &Tensor, input: Shape, window: Window, padding: f32) -> Result<Tensor> {
    let batch = x.dim(0)?;
    let sources = window.sources(input);
    let dims = (batch, sources.len() / window.taps(), window.taps(), input.channels);
    if sources.iter().copied().eq((0..input.positions()).map(Some)) {
        return Ok(x.reshape(dims)?);
    }
    let padding = Tensor::full(padding, (batch, 1, input.channels), x.device())?.contiguous()?;
    let indices = sources.iter().map(|source| source.unwrap_or(input.positions()) as u32);
    let padded = Tensor::cat(&[x, &padding], 1)?.contiguous()?;
    Ok(padded.index_select(&Tensor::from_iter(indices, x.device())?, 1)?.reshape(dims)?)
}
