//! Packing jobs into Slurm tasks, following them, and submitting again what they left undone.

use std::collections::{HashSet, VecDeque};
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::client::{self, ArrayId, cancel_all};
use super::worker::{self, Node, Pack};
use super::{Cluster, Outage, log_of, new_folder};
use crate::executor::Rates;
use crate::executor::queue::{Outcome, Queue, Ticket};
use crate::store::Store;
use crate::units;

/// How often the arrays' folders are listed. Jobs that are asked for within one tick share an array.
const TICK: Duration = Duration::from_millis(250);
/// How long Slurm may take no job, while it has none of this run's, before the waiting jobs fail.
const MAX_REFUSAL: Duration = Duration::from_secs(900);
/// The most jobs of one task, however short, so that a pack stays a small file.
const MAX_PACK: usize = 256;

/// A job that has not been done yet.
struct OpenJob {
    ticket: Ticket,
    /// The tasks that it was in which ended without finishing anything.
    failures: usize,
}

struct ArrayTask {
    /// By their place in the pack. Those with an outcome are gone.
    jobs: Vec<Option<OpenJob>>,
}

impl ArrayTask {
    fn is_open(&self) -> bool {
        self.jobs.iter().any(Option::is_some)
    }
}

struct Array {
    id: ArrayId,
    folder: PathBuf,
    tasks: Vec<ArrayTask>,
    /// An error has named a log in the folder.
    keep_folder: bool,
}

pub struct Coordinator<'a> {
    cluster: &'a Cluster,
    store: &'a Store,
    rates: Rates,
    waiting: VecDeque<OpenJob>,
    arrays: Vec<Array>,
    /// Nodes that have another numerics profile.
    excluded: Vec<String>,
    last_poll: Instant,
    /// Whether Slurm has taken a job since the settings, or the nodes left out, last changed.
    is_accepted: bool,
    /// The most tasks of the next array. It halves when Slurm refuses one, and doubles when Slurm takes one.
    array_limit: usize,
    /// Since when Slurm has taken no job, if it is failing to.
    refusing_since: Option<Instant>,
    has_warned_of_refusal: bool,
    outage: Outage,
    /// Whether a node has computed with the run's profile.
    is_profile_confirmed: bool,
}

impl<'a> Coordinator<'a> {
    pub fn new(cluster: &'a Cluster, store: &'a Store) -> Self {
        Self {
            cluster,
            store,
            rates: Rates::recall(store, &cluster.profile),
            waiting: VecDeque::new(),
            arrays: Vec::new(),
            excluded: Vec::new(),
            last_poll: Instant::now(),
            is_accepted: false,
            array_limit: cluster.settings.max_jobs,
            refusing_since: None,
            has_warned_of_refusal: false,
            outage: Outage::default(),
            is_profile_confirmed: false,
        }
    }

    pub fn serve(mut self, queue: &Queue) {
        while let Some(tickets) = queue.drain_after(TICK) {
            self.waiting.extend(tickets.into_iter().map(|ticket| OpenJob { ticket, failures: 0 }));
            self.collect_outcomes();
            let is_time_to_poll = self.last_poll.elapsed() >= self.cluster.settings.poll_interval();
            if is_time_to_poll {
                self.last_poll = Instant::now();
                self.recover_lost_tasks();
            }
            if is_time_to_poll || self.refusing_since.is_none() {
                match self.submit() {
                    Ok(()) => self.refusing_since = None,
                    Err(error) => self.wait_or_fail(&error),
                }
            }
        }
        // The GPUs may have been replaced since their profile was remembered.
        if !self.excluded.is_empty() && !self.is_profile_confirmed {
            self.cluster.forget_profile(self.store);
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

    /// Submits one array. Limits such as MaxSubmitJobs and MaxArraySize show only in a refusal.
    fn submit(&mut self) -> Result<()> {
        self.waiting.retain(|wanted| wanted.ticket.is_wanted());
        let max_jobs = self.cluster.settings.max_jobs;
        loop {
            let sizes = self.pack_sizes(max_jobs.saturating_sub(self.open_tasks()).min(self.array_limit));
            if sizes.is_empty() {
                return Ok(());
            }
            match self.submit_packs(&sizes) {
                Err(error) if client::is_refusal(&error) && sizes.len() > 1 => self.array_limit = sizes.len() / 2,
                submitted => return submitted.inspect(|()| self.array_limit = max_jobs.min(2 * self.array_limit)),
            }
        }
    }

    fn submit_packs(&mut self, sizes: &[usize]) -> Result<()> {
        let Cluster { settings, device, profile, code } = self.cluster;
        let folder = new_folder(self.store)?;
        let mut jobs = self.waiting.iter().map(|wanted| wanted.ticket.job.serialized());
        let written = sizes.iter().enumerate().try_for_each(|(task, &size)| {
            let jobs = jobs.by_ref().take(size).collect::<Result<_>>()?;
            Pack::new(code, self.store, device, Some(profile.clone()), jobs).write(&folder, task)
        });
        let submitted = written.and_then(|()| client::submit(settings, &folder, sizes.len(), &self.excluded));
        let id = submitted.inspect_err(|_| drop(fs::remove_dir_all(&folder)))?;
        self.is_accepted = true;

        self.waiting.iter().take(sizes.iter().sum()).for_each(|wanted| wanted.ticket.advance(0));
        let tasks =
            sizes.iter().map(|&size| ArrayTask { jobs: self.waiting.drain(..size).map(Some).collect() }).collect();
        self.arrays.push(Array { id, folder, tasks, keep_folder: false });
        Ok(())
    }

    /// How many of the waiting jobs, in order, go into each of at most `max_tasks` tasks.
    fn pack_sizes(&self, max_tasks: usize) -> Vec<usize> {
        let settings = &self.cluster.settings;
        let (mut sizes, mut seconds) = (Vec::new(), 0.0);
        for wanted in &self.waiting {
            let own = self.rates.corrected(wanted.ticket.units, wanted.ticket.seconds) / settings.cpus as f64;
            let is_full =
                |size: usize| size >= MAX_PACK || size >= settings.cpus && seconds + own > settings.pack_seconds;
            if let Some(size) = sizes.last_mut().filter(|size| !is_full(**size)) {
                *size += 1;
                seconds += own;
            } else if sizes.len() < max_tasks {
                sizes.push(1);
                seconds = own;
            } else {
                break;
            }
        }
        sizes
    }

    fn collect_outcomes(&mut self) {
        for array in self.arrays.iter_mut().filter(|array| array.tasks.iter().any(ArrayTask::is_open)) {
            // An NFS client may wrongly remember that a file is missing, but it lists a folder afresh.
            let listed = fs::read_dir(&array.folder).into_iter().flatten().flatten();
            let names: HashSet<_> = listed.filter_map(|entry| entry.file_name().into_string().ok()).collect();
            for (task_number, task) in array.tasks.iter_mut().enumerate() {
                for (job_number, slot) in task.jobs.iter_mut().enumerate().filter(|(_, slot)| slot.is_some()) {
                    let name = worker::outcome_name(task_number, job_number);
                    if names.contains(&name)
                        && let Ok(outcome) = worker::read(&array.folder.join(name))
                        && let Some(wanted) = slot.take()
                    {
                        self.is_profile_confirmed = true;
                        wanted.ticket.finish(outcome);
                    }
                }
            }
        }
    }

    /// Deals with tasks that have left the queue, killed, pre-empted or timed out, with jobs still open.
    fn recover_lost_tasks(&mut self) {
        let Some(live) = self.outage.tolerate(client::live_tasks(self.arrays.iter().map(|array| &array.id))) else {
            return;
        };
        // A task may have finished just before the question.
        self.collect_outcomes();
        for mut array in std::mem::take(&mut self.arrays) {
            let id = array.id.clone();
            let is_live = |task: usize| live.contains(&(id.clone(), task));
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
    }

    fn recover(&mut self, array: &mut Array, task: usize) {
        let jobs = std::mem::take(&mut array.tasks[task].jobs);
        let name = format!("Slurm job {}_{task}", array.id.number);
        // A try that finishes a job, or finds a node to leave out, does not count against the retries.
        let made_progress =
            self.exclude_if_different(Node::read(&array.folder, task)) || jobs.iter().any(Option::is_none);

        let mut again = 0;
        for OpenJob { ticket, failures } in jobs.into_iter().flatten().rev() {
            let failures = failures + usize::from(!made_progress);
            if failures > self.cluster.settings.retries {
                array.keep_folder = true;
                let (tries, log) = (units::count(failures, "time"), log_of(&array.folder, task));
                ticket.finish(Outcome::Failed(format!("{name} ended without a result, {tries} now; {log}")));
            } else {
                self.waiting.push_front(OpenJob { ticket, failures });
                again += 1;
            }
        }
        if again > 0 {
            tracing::warn!("{name} ended early; submitting the {} that it left again", units::count(again, "job"));
        }
    }

    /// Whether `node` has another profile than the run, and was not known to.
    fn exclude_if_different(&mut self, node: Option<Node>) -> bool {
        let Some(Node { name: Some(name), profile }) = node else { return false };
        let is_new = profile != self.cluster.profile && !self.excluded.contains(&name);
        if is_new {
            let (own, wanted) = (profile.numerics, &self.cluster.profile.numerics);
            let hint = match self.cluster.settings.gpus {
                Some(_) => "if no node has the run's GPU any more, the next run takes the one that they have",
                None => "to use older processors too, start the run with ENGINE_SIMD=avx2",
            };
            tracing::warn!("leaving out node {name}: it computes with {own}, and the run with {wanted}\nhint: {hint}");
            self.excluded.push(name);
            self.is_accepted = false;
        }
        is_new
    }

    /// Waits out a full queue, or a controller that is down. Settings that Slurm refuses from the start fail at once.
    fn wait_or_fail(&mut self, error: &anyhow::Error) {
        let may_pass = self.is_accepted || !self.arrays.is_empty();
        if may_pass && !std::mem::replace(&mut self.has_warned_of_refusal, true) {
            tracing::warn!("{error:#}; the other jobs wait until Slurm takes them");
        }
        // The run's own jobs may be what fills the queue, however long they take.
        let since = self.refusing_since.filter(|_| self.open_tasks() == 0).unwrap_or_else(Instant::now);
        self.refusing_since = Some(since);
        if !may_pass || since.elapsed() >= MAX_REFUSAL {
            self.waiting.drain(..).for_each(|wanted| wanted.ticket.finish(Outcome::Failed(format!("{error:#}"))));
        }
    }
}
