//! Inference through candle alone: f32 on a GPU, and on the CPU the oracle for the tuned back ends.

use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use candle_core::{Device, Tensor};

use super::Backend;
use crate::candle::{Mode, Tensors, Windows, forward, upload};
use crate::network::{Network, Node, Shape};
use crate::weights::Model;

/// The most values in one tensor of a batch: 512 MiB of them.
const MAX_TENSOR_ELEMENTS: usize = 1 << 27;
const MAX_BATCH: usize = 32;

pub(super) struct Pass {
    device: Device,
    tensors: Tensors,
    own_input: Shape,
    /// Its lock also lets one batch at a time onto the GPU, which bounds the memory in use.
    windows: Mutex<Windows>,
}

impl Pass {
    pub fn new(model: &Model, device: Device) -> Result<Self> {
        let tensors = upload(model, &device)?;
        // Other threads will read the weights, perhaps on other streams.
        device.synchronize()?;
        Ok(Self { tensors, device, own_input: model.network.input, windows: Mutex::default() })
    }

    fn is_batched(&self, network: &Network) -> bool {
        self.device.is_cuda() && network.input == self.own_input
    }
}

impl Backend for Pass {
    fn group_size(&self, network: &Network) -> usize {
        if !self.is_batched(network) {
            return 1;
        }
        let largest = |node: &Node| {
            let taps = node.op.window().map_or(1, |window| window.taps());
            node.shape.positions() * (taps * network.input_shape(node).channels).max(node.shape.channels)
        };
        (MAX_TENSOR_ELEMENTS / network.nodes.iter().map(largest).max().unwrap_or(1)).clamp(1, MAX_BATCH)
    }

    fn run(&self, network: &Network, samples: &[f32], _threads: usize) -> Result<Vec<Vec<f32>>> {
        let (shape, count) = (network.input, samples.len() / network.input.elements());
        let upload = || Tensor::from_slice(samples, (count, shape.positions(), shape.channels), &self.device);
        let download = |outputs: Vec<Tensor>| {
            outputs.iter().map(|output| Ok(output.narrow(0, 0, count)?.flatten_all()?.to_vec1()?)).collect()
        };
        if !self.is_batched(network) {
            return download(forward(&mut Windows::default(), network, &self.tensors, upload()?, Mode::Evaluation)?);
        }
        let mut windows = self.windows.lock().unwrap_or_else(PoisonError::into_inner);
        // cuBLAS picks its kernel, and so its rounding, by the size of a product. All batches are therefore full.
        let input = upload()?.pad_with_zeros(0, 0, self.group_size(network) - count)?;
        download(forward(&mut windows, network, &self.tensors, input, Mode::Evaluation)?)
    }
}
