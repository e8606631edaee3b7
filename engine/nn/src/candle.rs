//! A network's forward pass in plain, differentiable candle operations, on any candle device.
//!
//! Windows are gathered by index. That covers any padding and stride, and avoids candle's `max_pool2d`, whose gradient
//! is wrong, and its grouped `conv2d`, which loops over the groups.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Result;
use candle_core::{D, Device, Tensor};
use candle_nn::{BatchNorm, Linear, Module, ModuleT, ops};

use crate::network::{Activation, Conv, Network, Node, Op, Shape, Window};
use crate::weights::Model;

pub type Tensors = HashMap<String, Tensor>;

/// Which statistics batch norm uses.
#[derive(Clone, Copy)]
pub enum Mode {
    /// The running ones.
    Evaluation,
    /// The batch's own, of which this share goes into the running ones. Those must be variables.
    Training { momentum: f64 },
}

pub fn upload(model: &Model, device: &Device) -> Result<Tensors> {
    let upload = |parameter: crate::network::Parameter| {
        let tensor = Tensor::from_slice(model.values(&parameter)?, parameter.dims.as_slice(), device)?;
        Ok((parameter.name, tensor))
    };
    model.network.all_parameters().map(upload).collect()
}

/// The network's outputs. All maps are `[batch, positions, channels]`.
pub fn forward(
    windows: &mut Windows,
    network: &Network,
    tensors: &Tensors,
    input: Tensor,
    mode: Mode,
) -> Result<Vec<Tensor>> {
    let mut uses = network.uses();
    let mut values = HashMap::from([(0, input)]);
    for (value, node) in network.values() {
        let inputs: Vec<_> = node.inputs.iter().map(|value| &values[&value.0]).collect();
        values.insert(value.0, apply(windows, network, node, tensors, &inputs, mode)?);
        for input in &node.inputs {
            uses[input.0] -= 1;
            if uses[input.0] == 0 {
                values.remove(&input.0);
            }
        }
    }
    Ok(network.outputs.iter().map(|value| values[&value.0].clone()).collect())
}

/// The output of one node.
pub fn apply(
    windows: &mut Windows,
    network: &Network,
    node: &Node,
    tensors: &Tensors,
    inputs: &[&Tensor],
    mode: Mode,
) -> Result<Tensor> {
    let own: Vec<_> = network.parameters(node).iter().map(|parameter| &tensors[&parameter.name]).collect();
    let (x, shape) = (inputs[0], network.input_shape(node));
    Ok(match node.op {
        Op::Conv(conv) => convolve(&windows.patches(x, shape, conv.window, Outside::Zero)?, conv, &own)?,
        Op::Dense => {
            let layer = Linear::new(own[0].flatten_to(2)?.t()?, Some(own[1].clone()));
            layer.forward(&x.flatten_from(1)?)?.unsqueeze(1)?
        }
        Op::BatchNorm { epsilon } => normalize_batch(x, &own, epsilon, mode)?,
        // candle-nn's PReLU takes the mean of both slopes at zero, unlike PyTorch and our kernels.
        Op::PRelu => x.gt(0.0)?.where_cond(x, &x.broadcast_mul(own[0])?)?,
        Op::Relu => x.relu()?,
        Op::MaxPool(window) => maximum(&windows.patches(x, shape, window, Outside::Repeat)?)?,
        Op::GlobalAveragePool => x.mean_keepdim(1)?,
        Op::Add => (x + inputs[1])?,
        Op::Concat => Tensor::cat(inputs, 2)?,
        Op::Scale(factor) => (x * f64::from(factor))?,
        Op::Activation(activation) => activate(x, activation)?,
        Op::Mul => x.broadcast_mul(inputs[1])?,
        Op::AveragePool { window, counts_padding } => {
            let sum = windows.patches(x, shape, window, Outside::Zero)?.sum(2)?;
            if counts_padding {
                (sum / window.taps() as f64)?
            } else {
                let ones = Tensor::ones((1, shape.positions(), 1), x.dtype(), x.device())?;
                sum.broadcast_div(&windows.patches(&ones, shape, window, Outside::Zero)?.sum(2)?)?
            }
        }
        // candle-nn's fused layer norm and softmax pass no gradient back.
        Op::LayerNorm { epsilon } if x.track_op() || own[0].track_op() => {
            ops::layer_norm_slow(x, own[0], own[1], epsilon)?
        }
        Op::LayerNorm { epsilon } => ops::layer_norm(&x.contiguous()?, own[0], own[1], epsilon)?,
        Op::Attention { heads } => attend(x, heads)?,
        Op::Tokens => x.pad_with_zeros(1, 1, 0)?.broadcast_add(own[0])?,
        Op::Patches { .. } => x.narrow(1, 1, node.shape.positions())?.contiguous()?,
    })
}

fn normalize_batch(x: &Tensor, own: &[&Tensor], epsilon: f32, mode: Mode) -> Result<Tensor> {
    let [weight, bias, mean, variance] = std::array::from_fn(|index| own[index].clone());
    let (is_training, momentum) = match mode {
        Mode::Evaluation => (false, 0.0),
        Mode::Training { momentum } => (true, momentum),
    };
    let layer = BatchNorm::new_with_momentum(x.dim(2)?, mean, variance, weight, bias, epsilon.into(), momentum)?;
    Ok(layer.forward_t(&x.flatten_to(1)?, is_training)?.reshape(x.shape())?)
}

fn convolve(patches: &Tensor, conv: Conv, own: &[&Tensor]) -> Result<Tensor> {
    let (batch, positions, taps, _) = patches.dims4()?;
    let (_, _, inputs, outputs) = own[0].dims4()?;
    let (rows, groups) = (batch * positions, conv.groups);
    let product = if groups == 1 {
        patches.reshape((rows, taps * inputs))?.matmul(&own[0].reshape((taps * inputs, outputs))?)?
    } else {
        let patches = patches.reshape((rows, taps, groups, inputs))?.permute((2, 0, 1, 3))?.contiguous()?;
        let weight = own[0].reshape((taps * inputs, groups, outputs / groups))?.transpose(0, 1)?;
        patches.reshape((groups, rows, taps * inputs))?.matmul(&weight.contiguous()?)?.transpose(0, 1)?
    };
    let output = product.reshape((batch, positions, outputs))?;
    Ok(if conv.bias { output.broadcast_add(own[1])? } else { output })
}

/// The largest value over the taps.
fn maximum(patches: &Tensor) -> Result<Tensor> {
    if patches.track_op() {
        // All of the gradient goes to one winner, even in a tie.
        return Ok(patches.gather(&patches.argmax_keepdim(2)?, 2)?.squeeze(2)?);
    }
    // A reduction over so few values would launch a block of GPU threads for each result.
    let tap = |tap| patches.narrow(2, tap, 1);
    Ok((1..patches.dim(2)?).try_fold(tap(0)?, |best, next| best.maximum(&tap(next)?))?.squeeze(2)?)
}

fn activate(x: &Tensor, activation: Activation) -> candle_core::Result<Tensor> {
    let hard_sigmoid = |slope: f32, offset: f32| x.affine(slope.into(), offset.into())?.clamp(0f32, 1f32);
    match activation {
        Activation::Clip { min, max } => x.clamp(min, max),
        Activation::Sigmoid => ops::sigmoid(x),
        Activation::HardSigmoid { slope, offset } => hard_sigmoid(slope, offset),
        Activation::HardSwish => x * hard_sigmoid(1.0 / 6.0, 0.5)?,
        Activation::Gelu => x.gelu_erf(),
    }
}

fn attend(x: &Tensor, heads: usize) -> Result<Tensor> {
    let (batch, tokens, channels) = x.dims3()?;
    let width = channels / 3 / heads;
    let parts = x.reshape((batch, tokens, 3, heads, width))?.permute((2, 0, 3, 1, 4))?.contiguous()?;
    let scores = (parts.get(0)?.matmul(&parts.get(1)?.t()?)? / (width as f64).sqrt())?;
    let shares = if scores.track_op() { ops::softmax(&scores, D::Minus1)? } else { ops::softmax_last_dim(&scores)? };
    let mixed = shares.matmul(&parts.get(2)?)?;
    Ok(mixed.transpose(1, 2)?.reshape((batch, tokens, heads * width))?)
}

/// What a tap on padding reads.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Outside {
    Zero,
    /// Another value of the same window, which leaves its maximum as it is.
    Repeat,
}

/// The indices that gather each kind of window met so far. None are needed where windows tile the input in order.
#[derive(Default)]
pub struct Windows(HashMap<(Shape, Window, Outside), Option<Tensor>>);

impl Windows {
    /// What each window sees, as `[batch, output positions, taps, channels]`.
    fn patches(&mut self, x: &Tensor, input: Shape, window: Window, outside: Outside) -> Result<Tensor> {
        let indices = match self.0.entry((input, window, outside)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(indices(input, window, outside, x.device())?),
        };
        let gathered = match indices {
            Some(indices) => x.contiguous()?.index_select(indices, 1)?,
            None => x.clone(),
        };
        Ok(gathered.reshape((x.dim(0)?, (), window.taps(), x.dim(2)?))?)
    }
}

fn indices(input: Shape, window: Window, outside: Outside, device: &Device) -> Result<Option<Tensor>> {
    let sources = window.sources(input);
    if sources.iter().copied().eq((0..input.positions()).map(Some)) {
        return Ok(None);
    }
    let indices = sources.chunks(window.taps()).flat_map(|taps| {
        let substitute = taps.iter().flatten().copied().next().filter(|_| outside == Outside::Repeat);
        // Candle reads zero for the largest index, and passes no gradient back through it.
        taps.iter().map(move |source| source.or(substitute).map_or(u32::MAX, |source| source as u32))
    });
    Ok(Some(Tensor::from_iter(indices, device)?))
}
