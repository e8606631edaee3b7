//! The loop that every optimiser shares: repeats, constraints, the budget and the reasons to stop.

use std::collections::HashMap;

use crate::methods::{self, Known, Method};
use crate::objective::at_rung;
use crate::{Candidate, Objective, OptimizerKind, Outcome, Request, Settings, Space, Trial};

/// Iterations without any new candidate after which an optimiser starts afresh.
const RESTART_AFTER: usize = 10;
/// Proposals in a row with nothing to train after which the search gives up.
const STALL_AFTER: usize = 10_000;
/// Screening is slow, so a candidate that it turns away counts as this many more proposals.
const SCREENING_COST: usize = 9;
/// Random search learns nothing, so it trains this many candidates as one batch.
const RANDOM_BATCH: usize = 1024;

/// Why a search ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Budget,
    Iterations,
    /// Every candidate of the space, or of the list, has been tried.
    Exhausted,
    /// In spite of restarts, the optimiser proposed only known or infeasible candidates.
    Stalled,
    /// The objective left a request out.
    Cut,
}

impl Stop {
    /// The word for it in a result table.
    pub fn name(self) -> &'static str {
        match self {
            Self::Budget => "budget",
            Self::Iterations => "iterations",
            Self::Exhausted => "exhausted",
            Self::Stalled => "stalled",
            Self::Cut => "cut",
        }
    }
}

/// A finished search.
#[derive(Debug, Clone, PartialEq)]
pub struct SearchResult {
    /// In the order proposed. A larger budget only adds to them, and may train some of them further. Those that a cut
    /// left untrained are `Pruned`, with no rungs.
    pub trials: Vec<Trial>,
    /// The trials that can win, the fittest first. They are those of the highest rung that any has reached.
    pub ranking: Vec<usize>,
    pub stop: Stop,
    /// How often the optimiser started afresh because it proposed nothing new.
    pub restarts: usize,
}

/// Minimises `objective` over `space`, with settings that have passed [`Settings::validate`].
pub fn run<O: Objective>(settings: &Settings, space: &Space, objective: &mut O) -> Result<SearchResult, O::Error> {
    let mut driver = Driver {
        method: methods::start(settings, space, objective.rungs(), 0),
        objective,
        trials: Vec::new(),
        known: HashMap::new(),
        pending: Vec::new(),
        trainings: 0,
        idle_proposals: 0,
        restarts: 0,
        is_cut: false,
    };
    let stop = match settings.kind {
        OptimizerKind::List => driver.list((0..settings.max_trainings()).map(Candidate::Listed)),
        _ if space.size() <= 1 => {
            // There is nothing to model.
            driver.method = methods::start(&Settings { kind: OptimizerKind::List, ..settings.clone() }, space, 1, 0);
            driver.list(space.starts().chain((0..space.size()).map(|_| Candidate::Choices(space.decode(&[])))))
        }
        _ => driver.search(settings, space),
    }?;
    driver.train_pending()?;
    Ok(driver.finish(stop))
}

struct Driver<'a, O> {
    objective: &'a mut O,
    method: Box<dyn Method>,
    trials: Vec<Trial>,
    known: HashMap<Candidate, usize>,
    /// Feasible trials that wait for their first training.
    pending: Vec<usize>,
    trainings: usize,
    idle_proposals: usize,
    restarts: usize,
    is_cut: bool,
}

impl<O: Objective> Driver<'_, O> {
    fn list(&mut self, mut candidates: impl Iterator<Item = Candidate>) -> Result<Stop, O::Error> {
        candidates.try_for_each(|candidate| self.admit(candidate, 0).map(drop))?;
        Ok(Stop::Exhausted)
    }

    fn search(&mut self, settings: &Settings, space: &Space) -> Result<Stop, O::Error> {
        for start in space.starts() {
            self.admit(start, 0)?;
            if self.trainings >= settings.budget() {
                return Ok(Stop::Budget);
            }
        }
        let outside = self.trials.iter().filter(|trial| matches!(trial.candidate, Candidate::Listed(_))).count();
        let mut idle_iterations = 0;
        for iteration in 0..settings.iterations.unwrap_or(usize::MAX) {
            if idle_iterations == RESTART_AFTER {
                self.restarts += 1;
                self.method = methods::start(settings, space, self.objective.rungs(), self.restarts);
                idle_iterations = 0;
            }
            let preview = |point: &[f64]| {
                let candidate = Candidate::Choices(space.decode(point));
                (!self.known.contains_key(&candidate)).then(|| self.objective.preview(&candidate))
            };
            let (known_before, mut proposed) = (self.trials.len(), Vec::new());
            for point in self.method.ask(&Known { trials: &self.trials, preview: &preview }) {
                proposed.push(self.admit(Candidate::Choices(space.decode(&point)), iteration)?);
                if self.trainings >= settings.budget() {
                    return Ok(Stop::Budget);
                } else if self.trials.len() - outside >= space.size() {
                    return Ok(Stop::Exhausted);
                } else if self.idle_proposals >= STALL_AFTER {
                    return Ok(Stop::Stalled);
                }
            }
            idle_iterations = if self.trials.len() == known_before { idle_iterations + 1 } else { 0 };
            if settings.kind != OptimizerKind::Random || self.pending.len() >= RANDOM_BATCH {
                self.train_pending()?;
                if self.is_cut {
                    return Ok(Stop::Cut);
                }
                self.method.tell(&proposed.iter().map(|&index| &self.trials[index]).collect::<Vec<_>>());
            }
        }
        Ok(Stop::Iterations)
    }

    /// The index of a candidate's trial, which is recorded and queued if it is new.
    fn admit(&mut self, candidate: Candidate, iteration: usize) -> Result<usize, O::Error> {
        self.idle_proposals += 1;
        if let Some(&trial) = self.known.get(&candidate) {
            return Ok(trial);
        }
        let (trial, mut preview) = (self.trials.len(), self.objective.preview(&candidate));
        let is_screened = preview.violation <= 0.0;
        let refusal =
            if is_screened { self.objective.screen(&candidate, &mut preview)? } else { Some(Outcome::Infeasible) };
        if refusal.is_some() && is_screened {
            self.idle_proposals += SCREENING_COST;
        } else if refusal.is_none() {
            self.pending.push(trial);
            self.trainings += 1;
            self.idle_proposals = 0;
        }
        self.known.insert(candidate.clone(), trial);
        let outcome = refusal.unwrap_or(Outcome::Pruned);
        self.trials.push(Trial { iteration, candidate, preview, outcome, rungs: Vec::new() });
        Ok(trial)
    }

    /// Trains the new candidates to the first rung, and then those that the method promotes to each further one.
    fn train_pending(&mut self) -> Result<(), O::Error> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let new = std::mem::take(&mut self.pending);
        self.train(&new, 0)?;
        for rung in 1..self.objective.rungs() {
            let waiting = at_rung(&self.trials, rung - 1);
            if !self.is_cut && !waiting.is_empty() {
                let promoted = self.method.promote(&self.trials, rung, waiting);
                self.train(&promoted, rung)?;
            }
        }
        Ok(())
    }

    fn train(&mut self, trials: &[usize], rung: usize) -> Result<(), O::Error> {
        if trials.is_empty() {
            return Ok(());
        }
        let request = |&trial: &usize| Request { trial, candidate: self.trials[trial].candidate.clone(), rung };
        let outcomes = self.objective.train(&Vec::from_iter(trials.iter().map(request)))?;
        assert_eq!(outcomes.len(), trials.len(), "an objective returns one outcome for each request");
        for (&index, outcome) in trials.iter().zip(outcomes) {
            let trial = &mut self.trials[index];
            match outcome {
                None => self.is_cut = true,
                Some(Outcome::Ok { fitness, error }) if !(fitness.is_finite() && error.is_finite()) => {
                    trial.outcome = Outcome::Diverged;
                }
                Some(outcome) => {
                    trial.rungs.extend(outcome.fitness());
                    trial.outcome = outcome;
                }
            }
        }
        Ok(())
    }

    fn finish(mut self, stop: Stop) -> SearchResult {
        // Only a cut lets a lower rung win. Otherwise all at the top have failed, which those below may do too.
        let top = self.objective.rungs() - 1;
        let mut rungs = (if self.is_cut { 0 } else { top }..=top).rev().map(|rung| at_rung(&self.trials, rung));
        let finished = rungs.find(|trials| !trials.is_empty()).unwrap_or_default();
        let fitness = |&index: &usize| Some((self.trials[index].outcome.fitness()?, index));
        let mut ranked: Vec<_> = finished.iter().filter_map(fitness).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));

        for (index, trial) in self.trials.iter_mut().enumerate() {
            if trial.outcome.fitness().is_some() && finished.binary_search(&index).is_err() {
                trial.outcome = Outcome::Pruned;
            }
        }
        SearchResult {
            trials: self.trials,
            ranking: ranked.into_iter().map(|(_, index)| index).collect(),
            stop: if self.is_cut { Stop::Cut } else { stop },
            restarts: self.restarts,
        }
    }
}
