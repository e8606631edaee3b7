//! Packing jobs into Slurm tasks, following them, and submitting again what they left undone.

use std::collections::{HashSet, VecDeque};
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use engine_runtime::store::Store;
use engine_runtime::units;

use super::client::{Client, cancel_all};
use super::worker::{self, Node, Pack};
use super::{Cluster, log_of, new_folder};
use crate::executor::Rates;
use crate::executor::queue::{Outcome, Queue, Ticket};

/// How often the arrays' folders are listed. Jobs that are asked for within one tick share an array.
const TICK: Duration = Duration::from_millis(250);
/// How long Slurm's controller may refuse or not answer, once it has taken a job, before the jobs fail.
const PATIENCE: Duration = Duration::from_secs(900);
/// The most jobs of one task, however short, so that a pack stays a small file.
const MAX_PACK: usize = 256;

/// A job that has not been done yet.
struct Wanted {
    ticket: Ticket,
    /// The tasks that it was in which ended without finishing anything.
    failures: usize,
}

struct Task {
    /// By their place in the pack. Those with an outcome are gone.
    jobs: Vec<Option<Wanted>>,
}

impl Task {
    fn is_open(&self) -> bool {
        self.jobs.iter().any(Option::is_some)
    }
}

struct Array {
    number: u64,
    folder: PathBuf,
    tasks: Vec<Task>,
    /// An error has named a log in the folder.
    keep_folder: bool,
}

pub struct Coordinator<'a> {
    cluster: &'a Cluster,
    store: &'a Store,
    client: Client<'a>,
    rates: Rates,
    waiting: VecDeque<Wanted>,
    arrays: Vec<Array>,
    /// Nodes that have another numerics profile.
    excluded: Vec<String>,
    last_poll: Instant,
    /// Whether Slurm has taken a job since the settings, or the nodes left out, last changed.
    is_accepted: bool,
    /// When Slurm began to fail, if it is failing.
    failing_since: Option<Instant>,
}

impl<'a> Coordinator<'a> {
    pub fn new(cluster: &'a Cluster, store: &'a Store) -> Self {
        Self {
            cluster,
            store,
            client: Client::new(&cluster.settings),
            rates: Rates::recall(store, &cluster.profile),
            waiting: VecDeque::new(),
            arrays: Vec::new(),
            excluded: Vec::new(),
            last_poll: Instant::now(),
            is_accepted: false,
            failing_since: None,
        }
    }

    pub fn serve(mut self, queue: &Queue) {
        while let Some(tickets) = queue.drain_after(TICK) {
            self.waiting.extend(tickets.into_iter().map(|ticket| Wanted { ticket, failures: 0 }));
            self.collect_outcomes();
            let is_time_to_poll = self.last_poll.elapsed() >= self.cluster.settings.poll_interval();
            if is_time_to_poll {
                self.last_poll = Instant::now();
            } else if self.failing_since.is_some() {
                continue;
            }
            let polled = if is_time_to_poll { self.recover_lost_tasks() } else { Ok(()) };
            match polled.and_then(|()| self.submit()) {
                Ok(()) => self.failing_since = None,
                Err(error) => self.endure(&error),
            }
        }
        if self.open_tasks() > 0 {
            cancel_all();
        }
        for array in self.arrays.iter().filter(|array| !array.keep_folder) {
            let _ = fs::remove_dir_all(&array.folder);
        }
    }

    fn open_tasks(&self) -> usize {
        self.arrays.iter().flat_map(|array| &array.tasks).filter(|task| task.is_open()).count()
    }

    fn submit(&mut self) -> Result<()> {
        self.waiting.retain(|wanted| wanted.ticket.is_wanted());
        let sizes = self.pack_sizes(self.cluster.settings.max_jobs.saturating_sub(self.open_tasks()));
        if sizes.is_empty() {
            return Ok(());
        }
        let folder = new_folder(self.store)?;
        let mut jobs = self.waiting.iter().map(|wanted| wanted.ticket.job.clone());
        let written = sizes.iter().enumerate().try_for_each(|(task, &size)| {
            let profile = Some(self.cluster.profile.clone());
            Pack::new(self.store, &self.cluster.device, profile, jobs.by_ref().take(size).collect())
                .write(&folder, task)
        });
        let submitted = written.and_then(|()| self.client.submit(&folder, sizes.len(), &self.excluded));
        let number = submitted.inspect_err(|_| drop(fs::remove_dir_all(&folder)))?;
        self.is_accepted = true;

        self.waiting.iter().take(sizes.iter().sum()).for_each(|wanted| wanted.ticket.advance(0));
        let tasks = sizes.iter().map(|&size| Task { jobs: self.waiting.drain(..size).map(Some).collect() }).collect();
        self.arrays.push(Array { number, folder, tasks, keep_folder: false });
        Ok(())
    }

    /// How many of the waiting jobs, in order, go into each of at most `room` tasks.
    fn pack_sizes(&self, room: usize) -> Vec<usize> {
        let settings = &self.cluster.settings;
        let (mut sizes, mut seconds) = (Vec::new(), 0.0);
        for wanted in &self.waiting {
            let own = self.rates.seconds(&wanted.ticket.outline) / settings.cpus as f64;
            let is_full =
                |size: usize| size >= MAX_PACK || size >= settings.cpus && seconds + own > settings.pack_seconds;
            if let Some(size) = sizes.last_mut().filter(|size| !is_full(**size)) {
                *size += 1;
                seconds += own;
            } else if sizes.len() < room {
                sizes.push(1);
                seconds = own;
            } else {
                break;
            }
        }
        sizes
    }

    fn collect_outcomes(&mut self) {
        for array in self.arrays.iter_mut().filter(|array| array.tasks.iter().any(Task::is_open)) {
            // Listing the folder, unlike asking for a name, is never answered from an NFS client's stale memory.
            let listed = fs::read_dir(&array.folder).into_iter().flatten().flatten();
            let names: HashSet<_> = listed.filter_map(|entry| entry.file_name().into_string().ok()).collect();
            for (task_number, task) in array.tasks.iter_mut().enumerate() {
                for (job_number, slot) in task.jobs.iter_mut().enumerate().filter(|(_, slot)| slot.is_some()) {
                    let name = worker::outcome_name(task_number, job_number);
                    if names.contains(&name)
                        && let Ok(outcome) = worker::read(&array.folder.join(name))
                        && let Some(wanted) = slot.take()
                    {
                        wanted.ticket.finish(outcome);
                    }
                }
            }
        }
    }

    /// Deals with tasks that have left the queue, killed, pre-empted or timed out, with jobs still open.
    fn recover_lost_tasks(&mut self) -> Result<()> {
        if self.arrays.is_empty() {
            return Ok(());
        }
        let live = self.client.live_tasks()?;
        // A task may have finished just before the question.
        self.collect_outcomes();
        for mut array in std::mem::take(&mut self.arrays) {
            let number = array.number;
            let is_live = |task: usize| live.contains(&(number, task));
            for task in 0..array.tasks.len() {
                if array.tasks[task].is_open() && !is_live(task) {
                    self.recover(&mut array, task);
                }
            }
            if (0..array.tasks.len()).any(is_live) {
                self.arrays.push(array);
            } else if !array.keep_folder {
                let _ = fs::remove_dir_all(&array.folder);
            }
        }
        Ok(())
    }

    fn recover(&mut self, array: &mut Array, task: usize) {
        let jobs = std::mem::take(&mut array.tasks[task].jobs);
        let name = format!("Slurm job {}_{task}", array.number);
        // Each try that finishes a job or finds a node to leave out brings the end nearer, so those are free.
        let is_free = self.exclude_misfit(Node::read(&array.folder, task)) || jobs.iter().any(Option::is_none);

        let mut again = 0;
        for Wanted { ticket, failures } in jobs.into_iter().flatten().rev() {
            let failures = failures + usize::from(!is_free);
            if failures > self.cluster.settings.retries {
                array.keep_folder = true;
                let (tries, log) = (units::count(failures, "time"), log_of(&array.folder, task));
                ticket.finish(Outcome::Failed(format!("{name} ended without a result, {tries} now; {log}")));
            } else {
                self.waiting.push_front(Wanted { ticket, failures });
                again += 1;
            }
        }
        if again > 0 {
            tracing::warn!("{name} ended early; submitting the {} that it left again", units::count(again, "job"));
        }
    }

    /// Whether `node` has another profile than the run, and was not known to.
    fn exclude_misfit(&mut self, node: Option<Node>) -> bool {
        let Some(Node { name: Some(name), profile }) = node else { return false };
        let is_new_misfit = profile != self.cluster.profile && !self.excluded.contains(&name);
        if is_new_misfit {
            let (own, wanted) = (profile.numerics, &self.cluster.profile.numerics);
            tracing::warn!(
                "leaving out node {name}: it computes with {own}, and the run with {wanted}\n\
                 hint: to use older processors too, start the run with ENGINE_SIMD=avx2"
            );
            self.excluded.push(name);
            self.is_accepted = false;
        }
        is_new_misfit
    }

    /// Waits out a controller that is busy or down. Settings that Slurm refuses from the start fail at once.
    fn endure(&mut self, error: &anyhow::Error) {
        let is_new = self.failing_since.is_none();
        let since = *self.failing_since.get_or_insert_with(Instant::now);
        if self.is_accepted && since.elapsed() < PATIENCE {
            if is_new {
                tracing::warn!("{error:#}; trying again for {}", units::seconds(PATIENCE.as_secs_f64()));
            }
            return;
        }
        if self.open_tasks() > 0 {
            cancel_all();
        }
        let submitted = self.arrays.iter_mut().flat_map(|array| &mut array.tasks).flat_map(|task| task.jobs.drain(..));
        for wanted in self.waiting.drain(..).chain(submitted.flatten()) {
            wanted.ticket.finish(Outcome::Failed(format!("{error:#}")));
        }
    }
}
