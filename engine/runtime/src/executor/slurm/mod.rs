//! Running jobs on a Slurm cluster, as job arrays over a shared cache folder.
//!
//! The coordinator and the workers talk through files that appear by a rename, which is all that NFS promises.

mod client;
mod coordinator;
mod settings;
pub mod worker;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::{Context, Result, bail};
pub use client::{OWN_COMMAND, cancel_all};
use coordinator::Coordinator;
pub use settings::Settings;
use worker::{Host, Pack};

use super::queue::Queue;
use crate::job::Profile;
use crate::key::Key;
use crate::store::{EntryKind, Store};

pub struct Cluster {
    settings: Settings,
    /// The `--device` of the workers.
    device: String,
    /// What every node must compute with. One that cannot is left out.
    pub profile: Profile,
    code: &'static str,
}

impl Cluster {
    /// On processors, the nodes take this machine's profile. On GPUs they take that of the first node that is asked,
    /// which is remembered, so that a resumed run finds its cache.
    pub fn open<H: Host>(settings: &Settings, device: &str, store: &Store) -> Result<Self> {
        let device = match (device, settings.gpus) {
            ("auto", None) => "cpu",
            ("auto", Some(_)) => "cuda",
            (device, _) => device,
        };
        let profile = if settings.gpus.is_some() {
            store
                .remembered(EntryKind::Memos, profile_key(settings, device), || {
                    probe(settings, device, store, H::CODE)
                })?
                .0
        } else if device.starts_with("cuda") {
            bail!("--device {device} needs GPUs from Slurm\nhint: set `slurm.gpus`");
        } else {
            H::open(store.clone(), device, None)?.profile()
        };
        Ok(Self { settings: settings.clone(), device: device.to_owned(), profile, code: H::CODE })
    }

    /// Has the next run ask a node again.
    fn forget_profile(&self, store: &Store) {
        let _ = store.forget(EntryKind::Memos, profile_key(&self.settings, &self.device));
    }

    pub fn width(&self) -> usize {
        self.settings.max_jobs * self.settings.cpus
    }

    pub(super) fn serve(&self, queue: &Queue, store: &Store) {
        Coordinator::new(self, store).serve(queue);
    }
}

fn profile_key(settings: &Settings, device: &str) -> Key {
    Key::of(&("cluster profile", device, &settings.partition, &settings.options))
}

/// A time in which `squeue` fails. Jobs go on and their results still arrive, so it gets one warning and no error.
#[derive(Default)]
struct Outage {
    is_reported: bool,
}

impl Outage {
    fn tolerate<T>(&mut self, answer: Result<T>) -> Option<T> {
        if let (Err(error), false) = (&answer, std::mem::replace(&mut self.is_reported, answer.is_err())) {
            tracing::warn!("{error:#}; the jobs go on, but one that is lost is noticed only when Slurm answers again");
        }
        answer.ok()
    }
}

/// Asks a node what it computes with.
fn probe(settings: &Settings, device: &str, store: &Store, code: &str) -> Result<Profile> {
    tracing::info!("asking Slurm for a node, to learn its device");
    let folder = new_folder(store)?;
    Pack::new(code, store, device, None, Vec::new()).write(&folder, 0)?;
    let array = client::submit(settings, &folder, 1, &[]).inspect_err(|_| drop(fs::remove_dir_all(&folder)))?;
    let mut outage = Outage::default();
    let has_answered = || worker::Node::read(&folder, 0).is_some();
    while !outage.tolerate(client::live_tasks([&array])).map_or_else(has_answered, |tasks| tasks.is_empty()) {
        thread::sleep(settings.poll_interval());
    }
    let node = worker::Node::read(&folder, 0);
    let profile = node.with_context(|| format!("the node did not answer\n{}", log_of(&folder, 0)))?.profile;
    let _ = fs::remove_dir_all(folder);
    Ok(profile)
}

/// A folder for the files of one job array.
fn new_folder(store: &Store) -> Result<PathBuf> {
    static ARRAYS: AtomicUsize = AtomicUsize::new(0);
    let folder = store.scratch_folder(&format!("{}-{}", *client::JOB_NAME, ARRAYS.fetch_add(1, Ordering::Relaxed)));
    fs::create_dir_all(&folder).with_context(|| format!("cannot write to {}", folder.display()))?;
    Ok(folder)
}

/// Where a task's log is, and how it ends.
fn log_of(folder: &Path, task: usize) -> String {
    const LINES: usize = 10;
    let path = folder.join(format!("{task}.log"));
    let Ok(log) = fs::read(&path) else {
        return format!(
            "it left no log in {}: it never started, or its node does not see that folder",
            folder.display()
        );
    };
    let log = String::from_utf8_lossy(&log);
    let lines: Vec<_> = log.lines().collect();
    format!("its log, {}, ends:\n  {}", path.display(), lines[lines.len().saturating_sub(LINES)..].join("\n  "))
}
