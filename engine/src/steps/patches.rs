//! Keeping the part of each training image that its views can show, and making new views of it as a training asks.
//!
//! A shard holds its patches' bytes, then their list as JSON, and then where that list begins.

use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result};
use engine_faces::{Augment, Input, Sample, StoredPatch};
use engine_nn::backbone::PixelLayer;
use engine_nn::features::{Example, Examples, Shard};
use engine_nn::network::Shape;
use engine_runtime::facts::Facts;
use engine_runtime::graph::{NodeIndex, Status, Step, Workload};
use engine_runtime::job::{Job, Span, Units, Worker};
use engine_runtime::key::Key;
use engine_runtime::store::EntryKind;
use engine_runtime::units::count;
use engine_task::{Task, random};
use half::f16;
use rand::RngExt;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::context::{Context, PatchShard, Scope, facts};
use super::images::Images;
use crate::data::Part;
use crate::results::{Tables, TimingRow};

const IMAGES_PER_SHARD: usize = 256;
const GUESSED_SECONDS_PER_IMAGE: f64 = 0.002;
/// A patch is about twice as wide as a view, has up to twice its resolution, and is often cut short by its image.
const GUESSED_BYTES_PER_VIEW_PIXEL: u64 = 20;

/// The patches of a part of a dataset, for one input size.
pub struct Patches {
    /// The step that gives the images.
    source: NodeIndex,
    part: Arc<Part>,
    input: Input,
    augment: Augment,
    /// Hashed on first use, since the runs of a sweep each build this step and the graph keeps one.
    keys: OnceLock<Vec<Key>>,
}

impl Patches {
    pub fn new((source, part): (NodeIndex, &Arc<Part>), input: Input, augment: Augment) -> Self {
        Self { source, part: part.clone(), input, augment, keys: OnceLock::new() }
    }

    pub fn shards(&self) -> &[Key] {
        self.keys.get_or_init(|| {
            let (settings, images) = (self.settings().key(), Vec::from_iter(self.part.images()));
            images.chunks(IMAGES_PER_SHARD).map(|images| Key::of(&(settings, images))).collect()
        })
    }

    fn settings(&self) -> Facts {
        facts().with("input", self.input).with("augment's reach", self.augment.reach())
    }

    fn shards_with_images(&self) -> impl Iterator<Item = (&Key, &[usize])> {
        self.shards().iter().zip(self.part.indices.chunks(IMAGES_PER_SHARD))
    }
}

impl Step<Context> for Patches {
    const KIND: &'static str = "patches";
    const IS_URGENT: bool = true;
    type Output = ();

    fn inputs(&self) -> Vec<NodeIndex> {
        vec![self.source]
    }

    fn facts(&self) -> Facts {
        self.settings().with("images", self.part.key).with("labels", self.part.labels_key)
    }

    fn estimate(&self, context: &Context) -> Workload {
        let missing = self.shards_with_images().filter(|(key, _)| !context.store.contains(EntryKind::Features, **key));
        let (images, missing) = (self.part.indices.len(), missing.map(|(_, indices)| indices.len()).sum::<usize>());
        Workload {
            detail: format!("{}, for {} pixels", count(images, "image"), self.input.size),
            units: Units { title: Self::KIND, count: images as u64 },
            jobs: self.shards().len(),
            seconds: missing as f64 * GUESSED_SECONDS_PER_IMAGE,
            bytes: missing as u64 * u64::from(self.input.size).pow(2) * GUESSED_BYTES_PER_VIEW_PIXEL,
            status: Some(Status::of(missing as u64, images as u64)),
        }
    }

    fn run(&self, scope: &Scope, tables: &mut Tables) -> Result<()> {
        let Self { part, input, augment, .. } = self;
        let job = |(&key, indices)| PatchJob {
            key,
            images: Images::new(&part.data, indices),
            input: *input,
            augment: *augment,
        };
        let done = scope.run(&Vec::from_iter(self.shards_with_images().map(job)))?;
        let span = Span::without_gaps(done.into_iter().filter_map(|done| done.computed));
        tables.timings.push(TimingRow::new(Self::KIND, part.data.name(), span, part.indices.len() as u64));
        Ok(())
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct PatchJob {
    key: Key,
    images: Images,
    input: Input,
    augment: Augment,
}

impl Job for PatchJob {
    const KIND: &'static str = "patch";
    type Context = Context;
    type Output = ();

    fn key(&self) -> Key {
        self.key
    }

    fn units(&self) -> Units {
        Units { title: Patches::KIND, count: self.images.samples.len() as u64 }
    }

    fn seconds(&self) -> f64 {
        self.images.samples.len() as f64 * GUESSED_SECONDS_PER_IMAGE
    }

    fn cached(&self, context: &Context) -> Result<Option<()>> {
        Ok(context.patch_shard(self.key)?.map(drop))
    }

    fn run(&self, context: &Context, worker: &Worker) -> Result<()> {
        let source = self.images.open(context)?;
        let samples = &self.images.samples;
        let cut = |at: usize| self.augment.views_of(&self.input, &Images::load(&source, &samples[at])?, &samples[at].0);
        let views = context.compute(|| (0..samples.len()).into_par_iter().map(cut).collect::<Result<Vec<_>>>())?;
        let mut bytes = Vec::new();
        let list =
            Vec::from_iter(samples.iter().zip(views).map(|((sample, _), views)| (sample, views.store(&mut bytes))));
        let list_start = bytes.len() as u64;
        serde_json::to_writer(&mut bytes, &list)?;
        bytes.extend(list_start.to_le_bytes());
        (worker.advance)(samples.len() as u64);
        context.store.write(EntryKind::Features, self.key, &bytes)
    }
}

impl Context {
    fn patch_shard(&self, key: Key) -> Result<Option<Arc<PatchShard>>> {
        if let Some(shard) = self.patches.lock().unwrap().get(&key) {
            return Ok(Some(shard.clone()));
        }
        let Some(bytes) = self.store.map(EntryKind::Features, key)? else { return Ok(None) };
        let (rest, list_start) = bytes.split_last_chunk().context("a shard of patches is empty")?;
        let list = serde_json::from_slice(&rest[u64::from_le_bytes(*list_start) as usize..])?;
        let shard = Arc::new(PatchShard { list, bytes: Box::new(bytes) });
        Ok(Some(self.patches.lock().unwrap().entry(key).or_insert(shard).clone()))
    }
}

/// How a training gets new views of its images.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FreshViews {
    pub input: Input,
    pub augment: Augment,
    /// Those of each part that is trained on, in order.
    pub shards: Vec<Key>,
    /// The steps that write them.
    #[serde(skip)]
    pub nodes: Vec<NodeIndex>,
}

impl FreshViews {
    pub(super) fn key(&self) -> Key {
        Key::of(&(self.augment, &self.shards))
    }

    /// The views of a training with `seed`, as maps of `layer` in `shape`.
    pub(super) fn open<'a>(
        &'a self,
        (layer, shape): (&str, Shape),
        (task, seed): (&'a Task, u64),
        context: &Context,
    ) -> Result<ViewMaker<'a>> {
        let open = |&key| context.patch_shard(key)?.context("patches have gone from the cache\nhint: run again");
        let shards = self.shards.iter().map(open).collect::<Result<Vec<_>>>()?;
        let places =
            (0..).zip(&shards).flat_map(|(shard, own)| (0..own.list.len()).map(move |at| (shard, at))).collect();
        // Repeats and the members of an ensemble each see views of their own.
        let augment = Augment { seed: random::stream(self.augment.seed, &seed.to_string()).random(), ..self.augment };
        Ok(ViewMaker { input: &self.input, augment, layer: PixelLayer::named(layer)?, shape, task, shards, places })
    }
}

pub(super) struct ViewMaker<'a> {
    input: &'a Input,
    augment: Augment,
    layer: PixelLayer,
    shape: Shape,
    task: &'a Task,
    shards: Vec<Arc<PatchShard>>,
    /// The shard of each image, and its place in that shard's list.
    places: Vec<(usize, usize)>,
}

impl ViewMaker<'_> {
    /// The examples are plain crops, one for each image, so that the place of a label is that of its image.
    pub fn make(&self, wanted: &[(Example, u64)]) -> Result<Examples> {
        let mut maps = vec![f16::ZERO; wanted.len() * self.shape.elements()];
        let write = |crop: &mut Vec<f32>, ((example, view), map): (&(Example, u64), &mut [f16])| {
            let (shard, at) = self.places[example.label as usize];
            let (PatchShard { list, bytes }, input) = (&*self.shards[shard], self.input);
            let (sample, patch): &(Sample, StoredPatch) = &list[at];
            let motion = self.augment.views_of_stored(input, sample, (patch, bytes)).write(*view, crop);
            self.layer.write(crop, map);
            self.task.encode(&sample.label.after(motion))
        };
        let views = wanted.par_iter().zip(maps.par_chunks_mut(self.shape.elements()));
        let labels = views.map_init(|| vec![0.0; self.input.values()], write).collect::<Result<Vec<_>>>()?;
        Ok(Examples::labelled(Shard::from_f16(self.shape, maps)?, self.task.clone(), labels.concat()))
    }
}
