//! GPUs: their memory, their streams and the launch of our kernels.
//!
//! All that differs between a real GPU and the tests' emulator is behind the traits in `driver`.
#![allow(unsafe_code)]

mod driver;
mod emulator;
mod gpu;
mod memory;
#[cfg_attr(not(feature = "cuda"), path = "no_nvidia.rs")]
mod nvidia;
#[cfg(any(feature = "cuda", test))]
mod requirements;
mod resident;

pub(crate) use driver::{Address, CandleStream, Graph, Launch, Stream, WARP};
pub use gpu::Gpu;
pub(crate) use memory::{Buffer, address_of};
