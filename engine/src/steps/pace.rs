//! Sharing a run's time between its search and its final trainings.
//!
//! Whatever the clock decides is written down. The cache keeps it, so that an interrupted run goes on with the time
//! that it has left, and the result folder keeps it, so that the run can be reproduced.

use std::sync::Mutex;
use std::time::Instant;

use anyhow::Result;
use engine_runtime::facts::Facts;
use engine_runtime::graph::{NodeIndex, Step};
use engine_runtime::job::{Done, Job};
use engine_runtime::key::Key;
use engine_runtime::store::EntryKind;
use serde::{Deserialize, Serialize};

use super::context::{Context, Scope};
use super::train::{Curve, TrainingJob};
use crate::results::Tables;
use crate::results::measured::Measured;

/// How much of the earlier jobs' speed is remembered with each new job.
const SPEED_MEMORY: f64 = 0.95;
/// Kept free for the uncertainty, the tests and the report: these seconds, but at most this share of the time.
const LAST_STEPS: (f64, f64) = (5.0, 0.03);

/// How a command runs its experiment.
#[derive(Debug, Clone)]
pub struct Launch {
    /// When the time began.
    pub start: Instant,
    /// Whether the searches stop at what is cached.
    pub finish: bool,
    /// For each run, what the clock decided in the results that are being reproduced.
    pub recorded: Vec<Measured>,
}

impl Launch {
    pub fn now() -> Self {
        Self { start: Instant::now(), finish: false, recorded: Vec::new() }
    }
}

/// A run's part of `optimizer.time`.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Share {
    /// Of the whole experiment.
    pub seconds: f64,
    /// Runs take turns. This one's, from 0, and how many there are.
    pub turn: usize,
    pub turns: usize,
}

/// What the cache keeps between commands.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Notes {
    measured: Measured,
    /// Taken by the run since its search began.
    seconds: f64,
    /// Sums over the latest jobs, of the seconds that they guessed and those that they took.
    speed: (f64, f64),
    is_complete: bool,
}

#[derive(Default)]
struct State {
    notes: Notes,
    /// Where the notes are kept, if they are.
    key: Option<Key>,
    /// When the search would have begun, and the run should end, had it never been interrupted. In seconds from the
    /// command's start.
    span: (f64, f64),
}

pub struct Pace {
    start: Instant,
    pub(super) finish: bool,
    pub(super) share: Option<Share>,
    state: Mutex<State>,
}

impl Pace {
    /// That of the experiment's run number `run`.
    pub fn new(launch: &Launch, run: usize, share: Option<Share>) -> Self {
        let measured = launch.recorded.get(run).cloned().unwrap_or_default();
        let notes = Notes { is_complete: measured.cut.is_some(), measured, ..Notes::default() };
        Self {
            start: launch.start,
            finish: launch.finish,
            share,
            state: Mutex::new(State { notes, ..State::default() }),
        }
    }

    /// Starts the run's clock. `search` is the key of its search.
    pub(super) fn begin(&self, search: Key, scope: &Scope) {
        let (Some(Share { seconds, turn, turns }), state) = (self.share, &mut *self.state.lock().unwrap()) else {
            return;
        };
        if state.notes.measured.cut.is_none() {
            let key = Key::of(&(search, "pace"));
            if let Some(notes) = scope.context().store.get::<Notes>(EntryKind::Results, key) {
                let ms = std::mem::take(&mut state.notes.measured.ms);
                state.notes = Notes { measured: Measured { ms, ..notes.measured }, ..notes };
            }
            // After --finish, the same command without it still goes on with the search.
            state.key = (scope.can_compute() && !self.finish).then_some(key);
        }
        let (now, spent) = (self.now(), state.notes.seconds);
        let left = seconds - LAST_STEPS.0.min(LAST_STEPS.1 * seconds) - now;
        let own = (left / (turns - turn) as f64).min(seconds / turns as f64);
        state.span = (now - spent, now - spent + own);
    }

    fn now(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    /// The seconds that the run has had so far, and those that it has left.
    pub(super) fn seconds(&self) -> (f64, f64) {
        let (began, end) = self.state.lock().unwrap().span;
        (self.now() - began, end - self.now())
    }

    /// Whether an earlier command has used up the run's time.
    pub(super) fn is_complete(&self) -> bool {
        self.state.lock().unwrap().notes.is_complete
    }

    /// How long a job takes for each second that it guesses.
    pub(super) fn slowness(&self) -> f64 {
        let (guessed, took) = self.state.lock().unwrap().notes.speed;
        if guessed > 0.0 { took / guessed } else { 1.0 }
    }

    /// Learns from the time that a job took, and gives its own slowness.
    pub(super) fn time(&self, job: &TrainingJob, done: &Done<Curve>) -> Option<f64> {
        let is_whole = done.output.epochs.len() == job.epochs();
        let (guessed, took) = (job.seconds(), done.computed.filter(|_| is_whole)?.seconds());
        let speed = &mut self.state.lock().unwrap().notes.speed;
        *speed = (SPEED_MEMORY * speed.0 + guessed, SPEED_MEMORY * speed.1 + took);
        Some(took / guessed)
    }

    pub fn measured<T>(&self, read_or_change: impl FnOnce(&mut Measured) -> T) -> T {
        read_or_change(&mut self.state.lock().unwrap().notes.measured)
    }

    /// Keeps the notes in the cache. `is_last` once the run has no more to train.
    pub(super) fn save(&self, is_last: bool, scope: &Scope) -> Result<()> {
        let state = self.state.lock().unwrap();
        let Some(key) = state.key else { return Ok(()) };
        let Notes { measured: Measured { sizes, cut, finals, .. }, speed, is_complete, .. } = &state.notes;
        let notes = Notes {
            // Latencies are in the cache by themselves.
            measured: Measured { sizes: *sizes, cut: cut.clone(), finals: finals.clone(), ..Measured::default() },
            seconds: self.now() - state.span.0,
            speed: *speed,
            is_complete: *is_complete || is_last,
        };
        scope.context().store.put(EntryKind::Results, key, &notes)
    }
}

/// Makes a run with a time limit wait for the one before it, so that each has the machine to itself.
pub struct Turn(pub Vec<NodeIndex>);

impl Step<Context> for Turn {
    const KIND: &'static str = "turn";
    const OUTLIVES_FAILURES: bool = true;
    type Output = ();

    fn inputs(&self) -> Vec<NodeIndex> {
        self.0.clone()
    }

    fn facts(&self) -> Facts {
        Facts::default()
    }

    fn run(&self, _: &Scope, _: &mut Tables) -> Result<()> {
        Ok(())
    }
}
