//! Optimisers over a space of genes, Pareto fronts and gene importance. No tensors and no files.
//!
//! The caller implements [`Objective`] and calls [`run`]. A search is a pure function of its settings and of the
//! results that it is given, so resuming one is running it again over cached results.

mod driver;
mod importance;
mod methods;
mod objective;
mod pareto;
mod settings;
mod space;

pub use driver::{SearchResult, Stop, run};
pub use importance::{Importance, gene_importance};
pub use methods::share_promoted;
pub use objective::{Candidate, Objective, Outcome, Preview, Request, Trial};
pub use pareto::pareto_front;
pub use settings::{BuiltInSpace, OptimizerKind, Settings};
pub use space::{Space, Start};
