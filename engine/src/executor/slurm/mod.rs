//! Running jobs on a Slurm cluster, as job arrays over a shared cache folder.
//!
//! The coordinator and the workers talk through files that appear by a rename, which is all that NFS promises.

mod client;
mod coordinator;
mod settings;
pub mod worker;

use std::fs;
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result, bail};
use client::Client;
pub use client::cancel_all;
use coordinator::Coordinator;
use engine_nn::Device;
use engine_runtime::key::Key;
use engine_runtime::store::{Kind, Store};
pub use settings::Settings;
use worker::Pack;

use super::queue::Queue;
use crate::jobs::{Profile, Workshop};

pub struct Cluster {
    settings: Settings,
    /// The `--device` of the workers.
    device: String,
    /// What every node must compute with. One that cannot is left out.
    pub profile: Profile,
}

impl Cluster {
    /// On processors, the nodes take this machine's profile. On GPUs they take that of the first node that is asked,
    /// which is remembered, so that a resumed run finds its cache.
    pub fn open(settings: &Settings, device: &str, store: &Store) -> Result<Self> {
        let device = match (device, settings.gpus) {
            ("auto", None) => "cpu",
            ("auto", Some(_)) => "cuda",
            (device, _) => device,
        };
        let profile = if settings.gpus.is_some() {
            let key = Key::of(&("cluster profile", device, &settings.partition, &settings.options));
            store.remembered(Kind::Results, key, || probe(settings, device, store))?.0
        } else if device.starts_with("cuda") {
            bail!("--device {device} needs GPUs from Slurm\nhint: set `slurm.gpus`");
        } else {
            Profile::of(&Device::open(device)?[0])
        };
        Ok(Self { settings: settings.clone(), device: device.to_owned(), profile })
    }

    pub fn width(&self) -> usize {
        self.settings.max_jobs * self.settings.cpus
    }

    pub(super) fn serve(&self, queue: &Queue, workshop: &Workshop) {
        Coordinator::new(self, &workshop.store).serve(queue);
    }
}

/// Asks a node what it computes with.
fn probe(settings: &Settings, device: &str, store: &Store) -> Result<Profile> {
    tracing::info!("asking Slurm for a node, to learn its device");
    let client = Client::new(settings);
    let folder = new_folder(store)?;
    Pack::new(store, device, None, Vec::new()).write(&folder, 0)?;
    client.submit(&folder, 1, &[])?;
    while !client.live_tasks()?.is_empty() {
        thread::sleep(settings.poll_interval());
    }
    let node = worker::Node::read(&folder, 0);
    let profile = node.with_context(|| format!("the node did not answer\n{}", log_of(&folder, 0)))?.profile;
    let _ = fs::remove_dir_all(folder);
    Ok(profile)
}

/// A folder for the files of one job array.
fn new_folder(store: &Store) -> Result<PathBuf> {
    let scratch = store.scratch();
    let created =
        fs::create_dir_all(&scratch).and_then(|()| tempfile::Builder::new().prefix("slurm-").tempdir_in(&scratch));
    Ok(created.with_context(|| format!("cannot write to {}", scratch.display()))?.keep())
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
