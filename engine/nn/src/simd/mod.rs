//! The vector instructions, and what the CPU kernels of inference and training share.

#[cfg(target_arch = "x86_64")]
pub(crate) mod bf16;
pub(crate) mod bytes;
mod isa;
pub(crate) mod lanes;
pub(crate) mod line;
pub(crate) mod tile;
pub(crate) mod words;

pub use isa::Isa;
