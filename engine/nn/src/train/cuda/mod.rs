//! Training on the fused CUDA kernels.
//!
//! Heads are so small that launches bound them. So layers are fused, a whole step is one CUDA graph, and many trainings
//! share the GPU, each on a stream of its own.

mod arguments;
#[allow(unsafe_code)]
mod graph;
mod learner;

pub(super) use learner::learner;

/// Samples in a group: one for each thread of a warp.
const LANES: usize = crate::cuda::WARP;
/// Output channels in a panel. The kernels' tiles are square.
const BLOCK: usize = crate::train::layout::INPUT_BLOCK;
