//! How images become features: their views, in batches, and the backbone that takes them.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use engine_faces::{Augment, Input, Sample, Source};
use engine_nn::infer::{Precision, Runner};
use engine_runtime::facts::Facts;
use engine_runtime::job::Worker;
use engine_runtime::key::Key;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::context::{Context, facts};
use super::images::Images;
use crate::backbone::Frozen;

/// The fewest that go to the backbone at once. A GPU asks for more.
pub(super) const MAPS_PER_BATCH: usize = 32;
/// Reading an image and warping a view of it take about as long as this many operations of a backbone.
const FLOPS_OF_A_VIEW: u64 = 50_000_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Extraction {
    pub backbone: Frozen,
    pub input: Input,
    /// Without it, each image has one view: its plain crop.
    pub augment: Option<Augment>,
    pub numerics: String,
}

impl Extraction {
    /// Of the work's progress bar.
    pub(super) const TITLE: &str = "features";

    pub(super) fn facts(&self) -> Facts {
        let Self { backbone, input, augment, numerics } = self;
        let facts = facts().with("backbone.model", backbone.model).with("backbone.weights", backbone.weights);
        facts
            .with("backbone.channels", backbone.channels)
            .with("precision", backbone.precision)
            .with("input", input)
            .with("augment", augment)
            .with("numerics", numerics)
    }

    pub(super) fn views(&self) -> usize {
        self.augment.map_or(1, |augment| augment.views as usize)
    }

    /// A guess of the time that one core takes for `passes` views through a backbone of `flops`.
    pub(super) fn seconds(&self, passes: u64, flops: u64) -> f64 {
        let flops_per_second = match self.backbone.precision {
            Precision::F32 => 2e11,
            Precision::Bf16 | Precision::Int8 => 5e11,
        };
        passes as f64 * (flops + FLOPS_OF_A_VIEW) as f64 / flops_per_second
    }

    /// The backbone on the worker's device, with an output for each of `layers`.
    pub(super) fn runner(&self, layers: &[String], context: &Context, worker: &Worker) -> Result<Arc<Runner>> {
        let backbone = &self.backbone;
        context.runners.get(Key::of(&(backbone.key(), layers, context.device_number(worker))), || {
            let model = backbone.load(layers, &context.store)?;
            Ok(Arc::new(Runner::new(&model, context.device(worker), backbone.precision)?))
        })
    }

    /// Gives `take` all views of `images` in order, back to back, in batches that suit `runner`.
    pub(super) fn for_each_batch(
        &self,
        (images, source): (&Images, &Source),
        runner: &Runner,
        mut take: impl FnMut(&[f32]) -> Result<()>,
    ) -> Result<()> {
        let (views, values, mut crops) = (self.views(), self.views() * self.input.values(), Vec::new());
        for batch in images.samples.chunks(MAPS_PER_BATCH.div_ceil(views).max(runner.batch_size() / views)) {
            crops.resize(batch.len() * values, 0.0);
            let images = batch.par_iter().zip(crops.par_chunks_mut(values));
            images.try_for_each(|(image, crops)| self.write_views(source, image, crops))?;
            take(&crops)?;
        }
        Ok(())
    }

    /// Decodes an image once, and writes all its views.
    fn write_views(&self, source: &Source, image: &(Sample, Key), crops: &mut [f32]) -> Result<()> {
        let (Self { input, augment, .. }, sample, image) = (self, &image.0, Images::load(source, image)?);
        let Some(augment) = augment else {
            return input.crop(&image, &sample.region, crops).with_context(|| format!("cannot crop {}", sample.name));
        };
        let views = augment.views_of(input, &image, sample)?;
        crops.chunks_mut(input.values()).zip(0..).for_each(|(crop, view)| _ = views.write(view, crop));
        Ok(())
    }
}
