//! ONNX import and export. ONNX maps are channels-first, and ours channels-last.

mod constant;
mod crop;
mod export;
mod folding;
mod gelu;
mod import;
mod int8;
mod operators;
mod proto;
mod reshaping;
mod term;
mod writer;

pub use crop::{BOXES, Cropping};
pub use export::{Decoding, Form, Scaling, export};
pub use import::{Import, Tensors};
