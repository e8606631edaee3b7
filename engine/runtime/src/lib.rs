//! What runs an experiment's work and keeps its results. It knows neither faces nor networks.

pub mod collections;
pub mod files;
pub mod hub;
pub mod key;
pub mod memo;
pub mod progress;
pub mod store;
pub mod units;
