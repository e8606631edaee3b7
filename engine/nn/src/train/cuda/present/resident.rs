//! Keeps feature shards on the GPU for as long as they live and fit.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use anyhow::{Context, Result};

use super::arguments::Address;
use super::driver::{CudaContext, CudaStream};
use super::memory::Buffer;
use crate::features::Shard;

/// The rest of the free memory is for the trainings and the backbone.
const SHARE_OF_FREE_MEMORY: f64 = 0.6;

pub struct ResidentShards {
    stream: Arc<CudaStream>,
    budget: usize,
    copies: Mutex<HashMap<u64, (Weak<Shard>, Buffer)>>,
}

impl ResidentShards {
    pub fn new(context: &Arc<CudaContext>) -> Result<Self> {
        let budget = match std::env::var("ENGINE_GPU_FEATURE_MB") {
            Ok(megabytes) => megabytes
                .parse::<usize>()
                .context("ENGINE_GPU_FEATURE_MB must be a whole number")?
                .saturating_mul(1 << 20),
            Err(_) => (context.mem_get_info()?.0 as f64 * SHARE_OF_FREE_MEMORY) as usize,
        };
        Ok(Self { stream: context.new_stream()?, budget, copies: Mutex::default() })
    }

    /// Where each shard lies on the GPU, for as long as the caller holds it. `None` for one that does not fit.
    pub fn addresses(&self, shards: &[Arc<Shard>]) -> Result<Vec<Option<Address>>> {
        let mut copies = self.copies.lock().unwrap_or_else(PoisonError::into_inner);
        copies.retain(|_, (shard, _)| shard.strong_count() > 0);
        let mut used: usize = copies.values().map(|(_, copy)| copy.len()).sum();
        for shard in shards {
            let size = size_of_val(shard.values());
            if !copies.contains_key(&shard.id()) && used + size <= self.budget {
                copies.insert(shard.id(), (Arc::downgrade(shard), Buffer::holding(&self.stream, shard.values())?));
                used += size;
            }
        }
        self.stream.synchronize()?;
        Ok(shards.iter().map(|shard| copies.get(&shard.id()).map(|(_, copy)| copy.address)).collect())
    }
}
