//! Few-shot head pose: adapting to a new person from a handful of labelled images.
//!
//! A head is trained on some persons, and each [`Method`] then adapts it to tasks of others. Validation persons, taken
//! in folds from the training persons, choose each method's setting and the method. Test persons are only measured.

mod calibration;
mod job;
mod persons;
mod rows;
mod stages;
mod tasks;
mod trial;

pub use calibration::{Calibrated, calibrate};
pub use engine_model::{Adapter, Calibration};
pub use engine_nn::few_shot::{MAX_SUPPORT, Method};
pub use job::{AdaptationJob, Member, Shown};
pub use persons::{Person, Persons, find, groups, joined, listed};
pub use rows::{EpisodeRow, FewShotRow, PersonRow};
pub use stages::{Choice, Stage, Tested};
pub use trial::candidates;

pub use crate::spec::few_shot::{Name, Settings};
