//! The loop that every optimiser shares: repeats, constraints, the budget and the reasons to stop.

use std::collections::HashMap;

use crate::methods::{self, Proposal};
use crate::{Candidate, Objective, OptimizerKind, Outcome, Request, Settings, Space, Trial};

/// Iterations without any new candidate after which an optimiser starts afresh.
const RESTART_AFTER: usize = 10;
/// Proposals in a row with nothing to train after which the search gives up.
const STALL_AFTER: usize = 10_000;

/// Why a search ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Budget,
    Iterations,
    /// Every candidate of the space, or of the list, has been tried.
    Exhausted,
    /// In spite of restarts, the optimiser proposed only known or infeasible candidates.
    Stalled,
}

impl Stop {
    /// The word for it in a result table.
    pub fn name(self) -> &'static str {
        match self {
            Self::Budget => "budget",
            Self::Iterations => "iterations",
            Self::Exhausted => "exhausted",
            Self::Stalled => "stalled",
        }
    }
}

/// A finished search.
#[derive(Debug, Clone, PartialEq)]
pub struct SearchResult {
    /// In the order proposed. A larger budget only adds to them.
    pub trials: Vec<Trial>,
    pub stop: Stop,
    /// How often the optimiser started afresh because it proposed nothing new.
    pub restarts: usize,
}

impl SearchResult {
    /// Indices of the trials that can win, the fittest first; the earlier one wins a tie.
    pub fn ranking(&self) -> Vec<usize> {
        let fitness = |(index, trial): (usize, &Trial)| Some((index, trial.outcome.fitness()?));
        let mut ranked: Vec<_> = self.trials.iter().enumerate().filter_map(fitness).collect();
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        ranked.into_iter().map(|(index, _)| index).collect()
    }
}

/// Minimises `objective` over `space`, with settings that have passed [`Settings::validate`].
pub fn run<O: Objective>(settings: &Settings, space: &Space, objective: &mut O) -> Result<SearchResult, O::Error> {
    let mut driver = Driver {
        objective,
        trials: Vec::new(),
        known: HashMap::new(),
        pending: Vec::new(),
        trainings: 0,
        idle_proposals: 0,
        restarts: 0,
    };
    let stop = match settings.kind {
        OptimizerKind::List => driver.list((0..settings.max_trainings()).map(Candidate::Listed)),
        _ if space.size() <= 1 => driver.list((0..space.size()).map(|_| Candidate::Choices(space.decode(&[])))),
        _ => driver.search(settings, space)?,
    };
    driver.train_pending()?;
    Ok(SearchResult { trials: driver.trials, stop, restarts: driver.restarts })
}

struct Driver<'a, O> {
    objective: &'a mut O,
    trials: Vec<Trial>,
    known: HashMap<Candidate, usize>,
    /// Feasible trials that wait for their outcome.
    pending: Vec<Request>,
    trainings: usize,
    idle_proposals: usize,
    restarts: usize,
}

impl<O: Objective> Driver<'_, O> {
    fn list(&mut self, candidates: impl Iterator<Item = Candidate>) -> Stop {
        for candidate in candidates {
            self.admit(candidate, Vec::new(), 0);
        }
        Stop::Exhausted
    }

    fn search(&mut self, settings: &Settings, space: &Space) -> Result<Stop, O::Error> {
        let mut method = methods::start(settings, space, 0);
        let mut idle_iterations = 0;
        for iteration in 0..settings.iterations.unwrap_or(usize::MAX) {
            if idle_iterations == RESTART_AFTER {
                self.restarts += 1;
                method = methods::start(settings, space, self.restarts);
                idle_iterations = 0;
            }
            let known_before = self.trials.len();
            let mut proposed = Vec::new();
            let proposals = method.ask(&mut |point| {
                let candidate = Candidate::Choices(space.decode(point));
                (!self.known.contains_key(&candidate)).then(|| self.objective.preview(&candidate))
            });
            for Proposal { point, cutoffs } in proposals {
                proposed.push(self.admit(Candidate::Choices(space.decode(&point)), cutoffs, iteration));
                if let Some(stop) = self.reason_to_stop(settings, space) {
                    return Ok(stop);
                }
            }
            idle_iterations = if self.trials.len() == known_before { idle_iterations + 1 } else { 0 };
            // Random search learns nothing, so its whole budget trains as one batch.
            if settings.kind != OptimizerKind::Random {
                self.train_pending()?;
                method.tell(&proposed.iter().map(|&index| &self.trials[index]).collect::<Vec<_>>());
            }
        }
        Ok(Stop::Iterations)
    }

    /// The index of a candidate's trial, which is recorded and queued if it is new.
    fn admit(&mut self, candidate: Candidate, cutoffs: Vec<f64>, iteration: usize) -> usize {
        self.idle_proposals += 1;
        if let Some(&trial) = self.known.get(&candidate) {
            return trial;
        }
        let trial = self.trials.len();
        let preview = self.objective.preview(&candidate);
        if preview.violation <= 0.0 {
            self.pending.push(Request { trial, candidate: candidate.clone(), cutoffs });
            self.trainings += 1;
            self.idle_proposals = 0;
        }
        self.known.insert(candidate.clone(), trial);
        self.trials.push(Trial { iteration, candidate, preview, outcome: Outcome::Infeasible });
        trial
    }

    fn reason_to_stop(&self, settings: &Settings, space: &Space) -> Option<Stop> {
        if self.trainings >= settings.budget {
            Some(Stop::Budget)
        } else if self.trials.len() >= space.size() {
            Some(Stop::Exhausted)
        } else {
            (self.idle_proposals >= STALL_AFTER).then_some(Stop::Stalled)
        }
    }

    fn train_pending(&mut self) -> Result<(), O::Error> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let outcomes = self.objective.train(&self.pending)?;
        assert_eq!(outcomes.len(), self.pending.len(), "an objective returns one outcome for each request");
        for (request, outcome) in self.pending.drain(..).zip(outcomes) {
            self.trials[request.trial].outcome = match outcome {
                Outcome::Ok { fitness, error, .. } if !(fitness.is_finite() && error.is_finite()) => Outcome::Diverged,
                outcome => outcome,
            };
        }
        Ok(())
    }
}
