//! The heads that are searched: genomes, the space that they come from, and the networks that they stand for.

mod genome;
mod layers;
mod space;
mod stages;
mod thesis;

pub(crate) use genome::MAX_BATCH_SIZE;
pub use genome::{Genome, Layout, Real};
pub use layers::Block;
pub use space::{Choices, Gene, Space};
pub use stages::{Pooling, Stages};
