//! Running a backbone over images, into shards of features.
//!
//! A shard holds the maps of its images' views, in order.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use engine_model::file::Outputs;
use engine_nn::features::{Encoding, Shard};
use engine_nn::infer::{Precision, Runner};
use engine_nn::network::{Network, Shape};
use engine_nn::{Device, projection};
use engine_runtime::collections::distinct;
use engine_runtime::facts::Facts;
use engine_runtime::graph::{NodeIndex, Status, Step, Workload};
use engine_runtime::job::{Job, Span, Units, Worker};
use engine_runtime::key::Key;
use engine_runtime::store::EntryKind;
use engine_runtime::units::count;
use half::slice::HalfFloatSliceExt;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::context::{Context, Scope};
use super::extraction::{Extraction, MAPS_PER_BATCH};
use super::images::Images;
use super::projection::ProjectionJob;
use crate::backbone;
use crate::data::Views;
use crate::results::{Tables, TimingRow};

/// Enough for reads to be long and files few, and few enough that a small dataset still gives every core a job.
const MAPS_PER_SHARD: usize = 256;

/// A layer's own channels differ too much in size to be rounded to bytes.
fn encoding(projection: Option<Key>) -> Encoding {
    if projection.is_some() { Encoding::Bytes } else { Encoding::Halves }
}

/// The features of a part of a dataset at one layer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FeatureSet {
    pub key: Key,
    pub layer: String,
    /// The side of the backbone's input.
    pub size: u32,
    /// Of the maps as they are stored.
    pub shape: Shape,
    /// The key of the projection that they have gone through.
    pub projection: Option<Key>,
    pub views: usize,
    /// There may be thousands, and each trial holds them.
    #[serde(serialize_with = "serialize_shards", deserialize_with = "deserialize_shards")]
    shards: Arc<[Key]>,
    /// The step that computes them.
    #[serde(skip)]
    pub node: NodeIndex,
}

impl FeatureSet {
    /// Whether they are those of `layer`, for an input of `size`.
    pub(super) fn is_at(&self, layer: &str, size: u32) -> bool {
        self.layer == layer && self.size == size
    }

    fn target(&self, shard: usize) -> Target {
        Target { layer: self.layer.clone(), shape: self.shape, projection: self.projection, key: self.shards[shard] }
    }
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
    projections: Vec<ProjectionJob>,
    /// Of one view, up to the last of the layers.
    flops: u64,
}

impl Features {
    pub fn new(source: NodeIndex, views: &Arc<Views>, extraction: Extraction, layer: &str) -> Self {
        let only_layer = (extraction.backbone.model == backbone::BackboneModel::Onnx).then(|| layer.to_owned());
        Self {
            source,
            views: views.clone(),
            extraction,
            only_layer,
            sets: Vec::new(),
            projections: Vec::new(),
            flops: 0,
        }
    }

    /// Has the pass give the features at `layer` too, where `backbone` ends. `node` is this step's own.
    pub fn tap(
        &mut self,
        layer: &str,
        backbone: &Network,
        fitted: Option<&ProjectionJob>,
        node: NodeIndex,
    ) -> FeatureSet {
        let projection = fitted.map(Job::key);
        if let Some(set) = self.sets.iter().find(|set| set.layer == layer && set.projection == projection) {
            return set.clone();
        }
        // A shard's key depends on no other shard's images, so replacing one image computes one shard again.
        let key = self.extraction.facts().with("backbone.layer", layer).with("projection", projection).key();
        let shards = self.views.keys.chunks(self.images_per_shard()).map(|samples| Key::of(&(key, samples)));
        let (shards, whole) = (Arc::<[Key]>::from_iter(shards), backbone.shape(backbone.outputs[0]));
        let shape = Shape { channels: fitted.map_or(whole.channels, |fitted| fitted.width), ..whole };
        self.projections.extend(fitted.cloned());
        let set = FeatureSet {
            key: Key::of(&&*shards),
            layer: layer.to_owned(),
            size: self.extraction.input.size,
            shape,
            projection,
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
        ShardJob {
            extraction: self.extraction.clone(),
            images: Images::new(&self.views.part.data, indices),
            targets: self.sets.iter().map(|set| set.target(shard)).collect(),
            flops: self.flops,
        }
    }

    fn shards(&self) -> impl Iterator<Item = (usize, &[usize])> {
        self.views.part.indices.chunks(self.images_per_shard()).enumerate()
    }
}

impl Step<Context> for Features {
    const KIND: &'static str = Extraction::TITLE;
    const IS_URGENT: bool = true;
    type Output = ();

    fn inputs(&self) -> Vec<NodeIndex> {
        vec![self.source]
    }

    fn facts(&self) -> Facts {
        let layers =
            self.sets.iter().map(|set| &set.layer).chain(self.only_layer.iter().filter(|_| self.sets.is_empty()));
        let projections = Vec::from_iter(self.projections.iter().map(Job::key));
        (self.extraction.facts().with("images", self.views.part.key))
            .with("backbone.layer", distinct(layers))
            .with("backbone.projection", (!projections.is_empty()).then(|| Key::of(&projections)))
    }

    /// Shards are only looked for, since checking them means reading them all.
    fn estimate(&self, context: &Context) -> Workload {
        let (views, mut bytes, mut passes) = (self.extraction.views(), 0, 0);
        for (shard, indices) in self.shards() {
            let missing =
                self.sets.iter().filter(|set| !context.store.contains(EntryKind::Features, set.shards[shard]));
            let own: usize = missing.map(|set| indices.len() * views * encoding(set.projection).bytes(set.shape)).sum();
            bytes += own as u64;
            passes += if own > 0 { (indices.len() * views) as u64 } else { 0 };
        }
        let layer = |set: &FeatureSet| match set.projection {
            Some(_) => format!("{} in {}", set.layer, count(set.shape.channels, "channel")),
            None => set.layer.clone(),
        };
        let layers = distinct(self.sets.iter().map(layer));
        Workload {
            detail: format!(
                "{} x {}, {}",
                count(self.views.part.indices.len(), "image"),
                count(views, "view"),
                layers.join(" ")
            ),
            units: Units { title: Self::KIND, count: self.passes() },
            jobs: self.shards().count(),
            seconds: self.extraction.seconds(passes, self.flops),
            bytes,
            status: Some(Status::of(passes, self.passes())),
        }
    }

    fn run(&self, scope: &Scope, tables: &mut Tables) -> Result<()> {
        scope.run(&self.projections)?;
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

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Target {
    layer: String,
    shape: Shape,
    projection: Option<Key>,
    key: Key,
}

/// One shard of each layer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct ShardJob {
    extraction: Extraction,
    images: Images,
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
        Units { title: Features::KIND, count: (self.images.samples.len() * self.extraction.views()) as u64 }
    }

    fn seconds(&self) -> f64 {
        self.extraction.seconds(self.units().count, self.flops)
    }

    fn cached(&self, context: &Context) -> Result<Option<()>> {
        Ok(self.missing(context)?.is_empty().then_some(()))
    }

    fn run(&self, context: &Context, worker: &Worker) -> Result<()> {
        let targets = self.missing(context)?;
        if targets.is_empty() {
            return Ok(());
        }
        let layers = distinct(targets.iter().map(|target| target.layer.clone()));
        let (runner, source) = (self.extraction.runner(&layers, context, worker)?, self.images.open(context)?);
        let projector = |key: Key| {
            let compile = || Ok(Arc::new(Runner::new(&context.head(key)?, context.device(worker), Precision::F32)?));
            context.runners.get(Key::of(&(key, context.device_number(worker))), compile)
        };
        let projectors = targets.iter().map(|target| target.projection.map(projector).transpose());
        let projectors = projectors.collect::<Result<Vec<_>>>()?;

        context.compute(|| {
            let writers = targets.iter().map(|target| context.store.create(EntryKind::Features, target.key));
            let mut writers = writers.collect::<Result<Vec<_>>>()?;
            self.extraction.for_each_batch((&self.images, &source), &runner, |crops| {
                let outputs = HashMap::<_, _>::from_iter(layers.iter().zip(runner.run(crops)?));
                for ((target, projector), writer) in targets.iter().zip(&projectors).zip(&mut writers) {
                    let whole = &outputs[&target.layer];
                    let projected = projector.as_ref().map(|projector| projector.run(whole)).transpose()?;
                    let maps = projected.as_ref().map_or(whole, |projected| &projected[0]);
                    writer.append(&encoding(target.projection).encode(target.shape, maps))?;
                }
                (worker.advance)((crops.len() / self.extraction.input.values()) as u64);
                Ok(())
            })?;
            writers.into_iter().try_for_each(|writer| writer.finish())
        })
    }
}

impl ShardJob {
    fn missing(&self, context: &Context) -> Result<Vec<&Target>> {
        let mut missing = Vec::new();
        for target in &self.targets {
            if context.shard(target)?.is_none() {
                missing.push(target);
            }
        }
        Ok(missing)
    }
}

impl Context {
    fn shard(&self, &Target { key, shape, projection, .. }: &Target) -> Result<Option<Arc<Shard>>> {
        if let Some(shard) = self.shards.lock().unwrap().get(&key) {
            return Ok(Some(shard.clone()));
        }
        let Some(mapped) = self.store.map(EntryKind::Features, key)? else { return Ok(None) };
        let shard = Shard::mapped(shape, encoding(projection), mapped)?;
        Ok(Some(self.shards.lock().unwrap().entry(key).or_insert(Arc::new(shard)).clone()))
    }

    pub(super) fn shards(&self, set: &FeatureSet) -> Result<Vec<Arc<Shard>>> {
        let open =
            |shard| self.shard(&set.target(shard))?.context("features have gone from the cache\nhint: run again");
        (0..set.shards.len()).map(open).collect()
    }

    /// The first view of each image through a head on whole maps, back to back.
    pub(super) fn run_head(&self, head: &Runner, set: &FeatureSet) -> Result<Outputs> {
        let (shards, restorer) = (self.shards(set)?, self.restorer(set, &self.devices[0])?);
        let first_views = Vec::from_iter(places(&shards).step_by(set.views));
        let outputs = |batch| Outputs::of_head(head, &whole_maps(batch, restorer.as_ref())?);
        first_views.chunks(2 * MAPS_PER_BATCH).map(outputs).collect()
    }

    /// One map with all its layer's channels.
    pub(super) fn whole_map(&self, set: &FeatureSet, index: usize) -> Result<(Shape, Vec<f32>)> {
        let shards = self.shards(set)?;
        let place = places(&shards).nth(index).context("the features lack a map")?;
        let values = whole_maps(&[place], self.restorer(set, &Device::Candle)?.as_ref())?;
        Ok((Shape { channels: values.len() / set.shape.positions(), ..set.shape }, values))
    }

    /// What makes the set's maps whole again, if they are projected.
    fn restorer(&self, set: &FeatureSet, device: &Device) -> Result<Option<Runner>> {
        let inverse = |key| Runner::new(&projection::inverse(&self.head(key)?)?, device, Precision::F32);
        set.projection.map(inverse).transpose()
    }
}

fn whole_maps(places: &[(&Shard, usize)], restorer: Option<&Runner>) -> Result<Vec<f32>> {
    let stored = Vec::from_iter(places.iter().map(|(shard, map)| shard.map(*map))).concat().to_f32_vec();
    match restorer {
        Some(restorer) => Ok(restorer.run(&stored)?.remove(0)),
        None => Ok(stored),
    }
}

/// Each map's shard and its index there.
fn places(shards: &[Arc<Shard>]) -> impl Iterator<Item = (&Shard, usize)> {
    shards.iter().flat_map(|shard| (0..shard.maps()).map(move |map| (&**shard, map)))
}
