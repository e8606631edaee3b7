//! One GPU, shared by all that runs on it.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::{Arc, Mutex, PoisonError};
use std::{env, fmt};

use anyhow::{Context, Result, bail, ensure};
use candle_core::Tensor;
use half::bf16;

use super::driver::{CandleStream, Driver, Pinned, Stream};
use super::emulator::{self, Emulator};
use super::nvidia;
use super::resident::ResidentShards;
use crate::features::Shard;

/// One computes while another copies.
const CANDLE_STREAMS: usize = 2;

#[derive(Clone)]
pub struct Gpu {
    shared: Arc<Shared>,
    kernels: Kernels,
}

/// Which work runs on our own kernels. The rest runs through candle alone.
#[derive(Clone, Copy)]
pub(crate) struct Kernels {
    pub training: bool,
    /// Of backbones in bfloat16.
    pub inference: bool,
}

struct Shared {
    number: usize,
    name: String,
    driver: Box<dyn Driver>,
    candle_streams: Vec<CandleStream>,
    /// Kept for reuse, since pinning memory is slow.
    spare_pinned: Mutex<Vec<Box<dyn Pinned>>>,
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

    /// The model of a GPU, which need not be open.
    pub(crate) fn name_of(number: usize) -> Result<String> {
        match env::var_os(emulator::LIBRARY) {
            Some(_) => Ok("emulator".to_owned()),
            None => nvidia::name(number),
        }
    }

    /// Unlike `Device::open`, this takes the kernels on trust, as their tests must.
    ///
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
        let uses_ours = match env::var("ENGINE_CUDA_KERNELS").as_deref() {
            Ok("fused") | Err(_) => true,
            Ok("candle") => false,
            Ok(other) => bail!("ENGINE_CUDA_KERNELS is `{other}`\nhint: use `fused` or `candle`"),
        };
        let open = || -> Result<Shared> {
            let driver = match env::var_os(emulator::LIBRARY) {
                Some(library) => Box::new(Emulator::open(&library)?),
                None => nvidia::open(number)?,
            };
            let candle_streams: Vec<_> = (0..CANDLE_STREAMS).map(|_| driver.candle_stream()).collect::<Result<_>>()?;
            let shards = ResidentShards::new(candle_streams[0].device.clone(), driver.free_memory()?)?;
            let (name, spare_pinned) = (Self::name_of(number)?, Mutex::default());
            Ok(Shared { number, name, driver, candle_streams, spare_pinned, shards })
        };
        let kernels = Kernels { training: uses_ours, inference: uses_ours };
        Ok(Self { shared: Arc::new(open().with_context(|| format!("cannot open GPU {number}"))?), kernels })
    }

    pub fn name(&self) -> &str {
        &self.shared.name
    }

    pub(crate) fn driver_version(&self) -> String {
        self.shared.driver.version()
    }

    pub(crate) fn kernels(&self) -> Kernels {
        self.kernels
    }

    pub(crate) fn with_kernels(self, kernels: Kernels) -> Self {
        Self { kernels, ..self }
    }

    /// It has one stream, so that threads which share a tensor see its work in order.
    pub(crate) fn candle(&self) -> candle_core::Device {
        self.candle_streams()[0].device.clone()
    }

    pub(crate) fn candle_streams(&self) -> &[CandleStream] {
        &self.shared.candle_streams
    }

    /// Lends `work` that many values of pinned memory.
    pub(crate) fn with_pinned<T>(&self, len: usize, work: impl FnOnce(&mut [bf16]) -> Result<T>) -> Result<T> {
        let spares = || self.shared.spare_pinned.lock().unwrap_or_else(PoisonError::into_inner);
        let mut spare = spares().pop();
        let mut memory = match spare.take_if(|spare| spare.values().is_ok_and(|values| values.len() >= len)) {
            Some(memory) => memory,
            None => self.shared.driver.pinned(len)?,
        };
        let output = work(&mut memory.values()?[..len]);
        spares().push(memory);
        output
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
