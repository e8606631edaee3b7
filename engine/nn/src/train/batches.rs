//! Which examples each step sees.

use rand::RngExt;
use rand::seq::SliceRandom;

use super::Settings;
use super::adam::Update;
use crate::features::{Example, Examples};
use crate::random;

pub(super) struct Step {
    pub batch: Vec<Example>,
    pub update: Update,
    /// Decides the dropout masks.
    pub seed: u32,
}

/// Shuffles the images for each epoch. Each image takes its views in turn, from a random first one.
pub(super) struct Batches<'a> {
    examples: &'a Examples,
    settings: &'a Settings,
    first_views: Vec<usize>,
}

impl<'a> Batches<'a> {
    pub fn new(examples: &'a Examples, settings: &'a Settings) -> Self {
        let mut rng = random::stream(settings.seed, "views");
        let first_views = (0..examples.images()).map(|_| rng.random_range(0..examples.views)).collect();
        Self { examples, settings, first_views }
    }

    /// The size of the largest batch.
    pub fn capacity(&self) -> usize {
        self.examples.images().div_ceil(self.steps_per_epoch())
    }

    /// The steps of `epoch`, counted from zero. Their batches differ in size by one at most.
    pub fn epoch(&self, epoch: usize) -> Vec<Step> {
        let Examples { rows, views, .. } = self.examples;
        let mut order: Vec<_> = (0..self.examples.images()).collect();
        order.shuffle(&mut random::stream(self.settings.seed, &format!("order {epoch}")));
        let steps = self.steps_per_epoch();
        let mut seeds = random::stream(self.settings.seed, &format!("dropout {epoch}"));
        let step = |index: usize| {
            let images = &order[index * order.len() / steps..(index + 1) * order.len() / steps];
            let batch = images.iter().map(|image| rows[image * views + (self.first_views[*image] + epoch) % views]);
            let number = epoch * steps + index;
            Step {
                batch: batch.collect(),
                update: Update::new(self.settings, number, self.settings.rate(number, steps)),
                seed: seeds.random(),
            }
        };
        (0..steps).map(step).collect()
    }

    fn steps_per_epoch(&self) -> usize {
        // Batch norm needs two samples, so an odd number of images at a batch size of two makes one batch of three.
        let images = self.examples.images();
        images.div_ceil(self.settings.batch_size).min(images / 2)
    }
}
