//! From an image and a box to a network's input. Training, evaluation and prediction all take this path.

mod augment;
mod depth_mesh;
mod input;
mod normalize;
mod occlusion;
mod patch;
mod pixels;
mod recipe;
mod unusable;

pub use augment::{SampleViews, StoredPatch};
pub use input::{Crop, Input, InputSettings};
pub use normalize::Normalize;
pub use recipe::{Augment, AugmentSettings, Recipe};
