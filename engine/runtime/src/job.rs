//! The heavy work. A job reads the store and writes the store, so it runs the same here and on a node of a cluster.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::key::Key;
use crate::store::Store;

/// What the jobs and steps of one process share.
pub trait Context: Send + Sync + 'static {
    /// What a step writes down beside its output, such as rows of tables.
    type Record: Default + Send + Sync;

    fn store(&self) -> &Store;
}

pub trait Job: Clone + Serialize + Send + Sync + 'static {
    /// Tells a node which type to read the job as.
    const KIND: &'static str;
    type Context: Context;
    type Output: Send;

    /// Jobs with one key have one result.
    fn key(&self) -> Key;

    /// The title of the progress bar that counts the job, and how many units it adds there.
    fn units(&self) -> Units;

    /// A guess of its time on one core. Measured rates correct it.
    fn seconds(&self) -> f64 {
        0.0
    }

    /// The result, if the store has it.
    fn cached(&self, context: &Self::Context) -> Result<Option<Self::Output>>;

    /// Leaves the result in the store.
    fn run(&self, context: &Self::Context, worker: &Worker) -> Result<()>;
}

/// An amount of one kind of work, such as 30 `final epochs`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Units {
    pub title: &'static str,
    pub count: u64,
}

/// One of the threads that run jobs. It is outside rayon's pool.
pub struct Worker<'a> {
    pub number: usize,
    /// Is told of the job's units as they are done.
    pub advance: &'a (dyn Fn(u64) + Sync),
}

/// A job of any type, with its context.
pub trait AnyJob: Send + Sync {
    fn is_cached(&self) -> Result<bool>;
    fn run(&self, worker: &Worker) -> Result<()>;
    /// Its [`Job::KIND`] and its content.
    fn serialized(&self) -> Result<(String, Value)>;
}

pub fn boxed<J: Job>(job: J, context: &Arc<J::Context>) -> Box<dyn AnyJob> {
    Box::new((job, context.clone()))
}

impl<J: Job> AnyJob for (J, Arc<J::Context>) {
    fn is_cached(&self) -> Result<bool> {
        Ok(self.0.cached(&self.1)?.is_some())
    }

    fn run(&self, worker: &Worker) -> Result<()> {
        self.0.run(&self.1, worker)
    }

    fn serialized(&self) -> Result<(String, Value)> {
        Ok((J::KIND.to_owned(), serde_json::to_value(&self.0)?))
    }
}

/// All that decides a device's rounding. Equal profiles give equal results, bit for bit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub numerics: String,
    /// The names of the number formats that the device computes in.
    pub precisions: Vec<String>,
    /// How many times as long as a job guesses it is taken to need here, until that has been measured.
    pub slowness: usize,
}

/// A job's result.
pub struct Done<T> {
    pub output: T,
    /// `None` if it was cached, or computed for another step.
    pub computed: Option<Span>,
}

/// When a job ran.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Span {
    pub start: SystemTime,
    pub end: SystemTime,
}

impl Span {
    pub fn since(start: SystemTime) -> Self {
        Self { start, end: SystemTime::now() }
    }

    pub fn seconds(&self) -> f64 {
        self.end.duration_since(self.start).unwrap_or_default().as_secs_f64()
    }

    /// As long as the time in which any of `spans` ran. Other steps' jobs may have filled the gaps.
    pub fn without_gaps(spans: impl Iterator<Item = Self>) -> Option<Self> {
        let mut spans: Vec<_> = spans.collect();
        spans.sort_by_key(|span| span.start);
        let start = spans.first()?.start;
        let (mut reached, mut end) = (start, start);
        for span in spans {
            end += span.end.duration_since(span.start.max(reached)).unwrap_or_default();
            reached = reached.max(span.end);
        }
        Some(Self { start, end })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn overlaps_count_once_and_gaps_not_at_all() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let spans = [(100, 103), (1, 5), (2, 3), (4, 6)].map(|(start, end)| Span { start: at(start), end: at(end) });
        assert_eq!(Span::without_gaps(spans.into_iter()).unwrap().seconds(), 8.0);
    }
}
