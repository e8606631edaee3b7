//! Inference in bfloat16 on a GPU's tensor cores.
//!
//! Maps are candle tensors. Convolutions and pools run on our own kernels, since candle's would store every window, and
//! its bias, sum and activation would be a pass over memory each. All other layers are candle's, in f32.

mod launch;

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use candle_core::{DType, Tensor};
use half::bf16;
use half::slice::HalfFloatSliceExt;

use self::launch::{Epilogue, Slide};
use super::Backend;
use super::fuse::{Fused, fuse};
use crate::candle::{self, Mode, Tensors, Windows};
use crate::cuda::{CandleStream, Gpu, address_of};
use crate::network::{Activation, Network, Node, Op, Value};
use crate::weights::Model;

/// Gives each multiprocessor of a large GPU a block even on maps of 8 x 8.
const MAX_BATCH: usize = 128;
/// The most values in one map of a batch: 256 MiB of them.
const MAX_MAP_ELEMENTS: usize = 1 << 27;
/// cuBLAS picks its kernel, and so its rounding, by the size of a product. Attention always takes this many samples.
const ATTENTION_BATCH: usize = 16;

pub(super) struct Pass {
    gpu: Gpu,
    /// Batches take turns on these, so that the copies of one overlap the arithmetic of another.
    replicas: Vec<Mutex<Replica>>,
    batches: AtomicUsize,
}

impl Pass {
    pub fn new(model: &Model, gpu: &Gpu) -> Result<Self> {
        let replicas = gpu.candle_streams().iter().map(|on| Ok(Mutex::new(Replica::new(model, on.clone())?)));
        Ok(Self { gpu: gpu.clone(), replicas: replicas.collect::<Result<_>>()?, batches: AtomicUsize::new(0) })
    }
}

impl Backend for Pass {
    fn group_size(&self, network: &Network) -> usize {
        let largest = network.nodes.iter().map(|node| node.shape.elements()).fold(network.input.elements(), usize::max);
        (MAX_MAP_ELEMENTS / largest).clamp(1, MAX_BATCH)
    }

    fn run(&self, network: &Network, samples: &[f32], _threads: usize) -> Result<Vec<Vec<f32>>> {
        let count = samples.len() / network.input.elements();
        let lengths = network.outputs.iter().map(|&output| count * network.shape(output).elements());
        self.gpu.with_pinned(samples.len() + lengths.clone().sum::<usize>(), |pinned| {
            let (input, mut rest) = pinned.split_at_mut(samples.len());
            let mut outputs: Vec<_> = lengths.filter_map(|len| rest.split_off_mut(..len)).collect();
            input.convert_from_f32_slice(samples);
            let replica = &self.replicas[self.batches.fetch_add(1, Ordering::Relaxed) % self.replicas.len()];
            replica.lock().unwrap_or_else(PoisonError::into_inner).run(network, input, &mut outputs)?;
            Ok(outputs.iter().map(|output| output.to_f32_vec()).collect())
        })
    }
}

/// The model on one stream.
struct Replica {
    on: CandleStream,
    /// Convolutions' weights are packed, and all else is f32.
    tensors: Tensors,
}

impl Replica {
    fn new(model: &Model, on: CandleStream) -> Result<Self> {
        let (network, mut tensors) = (&model.network, candle::upload(model, &on.device)?);
        for (node, conv) in network.nodes.iter().filter_map(|node| Some((node, network.as_conv(node)?))) {
            let name = network.parameters(node).remove(0).name;
            tensors.insert(name.clone(), launch::pack(&tensors[&name], conv)?);
        }
        Ok(Self { on, tensors })
    }

    fn run(&self, network: &Network, input: &[bf16], outputs: &mut [&mut [bf16]]) -> Result<()> {
        let dims = (input.len() / network.input.elements(), network.input.positions(), network.input.channels);
        // SAFETY: the copy fills the tensor, and `input` stays as it is until the reads below have waited for it.
        let x = unsafe {
            let x = Tensor::empty(dims, DType::BF16, &self.on.device)?;
            self.on.stream.write(address_of(&x)?, bytemuck::cast_slice(input))?;
            x
        };
        let (mut maps, mut uses) = (HashMap::from([(Value::INPUT, x)]), network.uses());
        for step in fuse(network) {
            maps.insert(step.output, self.step(network, step, &maps)?.contiguous()?);
            for value in step.operands(network).iter().chain(&step.residual) {
                uses[value.0] -= 1;
                if uses[value.0] == 0 {
                    maps.remove(value);
                }
            }
        }
        for (value, output) in network.outputs.iter().zip(outputs) {
            // SAFETY: the map has the output's length.
            unsafe { self.on.stream.read(address_of(&maps[value])?, bytemuck::cast_slice_mut(output)) }?;
        }
        Ok(())
    }

    fn step(&self, network: &Network, step: Fused, maps: &HashMap<Value, Tensor>) -> Result<Tensor> {
        let node = &network.nodes[step.node];
        let inputs: Vec<_> = step.operands(network).iter().map(|value| &maps[value]).collect();
        let (residual, rectifier) =
            (step.residual.map(|value| &maps[&value]), step.rectifier.map(|at| &network.nodes[at]));
        let own = |node: &Node, index: usize| network.parameters(node).get(index).map(|own| &self.tensors[&own.name]);
        let (stream, input) = (&*self.on.stream, network.input_shape(node));
        let slide = |window| Slide { stream, x: inputs[0], input, output: node.shape, window };

        if let (Some(conv), Some(weight)) = (network.as_conv(node), own(node, 0)) {
            let range = match rectifier.map(|node| node.op) {
                Some(Op::Relu) => [0.0, f32::INFINITY],
                Some(Op::Activation(Activation::Clip { min, max })) => [min, max],
                _ => [f32::NEG_INFINITY, f32::INFINITY],
            };
            let slopes = rectifier.and_then(|node| own(node, 0));
            return slide(conv.window).convolve(conv, weight, Epilogue { residual, bias: own(node, 1), slopes, range });
        }
        match node.op {
            Op::MaxPool(window) => return slide(window).max_pool(),
            Op::AveragePool { window, counts_padding } => return slide(window).average_pool(counts_padding),
            Op::Concat => return Ok(Tensor::cat(&inputs, 2)?),
            _ => {}
        }
        let inputs = inputs.iter().map(|input| input.to_dtype(DType::F32)).collect::<Result<Vec<_>, _>>()?;
        let is_only_epilogue = node.op == Op::Add || step.rectifier == Some(step.node);
        let mut y = if is_only_epilogue { inputs[0].clone() } else { self.through_candle(network, node, &inputs)? };
        if let Some(residual) = residual {
            y = (y + residual.to_dtype(DType::F32)?)?;
        }
        if let Some(rectifier) = rectifier {
            y = self.through_candle(network, rectifier, &[y])?;
        }
        Ok(y.to_dtype(DType::BF16)?)
    }

    fn through_candle(&self, network: &Network, node: &Node, inputs: &[Tensor]) -> Result<Tensor> {
        let apply = |inputs: &[&Tensor]| {
            candle::apply(&mut Windows::default(), network, node, &self.tensors, inputs, Mode::Evaluation)
        };
        let Op::Attention { .. } = node.op else { return apply(&Vec::from_iter(inputs)) };
        let samples = inputs[0].dim(0)?;
        let attend = |first: usize| {
            let len = ATTENTION_BATCH.min(samples - first);
            let batch = inputs[0].narrow(0, first, len)?.pad_with_zeros(0, 0, ATTENTION_BATCH - len)?;
            Ok(apply(&[&batch])?.narrow(0, 0, len)?)
        };
        Ok(Tensor::cat(&(0..samples).step_by(ATTENTION_BATCH).map(attend).collect::<Result<Vec<_>>>()?, 0)?)
    }
}
