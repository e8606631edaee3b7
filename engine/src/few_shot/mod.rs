//! Few-shot head pose: adapting to a new person from a handful of labelled images.
//!
//! A head is trained on some persons, and each method then adapts it to tasks of others. Validation persons, taken
//! in folds from the training persons, choose each method's setting and the method. Test persons are only measured.

mod evaluation;
mod folds;
mod persons;
mod tasks;

pub use evaluation::{EmbeddedPerson, Episode, Evaluation, MethodSetting, Starts, candidates, descent};
pub use folds::held_out_folds;
pub use persons::{Person, Persons, find, groups, joined, listed};
pub use tasks::{PersonDraw, Pools};
