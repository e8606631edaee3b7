//! Which examples each step sees.

use std::collections::HashMap;

use rand::RngExt;
use rand::seq::SliceRandom;

use super::Settings;
use super::adam::Update;
use crate::features::{Example, Examples};
use engine_task::random;

pub(super) struct Step {
    pub batch: Vec<Example>,
    pub learning_rate: f64,
    /// The step at that rate, as the tuned back ends take it.
    pub update: Update,
    /// Decides the dropout masks.
    pub seed: u32,
}

/// Shuffles the images for each epoch. Each image takes its views in turn, from a random first one.
pub(super) struct Batches<'a> {
    examples: &'a Examples,
    settings: &'a Settings,
    first_views: Vec<usize>,
    cumulative_weights: Vec<f64>,
}

impl<'a> Batches<'a> {
    pub fn new(examples: &'a Examples, settings: &'a Settings) -> Self {
        let mut rng = random::stream(settings.seed, "views");
        let first_views = (0..examples.images()).map(|_| rng.random_range(0..examples.views)).collect();
        Self { examples, settings, first_views, cumulative_weights: cumulative_weights(examples, settings.rebalance) }
    }

    /// The size of the largest batch.
    pub fn capacity(&self) -> usize {
        self.examples.images().div_ceil(self.steps_per_epoch())
    }

    /// The steps of `epoch`, counted from zero. Their batches differ in size by one at most.
    pub fn epoch(&self, epoch: usize) -> Vec<Step> {
        let Examples { rows, views, .. } = self.examples;
        let mut order = self.images(epoch);
        order.shuffle(&mut random::stream(self.settings.seed, &format!("order {epoch}")));
        let steps = self.steps_per_epoch();
        let mut seeds = random::stream(self.settings.seed, &format!("dropout {epoch}"));
        let step = |index: usize| {
            let images = &order[index * order.len() / steps..(index + 1) * order.len() / steps];
            let batch = images.iter().map(|image| rows[image * views + (self.first_views[*image] + epoch) % views]);
            let number = epoch * steps + index;
            let learning_rate = self.settings.rate(number, steps);
            Step {
                batch: batch.collect(),
                learning_rate,
                update: Update::new(self.settings, number, learning_rate),
                seed: seeds.random(),
            }
        };
        (0..steps).map(step).collect()
    }

    /// As many images as there are, each about as often as its weight says. Equal weights give each once.
    fn images(&self, epoch: usize) -> Vec<usize> {
        let offset: f64 = random::stream(self.settings.seed, &format!("rebalance {epoch}")).random();
        let (count, ends) = (self.examples.images(), &self.cumulative_weights);
        let spacing = ends[count - 1] / count as f64;
        let image_at = |place: f64| ends.partition_point(|&end| end <= place).min(count - 1);
        (0..count).map(|draw| image_at((draw as f64 + offset) * spacing)).collect()
    }

    pub fn steps_per_epoch(&self) -> usize {
        // Batch norm needs two samples, so an odd number of images at a batch size of two makes one batch of three.
        let images = self.examples.images();
        images.div_ceil(self.settings.batch_size).min(images / 2)
    }
}

fn cumulative_weights(examples: &Examples, rebalance: f64) -> Vec<f64> {
    let strata =
        || examples.rows.iter().step_by(examples.views).map(|view| examples.task.stratum(examples.label(view)));
    let mut counts = HashMap::<_, f64>::new();
    strata().for_each(|stratum| *counts.entry(stratum).or_default() += 1.0);
    let add = |total: &mut f64, stratum| {
        *total += counts[&stratum].powf(-rebalance);
        Some(*total)
    };
    strata().scan(0.0, add).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::features::Shard;
    use crate::network::Shape;

    /// Ten frontal images and ninety in profile, in three views each.
    fn maps_seen(rebalance: f64, epoch: usize) -> Vec<u32> {
        let angles: Vec<_> = (0..300).map(|map| [if map < 30 { 5.0 } else { -80.0 }, 0.0, 0.0]).collect();
        let shard = Shard::from_f32(Shape::new(1, 1, 1), &[0.0; 300]).unwrap();
        let examples = Examples { views: 3, ..Examples::from_shard(shard, &angles) };
        let steps = Batches::new(&examples, &Settings { rebalance, ..Settings::default() }).epoch(epoch);
        assert!(steps.iter().all(|step| step.batch.len() == 25));
        steps.iter().flat_map(|step| &step.batch).map(|example| example.map).collect()
    }

    #[test]
    fn as_many_epochs_as_views_show_every_view_once() {
        let mut seen: Vec<_> = (0..3).flat_map(|epoch| maps_seen(0.0, epoch)).collect();
        seen.sort_unstable();
        assert!(seen.into_iter().eq(0..300));
    }

    #[test]
    fn rebalancing_shows_each_range_of_yaw_equally() {
        assert_eq!(maps_seen(1.0, 0).iter().filter(|&&map| map < 30).count(), 50);
    }
}
