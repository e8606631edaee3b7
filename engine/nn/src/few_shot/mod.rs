//! Adapting a head to a new person from a few labelled images.
//!
//! A head's last dense layers are its [`Learner`], and what comes before gives the latent features. The learner is so
//! small that it always runs on the CPU, whichever device computes the features.

mod head;
mod learner;
mod low_rank;
mod maml;
mod matrix;
mod method;
mod ridge;

pub use head::{Cut, network};
pub use learner::{Adapted, Batch, Descent, Learner};
pub use low_rank::DenseLayer;
pub use maml::{Maml, MetaTask, Order};
pub use matrix::Matrix;
pub use method::{MAX_SUPPORT, Method};
pub use ridge::Correction;
