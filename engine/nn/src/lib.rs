//! Networks described as data, and the back ends that run and train them.
//!
//! A [`network::Network`] is the one description of a backbone or a head. [`infer`] runs it and [`train`] fits it, on
//! the [`Device`] given: tuned CPU kernels, CUDA, or plain candle, which the tests use as the oracle for the others.

pub mod backbone;
mod candle;
pub mod checkpoint;
mod cuda;
mod device;
pub mod features;
pub mod few_shot;
mod fold;
pub mod head;
pub mod infer;
pub mod network;
pub mod onnx;
mod open;
mod pages;
mod probes;
pub mod projection;
pub mod simd;
pub mod train;
pub mod weights;
mod workers;

pub use cuda::Gpu;
pub use device::Device;
