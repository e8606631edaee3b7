//! Cached backbone features, as training reads them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use engine_task::Task;
use half::f16;
use memmap2::Mmap;

use crate::network::Shape;

/// Feature maps of one shape, back to back: 16-bit floats, channels-last, usually in a memory map.
pub struct Shard {
    id: u64,
    shape: Shape,
    storage: Storage,
}

enum Storage {
    Mapped(Mmap),
    Owned(Vec<f16>),
}

impl Shard {
    pub fn mapped(shape: Shape, file: Mmap) -> Result<Self> {
        Self::new(shape, file.len(), Storage::Mapped(file))
    }

    /// A shard in memory, from unrounded values.
    pub fn from_f32(shape: Shape, values: &[f32]) -> Result<Self> {
        Self::from_f16(shape, values.iter().copied().map(f16::from_f32).collect())
    }

    pub fn from_f16(shape: Shape, values: Vec<f16>) -> Result<Self> {
        Self::new(shape, size_of_val(values.as_slice()), Storage::Owned(values))
    }

    fn new(shape: Shape, bytes: usize, storage: Storage) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        ensure!(
            bytes.is_multiple_of(shape.elements() * size_of::<f16>()),
            "the features are not whole maps of {shape}"
        );
        Ok(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), shape, storage })
    }

    /// Tells this shard from every other in the process, for devices that keep copies.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn values(&self) -> &[f16] {
        match &self.storage {
            Storage::Mapped(file) => bytemuck::cast_slice(file),
            Storage::Owned(values) => values,
        }
    }

    pub fn maps(&self) -> usize {
        self.values().len() / self.shape.elements()
    }

    pub fn map(&self, index: usize) -> &[f16] {
        &self.values()[index * self.shape.elements()..][..self.shape.elements()]
    }

    fn read_ahead(&self, index: usize) {
        #[cfg(unix)]
        if let Storage::Mapped(file) = &self.storage {
            let bytes = self.shape.elements() * size_of::<f16>();
            let _only_a_hint = file.advise_range(memmap2::Advice::WillNeed, index * bytes, bytes);
        }
    }
}

/// One view of one image.
#[derive(Clone, Copy, Debug)]
pub struct Example {
    /// An index into [`Examples::shards`].
    pub shard: u32,
    /// The map in that shard.
    pub map: u32,
    /// Its place in [`Examples::labels`].
    pub label: u32,
}

/// Labelled images, each in the same number of views.
#[derive(Clone)]
pub struct Examples {
    pub shards: Vec<Arc<Shard>>,
    /// The views of the first image, then those of the second, and so on.
    pub rows: Vec<Example>,
    pub views: usize,
    pub task: Task,
    /// As the task encodes them, back to back. A gap is NaN, and stays out of the loss and the error.
    pub labels: Vec<f32>,
}

impl Examples {
    /// One view each of all the maps in `shard`, with their poses in order.
    pub fn from_shard(shard: Shard, angles: &[[f32; 3]]) -> Self {
        Self::labelled(shard, Task::default(), angles.concat())
    }

    /// One view each of all the maps in `shard`, with their encoded labels in order.
    pub fn labelled(shard: Shard, task: Task, labels: Vec<f32>) -> Self {
        let rows = (0..(labels.len() / task.label_width()) as u32).map(|map| Example { shard: 0, map, label: map });
        Self { shards: vec![Arc::new(shard)], rows: rows.collect(), views: 1, task, labels }
    }

    pub fn label(&self, example: &Example) -> &[f32] {
        let width = self.task.label_width();
        &self.labels[example.label as usize * width..][..width]
    }

    /// Back to back.
    pub fn labels_of(&self, batch: &[Example]) -> Vec<f32> {
        batch.iter().flat_map(|example| self.label(example)).copied().collect()
    }

    pub fn images(&self) -> usize {
        self.rows.len() / self.views
    }

    pub fn features(&self, example: &Example) -> &[f16] {
        self.shards[example.shard as usize].map(example.map as usize)
    }

    /// Has the system start reading the maps of `batch` from disk, all at once and nothing beside them.
    /// Left to page faults, a cache larger than memory is read in small pieces, one after another.
    pub(crate) fn read_ahead(&self, batch: &[Example]) {
        batch.iter().for_each(|example| self.shards[example.shard as usize].read_ahead(example.map as usize));
    }

    /// Fails unless every row names a map of `shape`. Kernels rely on it.
    pub(crate) fn check(&self, shape: Shape) -> Result<()> {
        for shard in &self.shards {
            ensure!(shard.shape() == shape, "the features are {}, but the head takes {shape}", shard.shape());
        }
        ensure!(
            self.views > 0 && self.rows.len().is_multiple_of(self.views),
            "the images differ in their number of views"
        );
        let maps: Vec<_> = self.shards.iter().map(|shard| shard.maps()).collect();
        let exists = |row: &Example| maps.get(row.shard as usize).is_some_and(|&maps| (row.map as usize) < maps);
        ensure!(self.rows.iter().all(exists), "an example names a feature map that its shard lacks");
        Ok(())
    }
}
