//! A declarative experiment engine that finds small, accurate models of head pose and other labels of images.
//!
//! An experiment flows one way: [`spec`] reads its file, and [`workflows`] makes a graph of steps from it, which the
//! runtime runs. The last step writes the [`results`] and their [`report`].

mod architecture;
pub mod backbone;
pub mod cli;
mod data;
mod few_shot;
mod fitness;
pub mod report;
pub mod results;
pub mod spec;
mod steps;
pub mod workflows;

pub use engine_model as predict;

/// The hash of the sources, from `build.rs`. It is part of every key in the cache.
const CODE: &str = env!("ENGINE_CODE");
