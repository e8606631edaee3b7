//! What running a graph would take: which steps are cached, why the others are not, and their time and disk.

use std::collections::HashMap;

use serde::Serialize;

use super::{Graph, StepRecord};
use crate::executor::{Backend, Executor, NotCached, Rates};
use crate::files;
use crate::job::{Context, Units};

/// The most work that a step can take.
#[derive(Debug, Default)]
pub struct Workload {
    /// What it does, in a few words.
    pub detail: String,
    pub units: Units,
    /// The jobs that the time and the bytes are divided among.
    pub jobs: usize,
    /// As its jobs guess.
    pub seconds: f64,
    /// What it adds to the cache.
    pub bytes: u64,
    /// Set by a step that can tell without being run, and whose output no other step reads. The other fields then
    /// count only the work that is left.
    pub status: Option<Status>,
}

impl From<String> for Workload {
    fn from(detail: String) -> Self {
        Self { detail, ..Self::default() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Cached,
    /// It was not cached, and has run while the plan was made.
    Done,
    /// Some of its jobs are cached.
    Partial,
    Pending,
}

impl Status {
    /// Of a step that still has to do `missing` of `all` its units.
    pub fn of(missing: u64, all: u64) -> Self {
        match missing {
            0 => Self::Cached,
            _ if missing < all => Self::Partial,
            _ => Self::Pending,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Forecast {
    pub stages: Vec<StepForecast>,
    pub seconds: f64,
    /// What the cache will grow by.
    pub bytes: u64,
    pub free_bytes: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct StepForecast {
    pub stage: &'static str,
    pub name: String,
    pub status: Status,
    pub detail: String,
    /// Why it is not cached.
    pub reason: Option<String>,
    pub seconds: f64,
    pub bytes: u64,
}

impl<C: Context> Graph<C> {
    /// Replays the graph over the store as far as that goes.
    pub fn forecast(&self, backend: &Backend, history: &History) -> Forecast {
        let rates = Rates::recall(self.context.store(), backend.profile());
        let (mut stages, mut is_ready) = (Vec::new(), Vec::new());
        for index in self.nodes.node_indices() {
            let (node, executor) = (&self.nodes[index], Executor::dry(&self.context));
            let estimate = node.step.estimate(&self.context);
            let can_replay = estimate.status.is_none() && self.inputs(index).all(|input| is_ready[input.index()]);
            if can_replay && node.result.get().is_none() {
                match self.run_step(index, &executor) {
                    Ok(finished) => drop(node.result.set(Ok(finished))),
                    Err(error) if error.is::<NotCached>() => {}
                    Err(error) => tracing::warn!("{} will fail: {error:#}", node.name),
                }
            }
            let (has_run, jobs) = (node.result.get().is_some(), estimate.jobs);
            is_ready.push(has_run || estimate.status.is_some());
            let (status, share_left) = match (estimate.status, executor.hits()) {
                (Some(status), _) => (status, 1.0),
                _ if node.ran_afresh => (Status::Done, 0.0),
                _ if has_run => (Status::Cached, 0.0),
                (None, 0) => (Status::Pending, 1.0),
                (None, hits) => (Status::Partial, jobs.saturating_sub(hits) as f64 / jobs.max(1) as f64),
            };
            let detail = match executor.hits() {
                hits if hits > 0 && jobs > 1 => format!("{}, {hits} cached", estimate.detail),
                _ => estimate.detail,
            };
            let seconds = rates.corrected(estimate.units, estimate.seconds);
            stages.push(StepForecast {
                stage: node.kind,
                name: node.name.clone(),
                status,
                detail,
                reason: (matches!(status, Status::Partial | Status::Pending) && !node.outlives_failures)
                    .then(|| history.reason(&node.describe())),
                seconds: share_left * seconds / backend.width() as f64,
                bytes: (share_left * estimate.bytes as f64) as u64,
            });
        }
        Forecast {
            seconds: stages.iter().map(|stage| stage.seconds).sum(),
            bytes: stages.iter().map(|stage| stage.bytes).sum(),
            free_bytes: files::free_bytes(self.context.store().folder()),
            stages,
        }
    }

    /// The bytes that the cache is sure to grow by, as far as is known without a replay.
    pub fn missing_bytes(&self) -> u64 {
        let estimates = self.nodes.node_weights().map(|node| node.step.estimate(&self.context));
        estimates.filter(|estimate| estimate.status.is_some()).map(|estimate| estimate.bytes).sum()
    }
}

/// The steps of an earlier run, to say what has changed since.
#[derive(Default)]
pub struct History<'a> {
    by_name: HashMap<&'a str, Vec<&'a StepRecord>>,
    first_of_kind: HashMap<&'a str, &'a StepRecord>,
}

impl<'a> History<'a> {
    pub fn new(steps: &'a [StepRecord]) -> Self {
        let mut history = Self::default();
        for step in steps {
            history.by_name.entry(&step.name).or_default().push(step);
            history.first_of_kind.entry(kind(step)).or_insert(step);
        }
        history
    }

    /// How `step` differs from the earlier one that is most like it, if there was one of its kind.
    pub fn changes(&self, step: &StepRecord) -> Option<Vec<String>> {
        let namesakes = self.by_name.get(step.name.as_str()).cloned();
        let earlier = namesakes.or_else(|| Some(vec![*self.first_of_kind.get(kind(step))?]))?;
        earlier.into_iter().map(|old| step.facts.changes_since(&old.facts)).min_by_key(Vec::len)
    }

    fn reason(&self, step: &StepRecord) -> String {
        let namesakes = self.by_name.get(step.name.as_str());
        match self.changes(step) {
            None => "not computed yet".to_owned(),
            Some(changes) if !changes.is_empty() => changes.join("; "),
            _ if namesakes.is_some_and(|all| all.iter().any(|old| old.key == step.key)) => {
                "not in this cache".to_owned()
            }
            _ => "a stage before it changed".to_owned(),
        }
    }
}

fn kind(step: &StepRecord) -> &str {
    step.name.split(' ').next().unwrap_or_default()
}
