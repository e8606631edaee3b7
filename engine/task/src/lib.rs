//! What a model predicts and how it is judged, with the statistics and the random streams that all crates share.
//!
//! A label has two forms. As users know it, it is a [`Label`] or an [`Answer`]. As a network knows it, it is a few
//! `f32`: degrees, standardised numbers or a class's index, with NaN for a gap. A [`Task`] converts between the two.

mod loss;
mod metric;
mod pose;
pub mod random;
mod settings;
pub mod statistics;
mod task;

pub use loss::{Criterion, Loss, SMOOTHING, Targets};
pub use metric::{Metric, Score, Tally};
pub use pose::{Motion, Pose, angle_between};
pub use settings::{Settings, TaskKind};
pub use task::{Answer, Column, Label, Task, UNCERTAINTY};
