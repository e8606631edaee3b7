//! Keeps feature shards on the GPU for as long as they live and fit.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use anyhow::{Context, Result};
use candle_core::{Device, Tensor};

use crate::features::Shard;

/// The rest of the free memory is for the trainings and the backbone.
const SHARE_OF_FREE_MEMORY: f64 = 0.6;

pub struct ResidentShards {
    device: Device,
    budget: usize,
    copies: Mutex<HashMap<u64, (Weak<Shard>, Tensor)>>,
}

impl ResidentShards {
    pub fn new(device: Device, free_memory: usize) -> Result<Self> {
        let budget = match std::env::var("ENGINE_GPU_FEATURE_MB") {
            Ok(megabytes) => megabytes
                .parse::<usize>()
                .context("ENGINE_GPU_FEATURE_MB must be a whole number")?
                .saturating_mul(1 << 20),
            Err(_) => (free_memory as f64 * SHARE_OF_FREE_MEMORY) as usize,
        };
        Ok(Self { device, budget, copies: Mutex::default() })
    }

    /// Each shard on the GPU, as `[map, value]` and ready for any stream. `None` for one that does not fit.
    pub fn get(&self, shards: &[Arc<Shard>]) -> Result<Vec<Option<Tensor>>> {
        let mut copies = self.copies.lock().unwrap_or_else(PoisonError::into_inner);
        copies.retain(|_, (shard, _)| shard.strong_count() > 0);
        let bytes = |copy: &Tensor| copy.elem_count() * copy.dtype().size_in_bytes();
        let mut used: usize = copies.values().map(|(_, copy)| bytes(copy)).sum();
        for shard in shards {
            let dims = (shard.maps(), shard.shape().elements());
            if !copies.contains_key(&shard.id()) && used + dims.0 * dims.1 * size_of::<half::f16>() <= self.budget {
                let copy = Tensor::from_slice(&shard.values(), dims, &self.device)?;
                self.device.synchronize()?;
                used += bytes(&copy);
                copies.insert(shard.id(), (Arc::downgrade(shard), copy));
            }
        }
        Ok(shards.iter().map(|shard| copies.get(&shard.id()).map(|(_, copy)| copy.clone())).collect())
    }
}
