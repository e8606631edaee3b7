//! Training on a GPU. A build without the feature `cuda` has a stand-in that cannot be opened.

mod absent;

pub use absent::Gpu;
