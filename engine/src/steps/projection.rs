//! Fitting the projection that makes cached features narrower.

use std::sync::Arc;

use anyhow::Result;
use engine_faces::Augment;
use engine_model::file::encode_head;
use engine_nn::network::{Network, Shape};
use engine_nn::projection::Moments;
use engine_runtime::job::{Job, Units, Worker};
use engine_runtime::key::Key;
use engine_runtime::store::EntryKind;
use serde::{Deserialize, Serialize};

use super::context::Context;
use super::extraction::Extraction;
use super::images::Images;
use crate::data::{Part, Views};

/// A projection is fitted on enough images for this many positions in each of their views, within the two limits.
const POSITIONS: usize = 16_384;
const FEWEST_IMAGES: usize = 256;
const MOST_IMAGES: usize = 2048;
/// One of them is mirrored.
const VIEWS: u32 = 2;

/// Fits the projection of one layer, and stores it as a model.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProjectionJob {
    key: Key,
    extraction: Extraction,
    layer: String,
    /// Of the whole maps.
    shape: Shape,
    pub(super) width: usize,
    flops: u64,
    images: Vec<Images>,
}

impl ProjectionJob {
    /// Takes images evenly from `training`, which must hold none that a model is judged on. `backbone` ends at `layer`.
    pub fn new(extraction: Extraction, layer: &str, backbone: &Network, width: usize, training: &[Arc<Part>]) -> Self {
        let augment = extraction.augment.map(|augment| Augment { views: augment.views.min(VIEWS), ..augment });
        let (extraction, shape) = (Extraction { augment, ..extraction }, backbone.shape(backbone.outputs[0]));
        let width = width.min(shape.channels);
        let wanted = POSITIONS.div_ceil(shape.positions()).clamp(FEWEST_IMAGES, MOST_IMAGES);
        let step = training.iter().map(|part| part.indices.len()).sum::<usize>().div_ceil(wanted);
        let chosen = |part: &Arc<Part>| Part::new(&part.data, part.indices.iter().copied().step_by(step).collect());
        let parts = Vec::from_iter(training.iter().map(chosen));
        let views = Vec::from_iter(parts.iter().map(|part| Views::new(part, augment).key));
        let key = extraction.facts().with("backbone.layer", layer).with("width", width).with("images", views).key();
        let images = parts.iter().map(|part| Images::new(&part.data, &part.indices)).collect();
        Self { key, extraction, layer: layer.to_owned(), shape, width, flops: backbone.flops(), images }
    }
}

impl Job for ProjectionJob {
    const KIND: &'static str = "projection";
    type Context = Context;
    type Output = ();

    fn key(&self) -> Key {
        self.key
    }

    /// Several steps ask for one projection, so none of them counts it.
    fn units(&self) -> Units {
        Units { title: Extraction::TITLE, count: 0 }
    }

    fn seconds(&self) -> f64 {
        let images: usize = self.images.iter().map(|images| images.samples.len()).sum();
        self.extraction.seconds((images * self.extraction.views()) as u64, self.flops)
    }

    fn cached(&self, context: &Context) -> Result<Option<()>> {
        Ok(context.store.read(EntryKind::Models, self.key).map(drop))
    }

    fn run(&self, context: &Context, worker: &Worker) -> Result<()> {
        let runner = self.extraction.runner(std::slice::from_ref(&self.layer), context, worker)?;
        let mut moments = Moments::new(self.shape, context.device(worker));
        for images in &self.images {
            let source = images.open(context)?;
            let add = |crops: &[f32]| moments.add(&runner.run(crops)?[0]);
            context.compute(|| self.extraction.for_each_batch((images, &source), &runner, add))?;
        }
        let projection = context.compute(|| moments.projection(self.width))?;
        context.store.write(EntryKind::Models, self.key, &encode_head(&projection)?)
    }
}
