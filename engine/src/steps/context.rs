//! What the steps of one process share, so that each thing is opened only once.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result};
use engine_faces::{Sample, Source, StoredPatch};
use engine_model::file::{Info, Networks, decode_head};
use engine_nn::features::Shard;
use engine_nn::infer::Runner;
use engine_nn::train::Trunk;
use engine_nn::{Device, weights};
use engine_runtime::executor::on_thread_pool;
use engine_runtime::facts::Facts;
use engine_runtime::job::{self, Worker};
use engine_runtime::key::Key;
use engine_runtime::memo::Memo;
use engine_runtime::store::{EntryKind, Store};

use crate::results::Tables;
use crate::results::progress::SearchProgress;

pub(super) type Scope<'a> = engine_runtime::graph::Scope<'a, Context>;

/// The facts that every result starts from.
pub(super) fn facts() -> Facts {
    Facts::default().with("the engine's code", crate::CODE)
}

pub struct Context {
    pub store: Store,
    /// None where the jobs run on a cluster.
    pub(super) devices: Vec<Device>,
    pub(super) sources: Memo<Key, Arc<Source>>,
    /// By backbone, layers and device.
    pub(super) runners: Memo<Key, Arc<Runner>>,
    /// By model and device.
    pub(super) teachers: Memo<Key, Arc<(Networks, Info)>>,
    pub(super) trunks: Memo<Key, Arc<Trunk>>,
    /// Each stays mapped once it has been checked, so that pruning the cache cannot take it away.
    pub(super) shards: Mutex<HashMap<Key, Arc<Shard>>>,
    pub(super) patches: Mutex<HashMap<Key, Arc<PatchShard>>>,
    /// How each search stands, in the order in which they began.
    searches: Mutex<Vec<SearchProgress>>,
}

/// The patches of some images, and the mapped bytes that they lie in.
pub(super) struct PatchShard {
    pub list: Vec<(Sample, StoredPatch)>,
    pub bytes: Box<dyn Deref<Target = [u8]> + Send + Sync>,
}

impl job::Context for Context {
    type Record = Tables;

    fn store(&self) -> &Store {
        &self.store
    }
}

impl Context {
    pub fn new(store: Store, devices: Vec<Device>) -> Arc<Self> {
        let (sources, runners, teachers, trunks, shards, patches, searches) = Default::default();
        Arc::new(Self { store, devices, sources, runners, teachers, trunks, shards, patches, searches })
    }

    pub fn searches(&self) -> Vec<SearchProgress> {
        self.searches.lock().unwrap().clone()
    }

    pub(super) fn with_progress<T>(&self, run: &str, change: impl FnOnce(&mut SearchProgress) -> T) -> T {
        let mut searches = self.searches.lock().unwrap();
        let place = searches.iter().rposition(|search| search.run == run).unwrap_or_else(|| {
            searches.push(SearchProgress { run: run.to_owned(), ..SearchProgress::default() });
            searches.len() - 1
        });
        change(&mut searches[place])
    }

    pub(super) fn device_number(&self, worker: &Worker) -> usize {
        worker.number % self.devices.len()
    }

    pub(super) fn device(&self, worker: &Worker) -> &Device {
        &self.devices[self.device_number(worker)]
    }

    /// Does the heavy part of a job. A thread that only drives a GPU needs no place in the pool.
    pub(super) fn compute<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        if self.devices[0].parallel_jobs().is_some() { work() } else { on_thread_pool(work) }
    }

    /// Weights that a step has stored.
    pub fn head(&self, key: Key) -> Result<weights::Model> {
        decode_head(
            &self.store.read(EntryKind::Models, key).context("a model has gone from the cache\nhint: run again")?,
        )
    }
}
