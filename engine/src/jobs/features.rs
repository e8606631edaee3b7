//! Running the backbone over images, into shards of 16-bit features.
//!
//! A shard holds the maps of its images' views, in order, and after them each view's yaw, pitch and roll as `f32`.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use engine_faces::{Augment, DatasetSpec, Input, Sample, Source};
use engine_nn::features::{Example, Examples, Shard};
use engine_nn::infer::Runner;
use engine_nn::network::Shape;
use engine_runtime::key::Key;
use engine_runtime::store::Kind;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Activity, Job, Outline, Work, Workshop};
use crate::backbone::{Frozen, ensure_unchanged};
use crate::code;
use crate::data::Part;
use crate::executor::Lane;

/// Enough for reads to be long and files few, and few enough that a small dataset still gives every core a job.
const MAPS_PER_SHARD: usize = 256;
const MAPS_PER_BATCH: usize = 32;
const LABEL_BYTES: usize = size_of::<[f32; 3]>();

/// How images become features, but for the layer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Extraction {
    pub backbone: Frozen,
    pub input: Input,
    /// Without it, each image has one view: its plain crop.
    pub augment: Option<Augment>,
    pub numerics: String,
}

/// The features of a part of a dataset at one layer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FeatureSet {
    pub key: Key,
    pub layer: String,
    pub shape: Shape,
    pub images: usize,
    pub views: usize,
    shards: Shards,
}

/// The keys of a set's shards. There may be thousands, and each trial holds them.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "Vec<Key>", into = "Vec<Key>")]
struct Shards(Arc<[Key]>);

impl From<Vec<Key>> for Shards {
    fn from(keys: Vec<Key>) -> Self {
        Self(keys.into())
    }
}

impl From<Shards> for Vec<Key> {
    fn from(shards: Shards) -> Self {
        shards.0.to_vec()
    }
}

impl Extraction {
    pub fn key(&self) -> Key {
        Key::of(&(code::FEATURES, self.backbone.key(), self.input, self.augment, &self.numerics))
    }

    pub fn views(&self) -> usize {
        self.augment.map_or(1, |augment| augment.views as usize)
    }

    fn images_per_shard(&self) -> usize {
        MAPS_PER_SHARD.div_ceil(self.views())
    }

    /// A shard's key depends on its own images alone, so replacing one image computes one shard again.
    pub fn feature_set(&self, part: &Part, layer: &str, shape: Shape) -> FeatureSet {
        let key = self.key();
        let shards = part.sample_keys.chunks(self.images_per_shard()).map(|samples| Key::of(&(key, layer, samples)));
        let shards: Vec<Key> = shards.collect();
        let (images, views) = (part.indices.len(), self.views());
        FeatureSet { key: Key::of(&shards), layer: layer.to_owned(), shape, images, views, shards: shards.into() }
    }

    /// One job for each shard, which serves all of `sets` in one pass of `flops` for each view.
    pub fn jobs(&self, part: &Part, sets: &[FeatureSet], flops: u64) -> Vec<ShardJob> {
        let data = &part.data;
        let source = Origin { key: data.content, spec: data.file.spec.clone(), root: data.file.root() };
        let job = |(shard, indices): (usize, &[usize])| ShardJob {
            extraction: self.clone(),
            source: source.clone(),
            samples: indices.iter().map(|&index| (data.dataset.samples[index].clone(), data.images[index])).collect(),
            targets: sets
                .iter()
                .map(|set| Target { layer: set.layer.clone(), shape: set.shape, key: set.shards.0[shard] })
                .collect(),
            flops,
        };
        part.indices.chunks(self.images_per_shard()).enumerate().map(job).collect()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Origin {
    key: Key,
    spec: DatasetSpec,
    root: PathBuf,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Target {
    layer: String,
    shape: Shape,
    key: Key,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ShardJob {
    extraction: Extraction,
    source: Origin,
    /// Each with the hash of its image.
    samples: Vec<(Sample, Key)>,
    targets: Vec<Target>,
    flops: u64,
}

impl From<ShardJob> for Job {
    fn from(job: ShardJob) -> Self {
        Self::Shard(job)
    }
}

impl Work for ShardJob {
    type Output = ();

    fn steps(&self) -> (Activity, u64) {
        (Activity::Features, (self.samples.len() * self.extraction.views()) as u64)
    }

    fn cached(&self, workshop: &Workshop) -> Result<Option<()>> {
        Ok(self.missing(workshop)?.is_empty().then_some(()))
    }
}

impl ShardJob {
    pub fn outline(&self) -> Outline {
        let (activity, steps) = self.steps();
        Outline { key: Key::of(&self.targets), activity, steps, cost: steps as f64 * self.flops as f64 }
    }

    /// The bytes that the job will add to the store, as far as can be told without checking what is there.
    pub fn missing_bytes(&self, workshop: &Workshop) -> u64 {
        let missing = self.targets.iter().filter(|target| !workshop.store.contains(Kind::Features, target.key));
        let maps = self.samples.len() * self.extraction.views();
        missing.map(|target| (maps * map_bytes(target.shape)) as u64).sum()
    }

    fn missing(&self, workshop: &Workshop) -> Result<Vec<&Target>> {
        let mut missing = Vec::new();
        for target in &self.targets {
            if workshop.shard(target.key, target.shape)?.is_none() {
                missing.push(target);
            }
        }
        Ok(missing)
    }

    pub(super) fn run(&self, workshop: &Workshop, lane: &Lane, advance: &(dyn Fn(u64) + Sync)) -> Result<()> {
        let Extraction { backbone, input, .. } = &self.extraction;
        let targets = self.missing(workshop)?;
        if targets.is_empty() {
            return Ok(());
        }
        let layers: Vec<String> = targets.iter().map(|target| target.layer.clone()).collect();
        let runner = workshop.runners.get(Key::of(&(backbone.key(), &layers, lane.device_number)), || {
            Ok(Arc::new(Runner::new(&backbone.load(&layers, &workshop.store)?, &lane.device, backbone.precision)?))
        })?;
        let Origin { key, spec, root } = &self.source;
        let source = workshop.sources.get(*key, || Ok(Arc::new(Source::open(spec.clone(), root)?)))?;

        lane.compute(|| {
            let writers = targets.iter().map(|target| workshop.store.create(Kind::Features, target.key));
            let mut writers = writers.collect::<Result<Vec<_>>>()?;
            let views = self.extraction.views();
            let (mut crops, mut labels) = (Vec::new(), Vec::new());
            for batch in self.samples.chunks(MAPS_PER_BATCH.div_ceil(views)) {
                crops.resize(batch.len() * views * input.values(), 0.0);
                let written = batch.par_iter().zip(crops.par_chunks_mut(views * input.values()));
                let written = written.map(|((sample, image), crops)| self.write_views(&source, sample, *image, crops));
                labels.extend(written.collect::<Result<Vec<_>>>()?.into_iter().flatten());
                for (writer, maps) in writers.iter_mut().zip(runner.run_f16(&crops)?) {
                    writer.append(bytemuck::cast_slice(&maps))?;
                }
                advance((batch.len() * views) as u64);
            }
            writers.into_iter().try_for_each(|mut writer| {
                writer.append(bytemuck::cast_slice(&labels))?;
                writer.finish()
            })
        })
    }

    /// Decodes an image once, writes all its views, and returns their labels.
    fn write_views(&self, source: &Source, sample: &Sample, hash: Key, crops: &mut [f32]) -> Result<Vec<[f32; 3]>> {
        let Extraction { input, augment, .. } = &self.extraction;
        let image = source.load(sample)?;
        if let Some(path) = source.image_path(sample) {
            ensure_unchanged(&path, fs::read(&path).is_ok_and(|bytes| Key::from(blake3::hash(&bytes)) == hash))?;
        }
        let Some(augment) = augment else {
            input.crop(&image, &sample.region, crops).with_context(|| format!("cannot crop {}", sample.name))?;
            return Ok(vec![sample.pose.to_array()]);
        };
        let views = augment.views_of(input, &image, sample)?;
        Ok(crops.chunks_mut(input.values()).zip(0..).map(|(crop, view)| views.write(view, crop).to_array()).collect())
    }
}

/// The bytes that a view takes in a shard.
fn map_bytes(shape: Shape) -> usize {
    size_of::<half::f16>() * shape.elements() + LABEL_BYTES
}

struct OpenShard {
    maps: Arc<Shard>,
    labels: Vec<[f32; 3]>,
}

/// Each shard is mapped and checked once, and then stays mapped, so that pruning the cache cannot take it away.
#[derive(Default)]
pub(super) struct OpenShards(Mutex<HashMap<Key, Arc<OpenShard>>>);

impl Workshop {
    fn shard(&self, key: Key, shape: Shape) -> Result<Option<Arc<OpenShard>>> {
        if let Some(shard) = self.shards.0.lock().unwrap().get(&key) {
            return Ok(Some(shard.clone()));
        }
        let Some(mapped) = self.store.map(Kind::Features, key)? else { return Ok(None) };
        let labels_at = mapped.len() - mapped.len() / map_bytes(shape) * LABEL_BYTES;
        let labels = bytemuck::pod_collect_to_vec(&mapped[labels_at..]);
        let shard = OpenShard { maps: Arc::new(Shard::mapped(shape, mapped, labels_at)?), labels };
        Ok(Some(self.shards.0.lock().unwrap().entry(key).or_insert(Arc::new(shard)).clone()))
    }

    /// The cached features of `sets`, one after another. They have one shape and one number of views.
    pub fn examples(&self, sets: &[FeatureSet]) -> Result<Examples> {
        let mut examples =
            Examples { shards: Vec::new(), rows: Vec::new(), views: sets.first().map_or(1, |set| set.views) };
        for (set, &key) in sets.iter().flat_map(|set| set.shards.0.iter().map(move |key| (set, key))) {
            let open = self.shard(key, set.shape)?.context("features have gone from the cache\nhint: run again")?;
            let shard = examples.shards.len() as u32;
            examples.rows.extend((0..).zip(&open.labels).map(|(map, &angles)| Example { shard, map, angles }));
            examples.shards.push(open.maps.clone());
        }
        Ok(examples)
    }
}
