//! Few-shot head pose: adapting to a new person from a handful of labelled images.
//!
//! A head is trained on some persons, and each [`Method`] then adapts it to tasks of others. Validation persons, taken
//! in folds from the training persons, choose each method's setting and the method. Test persons are only measured.

mod calibration;
mod persons;
mod tasks;
mod trial;

pub use calibration::{Calibrated, calibrate};
pub use engine_model::{Adapter, Calibration};
pub use engine_nn::few_shot::{MAX_SUPPORT, Method};
pub use persons::{Person, Persons, find, groups, joined, listed};
pub use tasks::{Draw, Pools};
pub use trial::{Candidate, Embedded, Episode, Errors, Starts, Trial, candidates, descent, learner_isa, mae};

pub use crate::spec::few_shot::{Name, Settings};
