//! Cached backbone features, as training reads them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use half::f16;

use crate::network::Shape;

/// Feature maps of one shape, back to back: 16-bit floats, channels-last, usually in a memory map.
pub struct Shard {
    id: u64,
    shape: Shape,
    bytes: Box<dyn AsRef<[u8]> + Send + Sync>,
}

impl Shard {
    pub fn new(shape: Shape, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let values = bytemuck::try_cast_slice::<u8, f16>(bytes.as_ref());
        ensure!(
            values.is_ok_and(|values| values.len() % shape.elements() == 0),
            "the features are not whole maps of {shape}"
        );
        Ok(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), shape, bytes: Box::new(bytes) })
    }

    /// A shard in memory, from unrounded values.
    pub fn from_f32(shape: Shape, values: &[f32]) -> Result<Self> {
        struct Owned(Vec<f16>);
        impl AsRef<[u8]> for Owned {
            fn as_ref(&self) -> &[u8] {
                bytemuck::cast_slice(&self.0)
            }
        }
        Self::new(shape, Owned(values.iter().copied().map(f16::from_f32).collect()))
    }

    /// Tells this shard from every other in the process, for devices that keep copies.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn values(&self) -> &[f16] {
        bytemuck::cast_slice((*self.bytes).as_ref())
    }

    pub fn maps(&self) -> usize {
        self.values().len() / self.shape.elements()
    }

    pub fn map(&self, index: usize) -> &[f16] {
        &self.values()[index * self.shape.elements()..][..self.shape.elements()]
    }
}

/// One view of one image.
#[derive(Clone, Copy, Debug)]
pub struct Example {
    /// An index into [`Examples::shards`].
    pub shard: u32,
    /// The map in that shard.
    pub map: u32,
    /// Yaw, pitch and roll in degrees. An angle without a label is NaN, and stays out of the loss and the error.
    pub angles: [f32; 3],
}

/// Labelled images, each in the same number of views.
#[derive(Clone)]
pub struct Examples {
    pub shards: Vec<Arc<Shard>>,
    /// The views of the first image, then those of the second, and so on.
    pub rows: Vec<Example>,
    pub views: usize,
}

impl Examples {
    /// One view each of all the maps in `shard`, labelled in order.
    pub fn from_shard(shard: Shard, angles: &[[f32; 3]]) -> Self {
        let rows = (0..).zip(angles).map(|(map, &angles)| Example { shard: 0, map, angles }).collect();
        Self { shards: vec![Arc::new(shard)], rows, views: 1 }
    }

    pub fn images(&self) -> usize {
        self.rows.len() / self.views
    }

    pub fn features(&self, example: &Example) -> &[f16] {
        self.shards[example.shard as usize].map(example.map as usize)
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
