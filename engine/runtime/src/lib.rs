//! What runs an experiment's work and keeps its results. It knows neither faces nor networks.

pub mod collections;
pub mod executor;
pub mod facts;
pub mod files;
pub mod graph;
#[cfg(feature = "hub")]
pub mod hub;
mod inputs;
pub mod job;
pub mod key;
pub mod memo;
pub mod outputs;
pub mod progress;
pub mod store;
pub mod units;
