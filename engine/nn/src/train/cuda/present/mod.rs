//! The host side of the CUDA kernels.
#![allow(unsafe_code)]

mod arguments;
mod gpu;
mod graph;
mod learner;
mod memory;
mod resident;

pub use gpu::Gpu;
pub(in crate::train) use learner::learner;

use candle_core::cuda::cudarc::driver;

/// Samples in a group: one for each thread of a warp.
const LANES: usize = 32;
/// Output channels in a panel. The kernels' tiles are square.
const BLOCK: usize = crate::train::layout::INPUT_BLOCK;
