//! What the engine needs of a GPU's driver.

use std::ffi::c_void;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::Pod;
use half::bf16;

/// A place in the GPU's memory.
pub type Address = u64;

/// Threads in a warp.
pub const WARP: usize = 32;

/// Launches that were recorded once. Each call queues them all again.
pub type Graph = Box<dyn Fn() -> Result<()>>;

/// One open GPU, with our kernels loaded.
pub trait Driver: Send + Sync {
    /// Changes when the same kernels may become other machine code.
    fn version(&self) -> String;
    fn free_memory(&self) -> Result<usize>;
    fn stream(&self) -> Result<Arc<dyn Stream>>;
    fn candle_stream(&self) -> Result<CandleStream>;
    fn pinned(&self, len: usize) -> Result<Box<dyn Pinned>>;
}

/// A candle device, whose tensors our kernels can read and write, and the one stream that it computes on.
#[derive(Clone)]
pub struct CandleStream {
    pub device: candle_core::Device,
    pub stream: Arc<dyn Stream>,
}

/// Host memory that a GPU copies from and to directly, while it computes.
pub trait Pinned: Send {
    fn values(&mut self) -> Result<&mut [bf16]>;
}

/// A queue of work, which runs in order and beside that of other streams.
pub trait Stream: Send + Sync {
    /// Memory of `len` zero bytes, and the owner whose drop frees it.
    fn allocate(&self, len: usize) -> Result<(Address, Box<dyn Send + Sync>)>;

    /// # Safety
    /// `to` must be large enough for `bytes`. Pinned bytes must stay as they are until a read has waited for the copy.
    unsafe fn write(&self, to: Address, bytes: &[u8]) -> Result<()>;

    /// Copies once the queued work is done, and waits for that.
    ///
    /// # Safety
    /// `from` must hold as many bytes as `bytes`.
    unsafe fn read(&self, from: Address, bytes: &mut [u8]) -> Result<()>;

    /// # Safety
    /// The arguments must be the kernel's, and the memory that they name must be large enough for the grid, and live
    /// until the kernel has run.
    unsafe fn launch(&self, launch: &Launch) -> Result<()>;

    /// # Safety
    /// As for [`Stream::launch`], each time that the graph is called.
    unsafe fn record(&self, launches: Vec<Launch>) -> Result<Graph>;
}

/// One call of a kernel. Its blocks are one warp wide and `warps` high.
pub struct Launch {
    pub kernel: &'static str,
    pub grid: [u32; 3],
    pub warps: u32,
    pub shared_bytes: u32,
    pub arguments: Vec<Vec<u8>>,
}

impl Launch {
    pub fn new(kernel: &'static str, grid: [usize; 3], warps: usize) -> Self {
        let grid = grid.map(|blocks| blocks as u32);
        Self { kernel, grid, warps: warps as u32, shared_bytes: 0, arguments: Vec::new() }
    }

    pub fn with_shared_floats(self, floats: usize) -> Self {
        Self { shared_bytes: (floats * size_of::<f32>()) as u32, ..self }
    }

    pub fn with_argument<T: Pod>(mut self, argument: &T) -> Self {
        self.arguments.push(bytemuck::bytes_of(argument).to_vec());
        self
    }

    /// The arguments as drivers take them. They are only read.
    pub(super) fn argument_pointers(&self) -> Vec<*mut c_void> {
        self.arguments.iter().map(|bytes| bytes.as_ptr().cast_mut().cast()).collect()
    }
}
