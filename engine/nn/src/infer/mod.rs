//! Runs a network with fixed weights.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::weights::Model;
use crate::{Device, candle};

/// The arithmetic of a backbone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    F32,
    Bf16,
}

/// A model made ready to run on a device. Threads may share it.
pub struct Runner {
    network: crate::network::Network,
    tensors: candle::Tensors,
    device: candle_core::Device,
}

impl Runner {
    pub fn new(model: &Model, device: &Device, _precision: Precision) -> Result<Self> {
        let device = device.candle();
        Ok(Self { network: model.network.clone(), tensors: candle::upload(model, &device)?, device })
    }

    /// Takes any number of samples back to back, channels-last, and gives each of the network's outputs likewise.
    pub fn run(&self, samples: &[f32]) -> Result<Vec<Vec<f32>>> {
        let shape = self.network.input;
        let input = candle_core::Tensor::from_slice(samples, ((), shape.positions(), shape.channels), &self.device)?;
        let outputs = candle::forward(&self.network, &self.tensors, input, None)?;
        outputs.iter().map(|output| Ok(output.flatten_all()?.to_vec1()?)).collect()
    }
}
