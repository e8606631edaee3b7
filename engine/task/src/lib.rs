//! What a model predicts and how it is judged, with the statistics and the random streams that all crates share.

pub mod random;
pub mod statistics;
