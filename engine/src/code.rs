//! Hashes of the sources that compute each stage, from `build.rs`. They are part of the stages' keys.

pub const DATASET: &str = env!("ENGINE_CODE_DATASET");
pub const DETECTOR: &str = env!("ENGINE_CODE_DETECTOR");
pub const FEATURES: &str = env!("ENGINE_CODE_FEATURES");
pub const TRAINING: &str = env!("ENGINE_CODE_TRAINING");
pub const FEW_SHOT: &str = env!("ENGINE_CODE_FEW_SHOT");
pub const SEARCH: &str = env!("ENGINE_CODE_SEARCH");
