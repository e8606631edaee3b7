//! Jobs that wait for a back end, and the promise of their outcome.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::job::{AnyJob, Span, Units};
use crate::progress::Progress;

#[derive(Debug, Serialize, Deserialize)]
pub enum Outcome {
    Done(Span),
    Failed(String),
    /// Not run, since another job of its batch failed. Whoever else wants it must ask again.
    Dropped,
}

/// A job's outcome, once it has one.
pub type Promise = OnceLock<Outcome>;

/// A job that has been queued. Dropping it settles its promise, so that nobody waits for ever.
pub struct Ticket {
    pub job: Box<dyn AnyJob>,
    pub units: Units,
    /// As the job guesses.
    pub seconds: f64,
    pub promise: Arc<Promise>,
    progress: Arc<Progress>,
    units_done: AtomicU64,
    batch_failed: Arc<AtomicBool>,
}

impl Ticket {
    pub fn new(
        job: Box<dyn AnyJob>,
        units: Units,
        seconds: f64,
        progress: Arc<Progress>,
        batch_failed: Arc<AtomicBool>,
    ) -> Self {
        Self { job, units, seconds, promise: Arc::default(), progress, units_done: AtomicU64::new(0), batch_failed }
    }

    pub fn is_wanted(&self) -> bool {
        !self.batch_failed.load(Ordering::Relaxed)
    }

    pub fn advance(&self, units: u64) {
        self.units_done.fetch_add(units, Ordering::Relaxed);
        self.progress.advance(units);
    }

    pub fn finish(self, outcome: Outcome) {
        match outcome {
            Outcome::Done(_) => self.advance(self.units.count.saturating_sub(self.units_done.load(Ordering::Relaxed))),
            _ => self.batch_failed.store(true, Ordering::Relaxed),
        }
        let _ = self.promise.set(outcome);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let _ = self.promise.set(Outcome::Dropped);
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
    pub fn push(&self, batch: Vec<Ticket>, priority: usize) {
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
