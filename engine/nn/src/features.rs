//! Cached backbone features, as training reads them.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use engine_task::Task;
use half::f16;
use half::slice::HalfFloatSliceExt;
use memmap2::Mmap;
use serde::{Deserialize, Serialize};

use crate::network::Shape;

/// How the values of a map are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Encoding {
    /// As 16-bit floats.
    Halves,
    /// Each position as a 32-bit scale, and then its channels as signed bytes.
    Bytes,
}

impl Encoding {
    /// What a map takes.
    pub fn bytes(self, shape: Shape) -> usize {
        match self {
            Self::Halves => shape.elements() * size_of::<f16>(),
            Self::Bytes => shape.positions() * (size_of::<f32>() + shape.channels),
        }
    }

    /// Whole maps as they are stored. Values beyond the range of 16 bits become the largest in it.
    pub fn encode(self, shape: Shape, maps: &[f32]) -> Vec<u8> {
        const LARGEST: f32 = f16::MAX.to_f32_const();
        let mut stored = vec![0; maps.len() / shape.elements() * self.bytes(shape)];
        let (mut limited, mut halves) = (vec![0.0; shape.channels], vec![f16::ZERO; shape.channels]);
        let position_bytes = self.bytes(shape) / shape.positions();
        for (values, stored) in maps.chunks(shape.channels).zip(stored.chunks_mut(position_bytes)) {
            limited.iter_mut().zip(values).for_each(|(limited, value)| *limited = value.clamp(-LARGEST, LARGEST));
            match self {
                Self::Halves => {
                    halves.convert_from_f32_slice(&limited);
                    stored.copy_from_slice(bytemuck::cast_slice(&halves));
                }
                Self::Bytes => {
                    let largest = limited.iter().map(|value| value.abs()).max_by(f32::total_cmp).unwrap_or_default();
                    let (scale, (start, bytes)) = (largest / f32::from(i8::MAX), stored.split_at_mut(size_of::<f32>()));
                    start.copy_from_slice(&scale.to_le_bytes());
                    bytes
                        .iter_mut()
                        .zip(&limited)
                        .for_each(|(byte, value)| *byte = (value / scale).round() as i8 as u8);
                }
            }
        }
        stored
    }

    fn decode(self, shape: Shape, stored: &[u8]) -> Cow<'_, [f16]> {
        if self == Self::Halves {
            return bytemuck::cast_slice(stored).into();
        }
        let positions = stored.chunks_exact(self.bytes(shape) / shape.positions());
        let (mut halves, mut values) = (vec![f16::ZERO; positions.len() * shape.channels], vec![0.0; shape.channels]);
        for ((scale, bytes), halves) in
            positions.filter_map(<[u8]>::split_first_chunk).zip(halves.chunks_mut(shape.channels))
        {
            let scale = f32::from_le_bytes(*scale);
            values.iter_mut().zip(bytes).for_each(|(value, &byte)| *value = f32::from(byte as i8) * scale);
            halves.convert_from_f32_slice(&values);
        }
        halves.into()
    }
}

/// Feature maps of one shape, back to back: channels-last, usually in a memory map.
pub struct Shard {
    id: u64,
    shape: Shape,
    encoding: Encoding,
    storage: Storage,
}

enum Storage {
    Mapped(Mmap),
    Owned(Vec<f16>),
}

impl Shard {
    pub fn mapped(shape: Shape, encoding: Encoding, file: Mmap) -> Result<Self> {
        Self::new(shape, encoding, Storage::Mapped(file))
    }

    /// A shard in memory, from unrounded values.
    pub fn from_f32(shape: Shape, values: &[f32]) -> Result<Self> {
        Self::from_f16(shape, values.iter().copied().map(f16::from_f32).collect())
    }

    pub fn from_f16(shape: Shape, values: Vec<f16>) -> Result<Self> {
        Self::new(shape, Encoding::Halves, Storage::Owned(values))
    }

    fn new(shape: Shape, encoding: Encoding, storage: Storage) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let shard = Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), shape, encoding, storage };
        ensure!(shard.stored().len().is_multiple_of(shard.map_bytes()), "the features are not whole maps of {shape}");
        Ok(shard)
    }

    /// Tells this shard from every other in the process, for devices that keep copies.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// All maps, back to back.
    pub fn values(&self) -> Cow<'_, [f16]> {
        self.encoding.decode(self.shape, self.stored())
    }

    pub fn maps(&self) -> usize {
        self.stored().len() / self.map_bytes()
    }

    pub fn map(&self, index: usize) -> Cow<'_, [f16]> {
        self.encoding.decode(self.shape, &self.stored()[index * self.map_bytes()..][..self.map_bytes()])
    }

    fn stored(&self) -> &[u8] {
        match &self.storage {
            Storage::Mapped(file) => file,
            Storage::Owned(values) => bytemuck::cast_slice(values),
        }
    }

    fn map_bytes(&self) -> usize {
        self.encoding.bytes(self.shape)
    }

    fn read_ahead(&self, index: usize) {
        #[cfg(unix)]
        if let Storage::Mapped(file) = &self.storage {
            let _only_a_hint = file.advise_range(memmap2::Advice::WillNeed, index * self.map_bytes(), self.map_bytes());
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

    pub fn features(&self, example: &Example) -> Cow<'_, [f16]> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_position_is_rounded_on_its_own_scale() {
        let shape = Shape::new(2, 2, 3);
        let values = [1000.0, -333.0, 4.0, 0.001, 0.0007, -0.0002, 0.0, 0.0, 0.0, 1e9, -1e9, 0.0];
        let largest = [1000.0, 0.001, 0.0, f16::MAX.to_f32()];
        for (encoding, tolerance) in [(Encoding::Halves, 0.001), (Encoding::Bytes, 0.005)] {
            let stored = encoding.encode(shape, &values);
            assert_eq!(stored.len(), encoding.bytes(shape));
            let decoded = encoding.decode(shape, &stored).to_f32_vec();
            assert_eq!(decoded.len(), values.len());
            for (at, (decoded, value)) in decoded.into_iter().zip(values).enumerate() {
                let largest = largest[at / 3];
                assert!((decoded - value.clamp(-largest, largest)).abs() <= tolerance * largest, "{encoding:?} {at}");
            }
        }
    }
}
