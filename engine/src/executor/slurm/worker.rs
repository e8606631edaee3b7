//! What runs on a node: a pack of jobs, through the same code as the local executor.
//!
//! For task `T` the array's folder holds `T.pack`, then `T.node` once it has started, and `T-J.outcome` for each job.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use engine_nn::Device;
use engine_nn::simd::Isa;
use engine_runtime::files;
use engine_runtime::store::Store;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::code;
use crate::executor::queue::Outcome;
use crate::executor::{Lane, Span};
use crate::jobs::{Job, Profile, Workshop};

#[derive(Serialize, Deserialize)]
pub(super) struct Pack {
    /// A worker built from other sources would store its results under keys that are not its own.
    code: String,
    cache: PathBuf,
    device: String,
    /// `None` to ask the node for its own.
    profile: Option<Profile>,
    jobs: Vec<Job>,
}

impl Pack {
    pub fn new(store: &Store, device: &str, profile: Option<Profile>, jobs: Vec<Job>) -> Self {
        Self { code: code(), cache: store.folder().to_owned(), device: device.to_owned(), profile, jobs }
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

fn code() -> String {
    [code::DATASET, code::FEATURES, code::TRAINING, code::FEW_SHOT].join(" ")
}

/// Runs the pack of `task` in `folder`.
pub fn run(folder: &Path, task: usize) -> Result<()> {
    let pack: Pack = read(&folder.join(format!("{task}.pack")))?;
    ensure!(pack.code == code(), "the engine on this node was built from other sources than the one that sent the job");
    let devices = devices(&pack)?;
    let node = Node { name: std::env::var("SLURMD_NODENAME").ok(), profile: Profile::of(&devices[0]) };
    files::write(&folder.join(format!("{task}.node")), serde_json::to_vec(&node)?)?;
    if let Some(wanted) = pack.profile.as_ref().filter(|wanted| **wanted != node.profile) {
        anyhow::bail!("this node computes with {}, and the run with {}", node.profile.numerics, wanted.numerics);
    }

    let workshop = Workshop::new(Store::open(Some(&pack.cache))?);
    let jobs = Mutex::new(pack.jobs.iter().enumerate());
    let next = || jobs.lock().unwrap().next();
    let serve = |lane: Lane| {
        while let Some((number, job)) = next() {
            // An earlier attempt may have been killed between storing the result and saying so.
            let now = SystemTime::now();
            let found = job.is_cached(&workshop)?.then_some(Outcome::Done(Span { start: now, end: now }));
            let outcome = found.unwrap_or_else(|| lane.run(job, &workshop, &|_| ()));
            files::write(&folder.join(outcome_name(task, number)), serde_json::to_vec(&outcome)?)?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let lanes: Vec<_> = Lane::all(&devices).into_iter().map(|lane| scope.spawn(|| serve(lane))).collect();
        lanes.into_iter().try_for_each(|lane| lane.join().expect("a lane catches its jobs' panics"))
    })
}

/// A newer processor than the run's falls back to the run's instructions.
fn devices(pack: &Pack) -> Result<Vec<Device>> {
    if pack.device != "cpu" {
        return Device::open(&pack.device);
    }
    let mut processors: Vec<_> = Isa::available().into_iter().map(Device::Cpu).collect();
    let wanted = processors.iter().position(|device| pack.profile.as_ref() == Some(&Profile::of(device)));
    Ok(vec![processors.swap_remove(wanted.unwrap_or(0))])
}
