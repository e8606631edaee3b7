//! Getting jobs done: from the store if they are cached, and else once, here or on a cluster.

mod local;
mod queue;
mod rates;
pub mod slurm;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::{fmt, thread};

use anyhow::{Result, anyhow, bail};
pub(crate) use local::catch_panic;
pub use local::on_thread_pool;
use queue::{Outcome, Promise, Queue, Ticket};
pub use rates::Rates;
use rates::Times;
use rayon::prelude::*;

use crate::job::{self, Context, Done, Job, Profile, Span, Units};
use crate::key::Key;
use crate::progress::Progress;
use crate::units;

/// How often a job runs whose result is then not in the store, as when the cache is deleted under a run.
const MAX_RUNS_OF_A_JOB: usize = 3;
/// Checking the store is spread over the cores for a batch of more jobs than this.
const FEW_JOBS: usize = 64;

/// Where jobs run.
pub enum Backend {
    Local { profile: Profile, workers: usize },
    Slurm(slurm::Cluster),
}

impl Backend {
    pub fn profile(&self) -> &Profile {
        match self {
            Self::Local { profile, .. } => profile,
            Self::Slurm(cluster) => &cluster.profile,
        }
    }

    /// How many jobs can run at once.
    pub fn width(&self) -> usize {
        match self {
            Self::Local { workers, .. } => *workers,
            Self::Slurm(cluster) => cluster.width(),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numerics = &self.profile().numerics;
        match self {
            Self::Local { workers, .. } => write!(f, "{numerics}, {} at once", units::count(*workers, "job")),
            Self::Slurm(_) => write!(f, "Slurm, {numerics}"),
        }
    }
}

/// What an executor that only looks at the store answers when it would have to compute.
#[derive(Debug)]
pub(crate) struct NotCached;

impl fmt::Display for NotCached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("this is not cached")
    }
}

impl std::error::Error for NotCached {}

pub(crate) struct Executor<'a, C> {
    pub context: &'a Arc<C>,
    /// `None` where nothing may be computed.
    queue: Option<&'a Queue>,
    /// How many jobs can run at once.
    pub width: usize,
    promises: Mutex<HashMap<Key, Arc<Promise>>>,
    progress: Mutex<HashMap<&'static str, Arc<Progress>>>,
    hits: AtomicUsize,
    measured: Mutex<Times>,
}

impl<'a, C: Context> Executor<'a, C> {
    /// An executor that answers from the store, and else with [`NotCached`].
    pub fn dry(context: &'a Arc<C>) -> Self {
        let (promises, progress, hits, measured) = Default::default();
        Self { context, queue: None, width: 1, promises, progress, hits, measured }
    }

    /// Runs `work` with an executor on `backend`.
    pub fn with<T>(context: &Arc<C>, backend: &Backend, work: impl FnOnce(&Executor<C>) -> T) -> T {
        let queue = &Queue::default();
        let executor = Executor { queue: Some(queue), width: backend.width(), ..Executor::dry(context) };
        let output = thread::scope(|scope| {
            match backend {
                Backend::Local { workers, .. } => {
                    (0..*workers).for_each(|number| drop(scope.spawn(move || local::serve(queue, number))));
                }
                Backend::Slurm(cluster) => drop(scope.spawn(move || cluster.serve(queue, context.store()))),
            }
            let _closed_even_by_a_panic = queue.closer();
            work(&executor)
        });
        executor.measured.into_inner().unwrap().remember(context.store(), backend.profile());
        output
    }

    fn progress(&self, title: &'static str) -> Arc<Progress> {
        self.progress.lock().unwrap().entry(title).or_insert_with(|| Arc::new(Progress::new(title, 0))).clone()
    }

    /// Announces work that will be asked for, cached or not.
    pub fn expect(&self, units: Units) {
        self.progress(units.title).adjust_total(units.count as i64);
    }

    /// Takes back announced work that will not be computed after all.
    pub fn forget(&self, units: Units) {
        self.progress(units.title).adjust_total(-(units.count as i64));
    }

    /// How many jobs the store has answered.
    pub fn hits(&self) -> usize {
        self.hits.load(Ordering::Relaxed)
    }

    /// Whether it computes what is not cached.
    pub fn can_compute(&self) -> bool {
        self.queue.is_some()
    }

    /// The results of `jobs`, in order. Batches of a lower `priority` go first, and within one the longest job. `watch`
    /// sees each result with its index, soon after it is there.
    ///
    /// This blocks, so it must not be called from rayon's pool.
    pub fn run<J: Job<Context = C>>(
        &self,
        jobs: &[J],
        priority: usize,
        mut watch: impl FnMut(usize, &Done<J::Output>) -> Result<()>,
    ) -> Result<Vec<Done<J::Output>>> {
        let cached = |job: &J| job.cached(self.context);
        let outputs: Vec<_> = if jobs.len() > FEW_JOBS {
            jobs.par_iter().map(cached).collect::<Result<_>>()
        } else {
            jobs.iter().map(cached).collect()
        }?;
        self.hits.fetch_add(outputs.iter().flatten().count(), Ordering::Relaxed);
        let mut finish = |index: usize, output: Option<J::Output>, computed: Option<Span>| {
            let Some(output) = output else { return Ok(None) };
            if computed.is_none() {
                self.forget(jobs[index].units());
            }
            let done = Done { output, computed };
            watch(index, &done).map(|()| Some(done))
        };
        let results = outputs.into_iter().enumerate().map(|(index, output)| finish(index, output, None));
        let mut results = results.collect::<Result<Vec<_>>>()?;

        let mut runs = vec![0; jobs.len()];
        while results.iter().any(Option::is_none) {
            let open = (0..jobs.len()).filter(|&index| results[index].is_none());
            let mut open = Vec::from_iter(open.map(|index| (index, jobs[index].seconds())));
            // The longest job should not be the one that starts last.
            open.sort_by(|a, b| b.1.total_cmp(&a.1));
            let promises = self.launch(open.iter().map(|&(index, _)| &jobs[index]), priority)?;
            for ((index, guessed), (promise, is_own)) in open.into_iter().zip(promises) {
                let (job, mut computed) = (&jobs[index], None);
                match promise.wait() {
                    Outcome::Failed(message) => return Err(anyhow!(message.clone())),
                    Outcome::Done(span) if is_own => {
                        computed = Some(*span);
                        runs[index] += 1;
                        self.measured.lock().unwrap().add(job.units(), guessed, span.seconds());
                    }
                    _ => {}
                }
                results[index] = finish(index, cached(job)?, computed)?;
                if results[index].is_none() && runs[index] == MAX_RUNS_OF_A_JOB {
                    bail!("results keep vanishing from the cache in {}", self.context.store().folder().display());
                }
            }
        }
        Ok(results.into_iter().flatten().collect())
    }

    /// Queues each job that is not under way already. Gives each one's promise, and whether it was queued here.
    fn launch<'j, J: Job<Context = C>>(
        &self,
        jobs: impl Iterator<Item = &'j J>,
        priority: usize,
    ) -> Result<Vec<(Arc<Promise>, bool)>> {
        let (queue, failed) = (self.queue.ok_or(NotCached)?, Arc::new(AtomicBool::new(false)));
        let (mut tickets, mut launched) = (Vec::new(), Vec::new());
        for job in jobs {
            let (key, units, seconds) = (job.key(), job.units(), job.seconds());
            let mut promises = self.promises.lock().unwrap();
            let can_be_shared = |promise: &Promise| match promise.get() {
                None => Ok(true),
                // One that has ended since the store was asked has left its result there.
                Some(Outcome::Done(_)) => job.cached(self.context).map(|output| output.is_some()),
                Some(_) => Ok(false),
            };
            if let Some(promise) = promises.get(&key)
                && can_be_shared(promise)?
            {
                launched.push((promise.clone(), false));
                continue;
            }
            let job = job::boxed(job.clone(), self.context);
            let ticket = Ticket::new(job, units, seconds, self.progress(units.title), failed.clone());
            promises.insert(key, ticket.promise.clone());
            launched.push((ticket.promise.clone(), true));
            tickets.push(ticket);
        }
        queue.push(tickets, priority);
        Ok(launched)
    }
}
