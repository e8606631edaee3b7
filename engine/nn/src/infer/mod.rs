//! Runs a network with fixed weights.

mod candle;
#[allow(unsafe_code)]
mod cpu;
#[allow(unsafe_code)]
mod cuda;
mod fuse;
mod grey;

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::grey::Grey;
use crate::Device;
use crate::network::{Network, Shape};
use crate::weights::Model;

/// The samples in a group of a network that at most makes pixels grey.
const PIXEL_GROUP: usize = 32;

/// The arithmetic of a backbone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    F32,
    /// Weights and maps in bfloat16, and sums in f32, on processors with AVX-512 BF16 and on GPUs. Elsewhere it means f32.
    Bf16,
    /// As bf16, but most convolutions that follow a ReLU run on bytes, on processors with AVX2 or Arm's dot product.
    /// It means bf16 on GPUs, and f32 elsewhere.
    Int8,
}

impl Precision {
    /// The precision that is really in effect when this one is asked of `device`.
    pub fn on(self, device: &Device) -> Self {
        match (self, device) {
            (Self::Bf16, Device::Cpu(isa)) if isa.has_bf16() => self,
            (Self::Int8, Device::Cpu(isa)) if isa.has_int8() => self,
            (Self::Bf16 | Self::Int8, Device::Cuda(gpu)) if gpu.kernels().inference => Self::Bf16,
            _ => Self::F32,
        }
    }
}

/// A way to run one model, whose batch norms are folded.
trait Backend: Send + Sync {
    /// How many samples of `network` are best run together.
    fn group_size(&self, network: &Network) -> usize;

    /// Runs at most one group, on up to `threads` threads. `network` is the model's own, perhaps resized.
    fn run(&self, network: &Network, samples: &[f32], threads: usize) -> Result<Vec<Vec<f32>>>;
}

/// Runs a network without layers, which is the backbone of one that takes colour pixels.
struct Identity;

impl Backend for Identity {
    fn group_size(&self, _: &Network) -> usize {
        PIXEL_GROUP
    }

    fn run(&self, network: &Network, samples: &[f32], _: usize) -> Result<Vec<Vec<f32>>> {
        Ok(vec![samples.to_vec(); network.outputs.len()])
    }
}

/// A model made ready to run on a device. Threads may share it.
///
/// A sample's result does not depend on the samples beside it, nor on the number of threads.
pub struct Runner {
    network: Network,
    backend: Box<dyn Backend>,
    calls_in_progress: AtomicUsize,
}

impl Runner {
    pub fn new(model: &Model, device: &Device, precision: Precision) -> Result<Self> {
        model.network.validate()?;
        let model = model.folded()?;
        let backend: Box<dyn Backend> = match device {
            _ if model.network.nodes.is_empty() => Box::new(Identity),
            Device::Cpu(_) if let Some(grey) = Grey::of(&model)? => Box::new(grey),
            Device::Cpu(isa) => cpu::compile(&model, *isa, precision.on(device))?,
            Device::Cuda(gpu) if precision.on(device) == Precision::Bf16 => Box::new(cuda::Pass::new(&model, gpu)?),
            Device::Candle | Device::Cuda(_) => Box::new(candle::Pass::new(&model, device.candle())?),
        };
        Ok(Self { network: model.network, backend, calls_in_progress: AtomicUsize::new(0) })
    }

    /// How many samples one pass takes. Calls with fewer leave part of the device idle.
    pub fn batch_size(&self) -> usize {
        self.backend.group_size(&self.network)
    }

    /// Takes any number of samples back to back, channels-last, and gives each of the network's outputs likewise.
    pub fn run(&self, samples: &[f32]) -> Result<Vec<Vec<f32>>> {
        self.run_groups(&self.network, samples)
    }

    /// [`Runner::run`] on samples of another height and width, with the shape of each output.
    pub fn run_sized(&self, samples: &[f32], size: [usize; 2]) -> Result<Vec<(Shape, Vec<f32>)>> {
        let network = self.network.resized(size)?;
        let outputs = self.run_groups(&network, samples)?;
        Ok(network.outputs.iter().map(|&output| network.shape(output)).zip(outputs).collect())
    }

    fn run_groups(&self, network: &Network, samples: &[f32]) -> Result<Vec<Vec<f32>>> {
        let elements = network.input.elements();
        ensure!(samples.len().is_multiple_of(elements), "the input is not whole samples of {}", network.input);
        let count = samples.len() / elements;
        if count == 0 {
            return Ok(vec![Vec::new(); network.outputs.len()]);
        }

        let other_calls = self.calls_in_progress.fetch_add(1, Ordering::Relaxed);
        let threads = (rayon::current_num_threads() / (other_calls + 1)).max(1);
        let groups = count.div_ceil(self.backend.group_size(network));
        let run = |group: &[f32]| self.backend.run(network, group, (threads / groups).max(1));
        let results: Result<Vec<_>> = samples.par_chunks(count.div_ceil(groups) * elements).map(run).collect();
        self.calls_in_progress.fetch_sub(1, Ordering::Relaxed);

        let mut results = results?;
        if results.len() == 1 {
            return Ok(results.remove(0));
        }
        let join = |output: usize| results.iter().map(|group| &group[output][..]).collect::<Vec<_>>().concat();
        Ok((0..network.outputs.len()).map(join).collect())
    }
}
