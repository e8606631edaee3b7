//! ONNX import and export. ONNX maps are channels-first, and ours channels-last.

mod constant;
mod export;
mod folding;
mod gelu;
mod import;
mod operators;
mod proto;
mod reshaping;

pub use export::{Decoding, Scaling, export};
pub use import::{Import, Tensors};
