//! What a search asks of its caller.

/// One architecture to try.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Candidate {
    /// The index of the choice of each gene of the space.
    Choices(Vec<usize>),
    /// The index of an entry of [`Settings::genomes`](crate::Settings::genomes), which may lie outside the space.
    Listed(usize),
}

/// What is known of a candidate without training it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Preview {
    /// How far it is past the constraints; 0 if it is feasible. Optimisers lower this to find feasible ones.
    pub violation: f64,
    /// Its positive cost, such as MFLOPs. NSGA-II trades this against the error.
    pub cost: f64,
    /// The positive factor of its fitness that does not depend on training; 1 if none is known.
    pub cost_factor: f64,
}

/// A distinct candidate and how it fared.
#[derive(Debug, Clone, PartialEq)]
pub struct Trial {
    /// The iteration that first proposed it, from 0.
    pub iteration: usize,
    pub candidate: Candidate,
    pub preview: Preview,
    pub outcome: Outcome,
}

/// A feasible candidate to train, which the search has not asked for before.
#[derive(Debug, Clone, PartialEq)]
pub struct Request {
    /// Its place in [`SearchResult::trials`](crate::SearchResult::trials).
    pub trial: usize,
    pub candidate: Candidate,
    /// For each of the first epochs, the error above which training should stop. Empty without early stopping.
    /// The last epoch never has one. All are finite, so that they survive JSON.
    pub cutoffs: Vec<f64>,
}

/// How a candidate fared. `curve` is the validation error after each epoch.
#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    /// Trained to the end. If a number is not finite, the search records `Diverged` instead.
    Ok {
        fitness: f64,
        error: f64,
        curve: Vec<f64>,
    },
    /// Stopped after the first epoch whose error was above its cutoff. The curve ends there.
    Pruned {
        curve: Vec<f64>,
    },
    Diverged,
    /// Past the constraints and never trained. The search records this by itself.
    Infeasible,
}

impl Outcome {
    /// The fitness of a candidate that can win.
    pub fn fitness(&self) -> Option<f64> {
        match self {
            Self::Ok { fitness, .. } => Some(*fitness),
            _ => None,
        }
    }

    /// The word for it in a result table.
    pub fn status(&self) -> &'static str {
        match self {
            Self::Ok { .. } => "ok",
            Self::Pruned { .. } => "pruned",
            Self::Diverged => "diverged",
            Self::Infeasible => "infeasible",
        }
    }
}

/// The thing to minimise. An error in training ends the search and is passed on.
pub trait Objective {
    type Error;

    /// Must be cheap: a model-based optimiser previews many candidates for each one that it trains.
    fn preview(&self, candidate: &Candidate) -> Preview;

    /// Returns one outcome for each request, in order. The requests are independent, so they can train in parallel.
    fn train(&mut self, batch: &[Request]) -> Result<Vec<Outcome>, Self::Error>;
}
