//! The views of a part's images, known without the images: what their features depend on, and their labels.

use std::sync::Arc;

use anyhow::Result;
use engine_faces::Augment;
use engine_runtime::key::Key;
use engine_task::{Motion, Task};
use rayon::prelude::*;

use super::Part;

pub struct Views {
    pub part: Arc<Part>,
    /// Without it, each image has one view: its plain crop.
    pub augment: Option<Augment>,
    /// For each image, the hash of all that the pixels of its views depend on.
    pub keys: Vec<Key>,
    /// The hash of those.
    pub key: Key,
    /// Of each view of each image.
    motions: Vec<Vec<Motion>>,
}

impl Views {
    pub fn new(part: &Arc<Part>, augment: Option<Augment>) -> Self {
        let of_image = |(&index, sample_key): (&usize, &Key)| {
            let sample = &part.data.dataset.samples[index];
            let motions = augment.map_or(vec![Motion::default()], |augment| augment.motions(sample));
            // A label affects the pixels only through these, so correcting one seldom changes them.
            let is_unusable = augment.is_some_and(|augment| augment.unusable);
            let shows_pose = is_unusable || motions.iter().any(|motion| motion.tilt.is_some());
            let head = shows_pose.then(|| (sample.pose(), sample.head));
            (Key::of(&(sample_key, &motions, head)), motions)
        };
        let (keys, motions): (Vec<_>, _) = part.indices.par_iter().zip(&part.sample_keys).map(of_image).unzip();
        Self { part: part.clone(), augment, key: Key::of(&keys), keys, motions }
    }

    pub fn per_image(&self) -> usize {
        self.augment.map_or(1, |augment| augment.views as usize)
    }

    /// The label of each view, back to back.
    pub fn encoded_labels(&self, task: &Task) -> Result<Vec<f32>> {
        let views = self.part.samples().zip(&self.motions);
        let labels = views.flat_map(|(sample, motions)| motions.iter().map(|&motion| sample.label.after(motion)));
        Ok(labels.map(|label| task.encode(&label)).collect::<Result<Vec<_>>>()?.concat())
    }
}
