//! A network as data. Shapes, counts, training, inference, diagrams and ONNX all come from this one description.

mod activation;
mod builder;
mod counts;
mod edit;
mod graph;
mod shape;
mod validate;
mod window;

pub use activation::Activation;
pub use builder::Builder;
pub use counts::Parameter;
pub(crate) use graph::DEPTHWISE_MULTIPLIER;
pub use graph::{Conv, Network, Node, Op, Value};
pub use shape::Shape;
pub use window::{Padding, Window};
