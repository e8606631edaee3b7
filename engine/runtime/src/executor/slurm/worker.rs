//! What runs on a node: a pack of jobs, through the same code as the local executor.
//!
//! For task `T` the array's folder holds `T.pack`, then `T.node` once it has started, and `T-J.outcome` for each job.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::executor::local;
use crate::executor::queue::Outcome;
use crate::files;
use crate::job::{AnyJob, Profile, Span, Worker};
use crate::store::Store;

/// The program that defines the jobs, as a node needs it.
pub trait Host: Send + Sync {
    /// The hash of its sources.
    const CODE: &'static str;

    /// Opens `device`, so that it computes as `wanted` if it can.
    fn open(store: Store, device: &str, wanted: Option<&Profile>) -> Result<Arc<Self>>;
    fn profile(&self) -> Profile;
    /// How many jobs fill its devices.
    fn workers(&self) -> usize;
    fn read_job(self: &Arc<Self>, kind: &str, job: Value) -> Result<Box<dyn AnyJob>>;
}

#[derive(Serialize, Deserialize)]
pub(super) struct Pack {
    /// A worker built from other sources would store its results under keys that are not its own.
    code: String,
    cache: PathBuf,
    device: String,
    /// `None` to ask the node for its own.
    profile: Option<Profile>,
    jobs: Vec<(String, Value)>,
}

impl Pack {
    pub fn new(code: &str, store: &Store, device: &str, profile: Option<Profile>, jobs: Vec<(String, Value)>) -> Self {
        Self { code: code.to_owned(), cache: store.folder().to_owned(), device: device.to_owned(), profile, jobs }
    }

    pub fn write(&self, folder: &Path, task: usize) -> Result<()> {
        files::write(&folder.join(format!("{task}.pack")), serde_json::to_vec(self)?)
    }
}

/// Where a task has started.
#[derive(Serialize, Deserialize)]
pub(super) struct Node {
    pub name: Option<String>,
    pub profile: Profile,
}

impl Node {
    pub fn read(folder: &Path, task: usize) -> Option<Self> {
        // An NFS client remembers that a file was missing until its folder is opened again.
        fs::File::open(folder).ok()?;
        read(&folder.join(format!("{task}.node"))).ok()
    }
}

pub(super) fn outcome_name(task: usize, job: usize) -> String {
    format!("{task}-{job}.outcome")
}

pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let attempt = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    attempt().with_context(|| format!("cannot read {}", path.display()))
}

/// Runs the pack of `task` in `folder`.
pub fn run<H: Host>(folder: &Path, task: usize) -> Result<()> {
    let pack: Pack = read(&folder.join(format!("{task}.pack")))?;
    ensure!(
        pack.code == H::CODE,
        "the engine on this node was built from other sources than the one that sent the job"
    );
    let host = H::open(Store::open(Some(&pack.cache))?, &pack.device, pack.profile.as_ref())?;
    let node = Node { name: std::env::var("SLURMD_NODENAME").ok(), profile: host.profile() };
    files::write(&folder.join(format!("{task}.node")), serde_json::to_vec(&node)?)?;
    if let Some(wanted) = pack.profile.as_ref().filter(|wanted| **wanted != node.profile) {
        anyhow::bail!("this node computes with {}, and the run with {}", node.profile.numerics, wanted.numerics);
    }

    let jobs = Mutex::new(pack.jobs.into_iter().enumerate());
    let next = || jobs.lock().unwrap().next();
    let serve = |number: usize| {
        while let Some((place, (kind, job))) = next() {
            // An earlier attempt may have been killed between storing the result and saying so.
            let job = host.read_job(&kind, job)?;
            let found = job.is_cached()?.then(|| Outcome::Done(Span::since(SystemTime::now())));
            let outcome = found.unwrap_or_else(|| local::run(&*job, &Worker { number, advance: &|_| () }));
            files::write(&folder.join(outcome_name(task, place)), serde_json::to_vec(&outcome)?)?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..host.workers()).map(|number| scope.spawn(move || serve(number))).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker catches its jobs' panics"))
    })
}
