//! Getting jobs done: from the store if they are cached, and else once, here or on a cluster.

mod local;
mod queue;
mod rates;
pub mod slurm;

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::SystemTime;

use anyhow::{Result, anyhow, bail};
use engine_nn::Device;
use engine_runtime::key::Key;
use engine_runtime::progress::Progress;
pub use local::{Lane, catch_panic};
use queue::{Flight, Outcome, Queue, Ticket};
pub use rates::Rates;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::jobs::{Activity, Job, Outline, Profile, Work, Workshop};

/// How often a job runs whose result is then not in the store, as when the cache is deleted under a run.
const MAX_RUNS_OF_A_JOB: usize = 3;
/// Checking the store is spread over the cores for a batch of more jobs than this.
const FEW_JOBS: usize = 64;

/// Where jobs run.
pub enum Backend {
    Local(Vec<Device>),
    Slurm(slurm::Cluster),
}

impl Backend {
    pub fn profile(&self) -> Profile {
        match self {
            Self::Local(devices) => Profile::of(&devices[0]),
            Self::Slurm(cluster) => cluster.profile.clone(),
        }
    }

    /// How many jobs can run at once.
    pub fn width(&self) -> usize {
        match self {
            Self::Local(devices) => Lane::all(devices).len(),
            Self::Slurm(cluster) => cluster.width(),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numerics = self.profile().numerics;
        match self {
            Self::Local(devices) if devices.len() > 1 => write!(f, "{} x {numerics}", devices.len()),
            Self::Local(_) => write!(f, "{numerics}, {} at once", engine_runtime::units::count(self.width(), "job")),
            Self::Slurm(_) => write!(f, "Slurm, {numerics}"),
        }
    }
}

/// When a job ran.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Span {
    pub start: SystemTime,
    pub end: SystemTime,
}

impl Span {
    pub fn seconds(&self) -> f64 {
        self.end.duration_since(self.start).unwrap_or_default().as_secs_f64()
    }

    /// As long as the time in which any of `spans` ran. Other stages' jobs may have filled the gaps.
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

/// A job's result.
pub struct Done<T> {
    pub output: T,
    /// `None` if it was cached, or computed for someone else.
    pub computed: Option<Span>,
}

/// What an executor that only looks at the store answers when it would have to compute.
#[derive(Debug)]
pub struct NotCached;

impl fmt::Display for NotCached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("this is not cached")
    }
}

impl std::error::Error for NotCached {}

pub struct Executor<'a> {
    pub workshop: &'a Workshop,
    /// `None` where nothing may be computed.
    queue: Option<&'a Queue>,
    flights: Mutex<HashMap<Key, Arc<Flight>>>,
    /// By [`Activity`].
    progress: [Arc<Progress>; 4],
    hits: AtomicUsize,
    measured: Mutex<rates::Measured>,
}

impl<'a> Executor<'a> {
    /// An executor that answers from the store, and else with [`NotCached`].
    pub fn dry(workshop: &'a Workshop) -> Self {
        let titles = ["features", "trials", "final epochs", "tests"];
        Self {
            workshop,
            queue: None,
            flights: Mutex::default(),
            progress: titles.map(|title| Arc::new(Progress::new(title, 0))),
            hits: AtomicUsize::new(0),
            measured: Mutex::default(),
        }
    }

    /// Runs `work` with an executor on `backend`.
    pub fn with<T>(workshop: &Workshop, backend: &Backend, work: impl FnOnce(&Executor) -> T) -> T {
        let queue = &Queue::default();
        let executor = Executor { queue: Some(queue), ..Executor::dry(workshop) };
        let output = thread::scope(|scope| {
            match backend {
                Backend::Local(devices) => {
                    for lane in Lane::all(devices) {
                        scope.spawn(move || lane.serve(queue, workshop));
                    }
                }
                Backend::Slurm(cluster) => drop(scope.spawn(move || cluster.serve(queue, workshop))),
            }
            let _closed_even_by_a_panic = queue.closer();
            work(&executor)
        });
        executor.measured.into_inner().unwrap().remember(&workshop.store, &backend.profile());
        output
    }

    /// Announces work that will be asked for, cached or not.
    pub fn expect(&self, activity: Activity, steps: u64) {
        self.progress[activity as usize].adjust_total(steps as i64);
    }

    /// Takes back announced work that will not be asked for after all.
    pub fn forget(&self, activity: Activity, steps: u64) {
        self.progress[activity as usize].adjust_total(-(steps as i64));
    }

    /// How many jobs the store has answered.
    pub fn hits(&self) -> usize {
        self.hits.load(Ordering::Relaxed)
    }

    /// The results of `jobs`, in order. Batches of a lower `priority` go first, and within one the costliest job.
    ///
    /// This blocks, so it must not be called from rayon's pool.
    pub fn run<W: Work>(&self, jobs: &[W], priority: usize) -> Result<Vec<Done<W::Output>>> {
        let cached = |job: &W| job.cached(self.workshop);
        let mut outputs: Vec<_> = if jobs.len() > FEW_JOBS {
            jobs.par_iter().map(cached).collect::<Result<_>>()
        } else {
            jobs.iter().map(cached).collect()
        }?;
        self.hits.fetch_add(outputs.iter().flatten().count(), Ordering::Relaxed);

        let mut computed = vec![None; jobs.len()];
        let mut runs = vec![0; jobs.len()];
        while outputs.iter().any(Option::is_none) {
            let queue = self.queue.ok_or(NotCached)?;
            let open: Vec<usize> = (0..jobs.len()).filter(|&index| outputs[index].is_none()).collect();
            let flights = self.launch(open.iter().map(|&index| jobs[index].clone().into()), queue, priority)?;
            for (index, (flight, outline)) in open.into_iter().zip(flights) {
                match (flight.wait(), outline) {
                    (Outcome::Failed(message), _) => return Err(anyhow!(message.clone())),
                    (Outcome::Done(span), Some(outline)) => {
                        computed[index] = Some(*span);
                        runs[index] += 1;
                        self.measured.lock().unwrap().add(&outline, span);
                    }
                    _ => {}
                }
                outputs[index] = cached(&jobs[index])?;
                if outputs[index].is_none() && runs[index] == MAX_RUNS_OF_A_JOB {
                    bail!("results keep vanishing from the cache in {}", self.workshop.store.folder().display());
                }
            }
        }

        for (job, _) in jobs.iter().zip(&computed).filter(|(_, span)| span.is_none()) {
            let (activity, steps) = job.steps();
            self.forget(activity, steps);
        }
        Ok(outputs.into_iter().flatten().zip(computed).map(|(output, computed)| Done { output, computed }).collect())
    }

    /// Queues each job that is not under way already. Gives each one's flight, and its outline if it was queued here.
    fn launch(
        &self,
        jobs: impl Iterator<Item = Job>,
        queue: &Queue,
        priority: usize,
    ) -> Result<Vec<(Arc<Flight>, Option<Outline>)>> {
        let failed = Arc::new(AtomicBool::new(false));
        let (mut tickets, mut launched) = (Vec::new(), Vec::new());
        for job in jobs {
            let outline = job.outline();
            let mut flights = self.flights.lock().unwrap();
            let earlier = flights.get(&outline.key).cloned();
            // One that has landed since the store was asked has left its result there.
            if let Some(flight) = earlier
                && (flight.is_under_way() || flight.is_done() && job.is_cached(self.workshop)?)
            {
                launched.push((flight, None));
                continue;
            }
            let ticket = Ticket::new(job, outline, self.progress[outline.activity as usize].clone(), failed.clone());
            flights.insert(outline.key, ticket.flight());
            launched.push((ticket.flight(), Some(outline)));
            tickets.push(ticket);
        }
        queue.push(tickets, priority);
        Ok(launched)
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
