//! One GPU, shared by all that runs on it.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use candle_core::cuda::cudarc::nvrtc::Ptx;

use super::driver::{CudaContext, CudaModule};
use super::resident::ResidentShards;

const KERNELS: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));

#[derive(Clone)]
pub struct Gpu {
    name: String,
    is_fused: bool,
    candle: candle_core::Device,
    pub(super) context: Arc<CudaContext>,
    pub(super) kernels: Arc<CudaModule>,
    pub(super) shards: Arc<ResidentShards>,
}

impl Gpu {
    pub fn count() -> Result<usize> {
        let count = CudaContext::device_count().context("CUDA finds no GPU\nhint: `--device cpu` runs without one")?;
        Ok(count.try_into()?)
    }

    /// A GPU is opened once and stays open, because opening and closing wait for all of its streams, which spoils any graph that
    /// another thread is recording.
    pub fn open(number: usize) -> Result<Self> {
        static OPEN: Mutex<BTreeMap<usize, Gpu>> = Mutex::new(BTreeMap::new());
        Ok(match OPEN.lock().unwrap_or_else(PoisonError::into_inner).entry(number) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => entry.insert(Self::new(number)?).clone(),
        })
    }

    fn new(number: usize) -> Result<Self> {
        let count = Self::count()?;
        anyhow::ensure!(number < count, "there is no GPU {number}: CUDA finds {count}, numbered from 0");
        let is_fused = match std::env::var("ENGINE_CUDA_KERNELS").as_deref() {
            Ok("fused") => true,
            Ok("candle") | Err(_) => false,
            Ok(other) => anyhow::bail!("ENGINE_CUDA_KERNELS is `{other}`, but must be `candle` or `fused`"),
        };
        let open = || -> Result<Self> {
            let context = CudaContext::new(number)?;
            // SAFETY: a training's buffers stay on its own stream, and shared features are complete before they are lent.
            unsafe { context.disable_event_tracking() };
            // There may be more trainings than cores, so their threads must sleep while they wait.
            context.set_blocking_synchronize()?;
            Ok(Self {
                name: context.name()?,
                is_fused,
                // On one stream, so that threads which share a network see its work in order.
                candle: candle_core::Device::new_cuda_with_stream(number)?,
                kernels: context.load_module(Ptx::from_src(KERNELS))?,
                shards: Arc::new(ResidentShards::new(&context)?),
                context,
            })
        };
        open().with_context(|| format!("cannot open GPU {number}"))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether heads train on our own kernels, and not through candle.
    pub fn is_fused(&self) -> bool {
        self.is_fused
    }

    pub fn candle(&self) -> candle_core::Device {
        self.candle.clone()
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {} ({})", self.context.ordinal(), self.name)
    }
}
