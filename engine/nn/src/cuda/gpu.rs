//! One GPU, shared by all that runs on it.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::{Arc, Mutex, PoisonError};
use std::{env, fmt};

use anyhow::{Context, Result, bail, ensure};
use candle_core::Tensor;

use super::driver::{Driver, Stream};
use super::emulator::{self, Emulator};
use super::nvidia;
use super::resident::ResidentShards;
use crate::features::Shard;

#[derive(Clone)]
pub struct Gpu {
    shared: Arc<Shared>,
    is_fused: bool,
}

struct Shared {
    number: usize,
    name: String,
    driver: Box<dyn Driver>,
    candle: candle_core::Device,
    shards: ResidentShards,
}

impl Gpu {
    /// Whether this is a CUDA build, or the tests' emulator stands in for one.
    pub fn is_supported() -> bool {
        cfg!(feature = "cuda") || env::var_os(emulator::LIBRARY).is_some()
    }

    pub fn count() -> Result<usize> {
        match env::var_os(emulator::LIBRARY) {
            Some(_) => Ok(1),
            None => nvidia::count(),
        }
    }

    /// A GPU is opened once and stays open, because opening and closing wait for all of its streams, which spoils any
    /// graph that another thread is recording.
    pub fn open(number: usize) -> Result<Self> {
        static OPEN: Mutex<BTreeMap<usize, Gpu>> = Mutex::new(BTreeMap::new());
        Ok(match OPEN.lock().unwrap_or_else(PoisonError::into_inner).entry(number) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => entry.insert(Self::new(number)?).clone(),
        })
    }

    fn new(number: usize) -> Result<Self> {
        let count = Self::count()?;
        ensure!(number < count, "there is no GPU {number}: CUDA finds {count}\nhint: GPUs are numbered from 0");
        let is_fused = match env::var("ENGINE_CUDA_KERNELS").as_deref() {
            Ok("fused") | Err(_) => true,
            Ok("candle") => false,
            Ok(other) => bail!("ENGINE_CUDA_KERNELS is `{other}`\nhint: use `fused` or `candle`"),
        };
        let open = || -> Result<Shared> {
            let driver = match env::var_os(emulator::LIBRARY) {
                Some(library) => Box::new(Emulator::open(&library)?),
                None => nvidia::open(number)?,
            };
            let (candle, _) = driver.candle()?;
            let shards = ResidentShards::new(candle.clone(), driver.free_memory()?)?;
            Ok(Shared { number, name: driver.name()?, driver, candle, shards })
        };
        Ok(Self { shared: Arc::new(open().with_context(|| format!("cannot open GPU {number}"))?), is_fused })
    }

    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// Whether heads train on our own kernels, and not through candle.
    pub fn is_fused(&self) -> bool {
        self.is_fused
    }

    /// It has one stream, so that threads which share a tensor see its work in order.
    pub(crate) fn candle(&self) -> candle_core::Device {
        self.shared.candle.clone()
    }

    pub(crate) fn stream(&self) -> Result<Arc<dyn Stream>> {
        self.shared.driver.stream()
    }

    /// The copy of each shard that [`Gpu::candle`] holds, as `[map, value]`. `None` for one that does not fit.
    pub(crate) fn resident(&self, shards: &[Arc<Shard>]) -> Result<Vec<Option<Tensor>>> {
        self.shared.shards.get(shards)
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {} ({})", self.shared.number, self.name())
    }
}
