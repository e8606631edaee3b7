//! Running a backbone over images, into shards of 16-bit features.
//!
//! A shard holds the maps of its images' views, in order.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use engine_faces::{Augment, DatasetSpec, Input, Sample, Source};
use engine_model::file::Outputs;
use engine_nn::features::Shard;
use engine_nn::infer::Runner;
use engine_nn::network::{Network, Shape};
use engine_runtime::facts::Facts;
use engine_runtime::graph::{NodeIndex, Status, Step, Workload};
use engine_runtime::job::{Job, Span, Units, Worker};
use engine_runtime::key::Key;
use engine_runtime::store::EntryKind;
use engine_runtime::units::count;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::context::{Context, Scope, facts};
use crate::backbone::{self, Frozen, ensure_unchanged};
use crate::data::Views;
use crate::results::{Tables, TimingRow};

/// Enough for reads to be long and files few, and few enough that a small dataset still gives every core a job.
const MAPS_PER_SHARD: usize = 256;
/// The fewest that go to the backbone at once. A GPU asks for more.
const MAPS_PER_BATCH: usize = 32;
const GUESSED_FLOPS_PER_SECOND: f64 = 2e11;

/// How images become features.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Extraction {
    pub backbone: Frozen,
    pub input: Input,
    /// Without it, each image has one view: its plain crop.
    pub augment: Option<Augment>,
    pub numerics: String,
}

impl Extraction {
    fn facts(&self) -> Facts {
        let Self { backbone, input, augment, numerics } = self;
        let facts = facts().with("backbone.model", backbone.model).with("backbone.weights", backbone.weights);
        facts
            .with("backbone.channels", backbone.channels)
            .with("precision", backbone.precision)
            .with("input", input)
            .with("augment", augment)
            .with("numerics", numerics)
    }

    fn views(&self) -> usize {
        self.augment.map_or(1, |augment| augment.views as usize)
    }
}

/// The features of a part of a dataset at one layer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FeatureSet {
    pub key: Key,
    pub layer: String,
    /// The side of the backbone's input.
    pub size: u32,
    pub shape: Shape,
    pub views: usize,
    /// There may be thousands, and each trial holds them.
    #[serde(serialize_with = "serialize_shards", deserialize_with = "deserialize_shards")]
    shards: Arc<[Key]>,
    /// The step that computes them.
    #[serde(skip)]
    pub node: NodeIndex,
}

fn serialize_shards<S: Serializer>(shards: &[Key], serializer: S) -> Result<S::Ok, S::Error> {
    shards.serialize(serializer)
}

fn deserialize_shards<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<[Key]>, D::Error> {
    Vec::deserialize(deserializer).map(Arc::from)
}

/// One pass of a backbone over a part of a dataset, for all the layers that any run asks for.
pub struct Features {
    /// The step that gives the images.
    source: NodeIndex,
    views: Arc<Views>,
    extraction: Extraction,
    /// Tapping a tensor of an ONNX model can keep two operators from being fused, which changes the rounding of later
    /// ones. So each of its layers has its own pass.
    only_layer: Option<String>,
    sets: Vec<FeatureSet>,
    /// Of one view, up to the last of the layers.
    flops: u64,
}

impl Features {
    pub fn new(source: NodeIndex, views: &Arc<Views>, extraction: Extraction, layer: &str) -> Self {
        let only_layer = (extraction.backbone.model == backbone::BackboneModel::Onnx).then(|| layer.to_owned());
        Self { source, views: views.clone(), extraction, only_layer, sets: Vec::new(), flops: 0 }
    }

    /// Has the pass give the features at `layer` too, where `backbone` ends. `node` is this step's own.
    pub fn tap(&mut self, layer: &str, backbone: &Network, node: NodeIndex) -> FeatureSet {
        if let Some(set) = self.sets.iter().find(|set| set.layer == layer) {
            return set.clone();
        }
        // A shard's key depends on its own images alone, so replacing one image computes one shard again.
        let key = self.extraction.facts().with("backbone.layer", layer).key();
        let shards = self.views.keys.chunks(self.images_per_shard()).map(|samples| Key::of(&(key, samples)));
        let (shards, shape) = (Arc::<[Key]>::from_iter(shards), backbone.shape(backbone.outputs[0]));
        let set = FeatureSet {
            key: Key::of(&&*shards),
            layer: layer.to_owned(),
            size: self.extraction.input.size,
            shape,
            views: self.views.per_image(),
            shards,
            node,
        };
        self.flops = self.flops.max(backbone.flops());
        self.sets.push(set.clone());
        set
    }

    fn images_per_shard(&self) -> usize {
        MAPS_PER_SHARD.div_ceil(self.extraction.views())
    }

    /// Images times views.
    fn passes(&self) -> u64 {
        (self.views.part.indices.len() * self.extraction.views()) as u64
    }

    fn job(&self, shard: usize, indices: &[usize]) -> ShardJob {
        let data = &self.views.part.data;
        let target = |set: &FeatureSet| Target { layer: set.layer.clone(), shape: set.shape, key: set.shards[shard] };
        ShardJob {
            extraction: self.extraction.clone(),
            source: (data.content, data.file.spec.clone(), data.file.root(), data.file.task.clone()),
            samples: indices.iter().map(|&index| (data.dataset.samples[index].clone(), data.images[index])).collect(),
            targets: self.sets.iter().map(target).collect(),
            flops: self.flops,
        }
    }

    fn shards(&self) -> impl Iterator<Item = (usize, &[usize])> {
        self.views.part.indices.chunks(self.images_per_shard()).enumerate()
    }
}

impl Step<Context> for Features {
    const KIND: &'static str = "features";
    const IS_URGENT: bool = true;
    type Output = ();

    fn inputs(&self) -> Vec<NodeIndex> {
        vec![self.source]
    }

    fn facts(&self) -> Facts {
        let layers =
            self.sets.iter().map(|set| &set.layer).chain(self.only_layer.iter().filter(|_| self.sets.is_empty()));
        self.extraction.facts().with("images", self.views.part.key).with("backbone.layer", Vec::from_iter(layers))
    }

    /// Shards are only looked for, since checking them means reading them all.
    fn estimate(&self, context: &Context) -> Workload {
        let (views, mut bytes, mut passes) = (self.extraction.views(), 0, 0);
        for (shard, indices) in self.shards() {
            let missing =
                self.sets.iter().filter(|set| !context.store.contains(EntryKind::Features, set.shards[shard]));
            let own: usize = missing.map(|set| indices.len() * views * map_bytes(set.shape)).sum();
            bytes += own as u64;
            passes += if own > 0 { (indices.len() * views) as u64 } else { 0 };
        }
        let status = match passes {
            0 => Status::Cached,
            passes if passes < self.passes() => Status::Partial,
            _ => Status::Pending,
        };
        let layers: Vec<_> = self.sets.iter().map(|set| set.layer.as_str()).collect();
        Workload {
            detail: format!(
                "{} x {}, {}",
                count(self.views.part.indices.len(), "image"),
                count(views, "view"),
                layers.join(" ")
            ),
            units: Units { title: Self::KIND, count: self.passes() },
            jobs: self.shards().count(),
            seconds: seconds(passes, self.flops),
            bytes,
            status: Some(status),
        }
    }

    fn run(&self, scope: &Scope, tables: &mut Tables) -> Result<()> {
        let jobs: Vec<_> = self.shards().map(|(shard, indices)| self.job(shard, indices)).collect();
        let spans: Vec<_> = scope.run(&jobs)?.into_iter().map(|done| done.computed).collect();
        let computed: u64 =
            jobs.iter().zip(&spans).filter(|(_, span)| span.is_some()).map(|(job, _)| job.units().count).sum();
        let span = Span::without_gaps(spans.into_iter().flatten());
        if let Some(seconds) = span.map(|span| span.seconds()) {
            tracing::info!("{}: {computed} views, {:.0} a second", scope.name, computed as f64 / seconds);
        }
        let shares = [(span, computed), (None, self.passes() - computed)].into_iter().filter(|(_, passes)| *passes > 0);
        tables
            .timings
            .extend(shares.map(|(span, passes)| TimingRow::new(Self::KIND, self.views.part.data.name(), span, passes)));
        Ok(())
    }
}

fn seconds(passes: u64, flops: u64) -> f64 {
    passes as f64 * flops as f64 / GUESSED_FLOPS_PER_SECOND
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Target {
    layer: String,
    shape: Shape,
    key: Key,
}

/// One shard of each layer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct ShardJob {
    extraction: Extraction,
    /// The dataset's hash, settings, root and labels.
    source: (Key, DatasetSpec, PathBuf, engine_task::Settings),
    /// Each with the hash of its image.
    samples: Vec<(Sample, Key)>,
    targets: Vec<Target>,
    flops: u64,
}

impl Job for ShardJob {
    const KIND: &'static str = "shard";
    type Context = Context;
    type Output = ();

    fn key(&self) -> Key {
        Key::of(&self.targets)
    }

    fn units(&self) -> Units {
        Units { title: Features::KIND, count: (self.samples.len() * self.extraction.views()) as u64 }
    }

    fn seconds(&self) -> f64 {
        seconds(self.units().count, self.flops)
    }

    fn cached(&self, context: &Context) -> Result<Option<()>> {
        Ok(self.missing(context)?.is_empty().then_some(()))
    }

    fn run(&self, context: &Context, worker: &Worker) -> Result<()> {
        let Extraction { backbone, input, .. } = &self.extraction;
        let targets = self.missing(context)?;
        if targets.is_empty() {
            return Ok(());
        }
        let layers: Vec<String> = targets.iter().map(|target| target.layer.clone()).collect();
        let runner = context.runners.get(Key::of(&(backbone.key(), &layers, context.device_number(worker))), || {
            let model = backbone.load(&layers, &context.store)?;
            Ok(Arc::new(Runner::new(&model, context.device(worker), backbone.precision)?))
        })?;
        let (key, spec, root, task) = &self.source;
        let source = context.sources.get(*key, || Ok(Arc::new(Source::open(spec.clone(), root, task.clone())?)))?;

        context.compute(|| {
            let writers = targets.iter().map(|target| context.store.create(EntryKind::Features, target.key));
            let mut writers = writers.collect::<Result<Vec<_>>>()?;
            let views = self.extraction.views();
            let mut crops = Vec::new();
            for batch in self.samples.chunks(MAPS_PER_BATCH.div_ceil(views).max(runner.batch_size() / views)) {
                crops.resize(batch.len() * views * input.values(), 0.0);
                let images = batch.par_iter().zip(crops.par_chunks_mut(views * input.values()));
                images.try_for_each(|((sample, image), crops)| self.write_views(&source, sample, *image, crops))?;
                for (writer, maps) in writers.iter_mut().zip(runner.run_f16(&crops)?) {
                    writer.append(bytemuck::cast_slice(&maps))?;
                }
                (worker.advance)((batch.len() * views) as u64);
            }
            writers.into_iter().try_for_each(|writer| writer.finish())
        })
    }
}

impl ShardJob {
    fn missing(&self, context: &Context) -> Result<Vec<&Target>> {
        let mut missing = Vec::new();
        for target in &self.targets {
            if context.shard(target.key, target.shape)?.is_none() {
                missing.push(target);
            }
        }
        Ok(missing)
    }

    /// Decodes an image once, and writes all its views.
    fn write_views(&self, source: &Source, sample: &Sample, hash: Key, crops: &mut [f32]) -> Result<()> {
        let Extraction { input, augment, .. } = &self.extraction;
        let image = source.load(sample)?;
        if let Some(path) = source.image_path(sample) {
            ensure_unchanged(&path, fs::read(&path).is_ok_and(|bytes| Key::from(blake3::hash(&bytes)) == hash))?;
        }
        let Some(augment) = augment else {
            return input.crop(&image, &sample.region, crops).with_context(|| format!("cannot crop {}", sample.name));
        };
        let views = augment.views_of(input, &image, sample)?;
        crops.chunks_mut(input.values()).zip(0..).for_each(|(crop, view)| _ = views.write(view, crop));
        Ok(())
    }
}

/// The bytes that a view takes in a shard.
fn map_bytes(shape: Shape) -> usize {
    size_of::<half::f16>() * shape.elements()
}

impl Context {
    fn shard(&self, key: Key, shape: Shape) -> Result<Option<Arc<Shard>>> {
        if let Some(shard) = self.shards.lock().unwrap().get(&key) {
            return Ok(Some(shard.clone()));
        }
        let Some(mapped) = self.store.map(EntryKind::Features, key)? else { return Ok(None) };
        let shard = Shard::mapped(shape, mapped)?;
        Ok(Some(self.shards.lock().unwrap().entry(key).or_insert(Arc::new(shard)).clone()))
    }

    pub(super) fn shards(&self, set: &FeatureSet) -> Result<Vec<Arc<Shard>>> {
        let open =
            |&key: &Key| self.shard(key, set.shape)?.context("features have gone from the cache\nhint: run again");
        set.shards.iter().map(open).collect()
    }

    /// The first view of each image through a head, back to back.
    pub(super) fn run_head(&self, head: &Runner, set: &FeatureSet) -> Result<Outputs> {
        let shards = self.shards(set)?;
        let maps = shards.iter().flat_map(|shard| shard.values().chunks(set.shape.elements())).step_by(set.views);
        let outputs = |batch: &[&[half::f16]]| Outputs::of_head(head, &batch.concat().to_f32_vec());
        Vec::from_iter(maps).chunks(2 * MAPS_PER_BATCH).map(outputs).collect()
    }
}
