//! Jobs that wait for a back end, and the promise of their outcome.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::Duration;

use engine_runtime::progress::Progress;
use serde::{Deserialize, Serialize};

use super::Span;
use crate::jobs::{Job, Outline};

#[derive(Debug, Serialize, Deserialize)]
pub enum Outcome {
    Done(Span),
    Failed(String),
    /// Not run, since another job of its batch failed. Whoever else wants it must ask again.
    Dropped,
}

/// A job's outcome, once it has one.
#[derive(Default)]
pub struct Flight(OnceLock<Outcome>);

impl Flight {
    pub fn wait(&self) -> &Outcome {
        self.0.wait()
    }

    pub fn is_under_way(&self) -> bool {
        self.0.get().is_none()
    }

    pub fn is_done(&self) -> bool {
        matches!(self.0.get(), Some(Outcome::Done(_)))
    }
}

/// A job in a back end's hands. Dropping it ends its flight, so that nobody waits for ever.
pub struct Ticket {
    pub job: Job,
    pub outline: Outline,
    flight: Arc<Flight>,
    progress: Arc<Progress>,
    steps_done: AtomicU64,
    batch_failed: Arc<AtomicBool>,
}

impl Ticket {
    pub fn new(job: Job, outline: Outline, progress: Arc<Progress>, batch_failed: Arc<AtomicBool>) -> Self {
        Self { job, outline, flight: Arc::default(), progress, steps_done: AtomicU64::new(0), batch_failed }
    }

    pub fn flight(&self) -> Arc<Flight> {
        self.flight.clone()
    }

    pub fn is_wanted(&self) -> bool {
        !self.batch_failed.load(Ordering::Relaxed)
    }

    pub fn advance(&self, steps: u64) {
        self.steps_done.fetch_add(steps, Ordering::Relaxed);
        self.progress.advance(steps);
    }

    pub fn finish(self, outcome: Outcome) {
        match outcome {
            Outcome::Done(_) => {
                self.advance(self.outline.steps.saturating_sub(self.steps_done.load(Ordering::Relaxed)))
            }
            _ => self.batch_failed.store(true, Ordering::Relaxed),
        }
        let _ = self.flight.0.set(outcome);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let _ = self.flight.0.set(Outcome::Dropped);
    }
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// By priority, and then in the order pushed.
    tickets: BTreeMap<(usize, u64), Ticket>,
    pushed: u64,
    closed: bool,
}

impl Queue {
    pub fn push(&self, mut batch: Vec<Ticket>, priority: usize) {
        // The longest job should not be the one that starts last.
        batch.sort_by(|a, b| b.outline.cost.total_cmp(&a.outline.cost));
        let mut state = self.state.lock().unwrap();
        for ticket in batch {
            state.pushed += 1;
            let place = (priority, state.pushed);
            state.tickets.insert(place, ticket);
        }
        self.changed.notify_all();
    }

    /// Waits for the next job. `None` once the queue is closed.
    pub fn pop(&self) -> Option<Ticket> {
        loop {
            let state = self.state.lock().unwrap();
            let mut state = self.changed.wait_while(state, |state| state.tickets.is_empty() && !state.closed).unwrap();
            let (_, ticket) = state.tickets.pop_first().filter(|_| !state.closed)?;
            if ticket.is_wanted() {
                return Some(ticket);
            }
        }
    }

    /// All the jobs that there are after `pause`. `None` as soon as the queue is closed.
    pub fn drain_after(&self, pause: Duration) -> Option<Vec<Ticket>> {
        let state = self.state.lock().unwrap();
        let (mut state, _) = self.changed.wait_timeout_while(state, pause, |state| !state.closed).unwrap();
        (!state.closed).then(|| std::mem::take(&mut state.tickets).into_values().collect())
    }

    /// Closes the queue when it is dropped.
    pub fn closer(&self) -> impl Drop {
        struct Closer<'a>(&'a Queue);
        impl Drop for Closer<'_> {
            fn drop(&mut self) {
                self.0.state.lock().unwrap().closed = true;
                self.0.changed.notify_all();
            }
        }
        Closer(self)
    }
}
