//! A declarative experiment engine that finds small, accurate head-pose models.
//!
//! An experiment flows one way: [`spec`] reads its file, [`plan`] makes a graph of [`stages`], which ask an
//! [`executor`] for [`jobs`] that fill the cache, and [`run`] writes the [`results`] and their [`report`].

pub mod architecture;
pub mod backbone;
pub mod cli;
mod code;
pub mod data;
pub mod executor;
pub mod few_shot;
pub mod fitness;
pub mod jobs;
pub mod plan;
pub mod report;
pub mod results;
pub mod run;
pub mod spec;
pub mod stages;

pub use engine_model as predict;
