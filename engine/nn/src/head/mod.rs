//! The heads that are searched: genomes, the space that they come from, and the networks that they stand for.

mod genome;
mod layers;
mod space;

pub use genome::{Block, Genome, Layout, Real};
pub use space::{Choices, Gene, Space};
