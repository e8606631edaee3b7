//! Training on a GPU.
//!
//! Heads are so small that launches bound them. So layers are fused, a whole step is one CUDA graph, and many trainings
//! share the GPU, each on a stream of its own. A build without the feature `cuda` has a stand-in that cannot be opened.

#[cfg(not(feature = "cuda"))]
mod absent;
#[cfg(feature = "cuda")]
mod present;

#[cfg(not(feature = "cuda"))]
use absent as build;
#[cfg(feature = "cuda")]
use present as build;

pub use build::Gpu;
pub(super) use build::learner;

/// Enough to fill a large GPU.
pub const PARALLEL_TRAININGS: usize = 16;
