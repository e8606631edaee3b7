//! What a search asks of its caller.

/// One architecture to try.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Candidate {
    /// The index of the choice of each gene of the space.
    Choices(Vec<usize>),
    /// The index of an entry of [`Settings::genomes`](crate::Settings::genomes), or of a start outside the space.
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
    /// Equal for candidates that would train alike, because they differ only in genes without effect.
    pub identity: Option<u64>,
}

/// A distinct candidate and how it fared.
#[derive(Debug, Clone, PartialEq)]
pub struct Trial {
    /// The iteration that first proposed it, from 0.
    pub iteration: usize,
    pub candidate: Candidate,
    pub preview: Preview,
    pub outcome: Outcome,
    /// Its fitness at each rung that it has reached.
    pub rungs: Vec<f64>,
}

/// The trials that have reached `rung` and no further, and that have not failed.
pub(crate) fn at_rung(trials: &[Trial], rung: usize) -> Vec<usize> {
    let is_there = |trial: &Trial| trial.outcome.fitness().is_some() && trial.rungs.len() == rung + 1;
    (0..trials.len()).filter(|&index| is_there(&trials[index])).collect()
}

/// A feasible candidate to train up to a rung, from the one before.
#[derive(Debug, Clone, PartialEq)]
pub struct Request {
    /// Its place in [`SearchResult::trials`](crate::SearchResult::trials).
    pub trial: usize,
    pub candidate: Candidate,
    /// From 0.
    pub rung: usize,
}

/// How a candidate fared.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    /// Trained as far as was asked. If a number is not finite, the search records `Diverged` instead.
    Ok {
        fitness: f64,
        error: f64,
    },
    Diverged,
    /// The objective does not accept it.
    Rejected,
    /// Left at a lower rung than the leaders. The search records this by itself.
    Pruned,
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
            Self::Diverged => "diverged",
            Self::Rejected => "rejected",
            Self::Pruned => "pruned",
            Self::Infeasible => "infeasible",
        }
    }
}

/// The thing to minimise. An error ends the search and is passed on.
pub trait Objective {
    type Error;

    /// At how many lengths of training candidates can be compared. The last rung is the full training.
    fn rungs(&self) -> usize {
        1
    }

    /// Must be cheap: a model-based optimiser previews many candidates for each one that it trains.
    fn preview(&self, candidate: &Candidate) -> Preview;

    /// A last look at a feasible candidate before it trains, which may be slower than a preview. It gives the outcome
    /// of one that is turned away, and may set its violation.
    fn screen(&mut self, _: &Candidate, _: &mut Preview) -> Result<Option<Outcome>, Self::Error> {
        Ok(None)
    }

    /// Returns one outcome for each request, in order. The requests are independent, so they can train in parallel.
    /// `None` stands for one that was left out, and cuts the search after this batch.
    fn train(&mut self, batch: &[Request]) -> Result<Vec<Option<Outcome>>, Self::Error>;
}
