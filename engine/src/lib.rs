//! A declarative experiment engine that finds small, accurate head-pose models.

pub mod cli;
pub mod few_shot;
pub mod predict;
pub mod report;
