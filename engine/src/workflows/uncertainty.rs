//! The steps that give a final model its uncertainty: a few further views, and the branch that learns from them.

use std::sync::Arc;

use anyhow::Result;
use engine_faces::Augment;
use engine_runtime::collections::group;
use engine_runtime::graph::{Handle, NodeIndex};
use engine_task::{Task, UNCERTAINTY, random};
use rand::RngExt;

use super::builder::Builder;
use crate::data::{Part, Split};
use crate::spec::Spec;
use crate::steps::{TrainedHead, Uncertainty, UncertaintySets};

/// The branch gets one new view for this many that the head trains on, so that they add little to the backbone's work.
const TRAINING_VIEWS_PER_VIEW: usize = 20;
const FEWEST_VIEWS: usize = 256;
const MOST_VIEWS: usize = 4096;
const VIEWS_PER_UNUSABLE: usize = 3;

impl Builder<'_> {
    /// `head` with its uncertainty, if the run has one.
    pub(super) fn uncertainty(
        &mut self,
        (spec, task): (&Spec, &Task),
        subject: &str,
        head: Handle<Option<TrainedHead>>,
        (source, split): &(NodeIndex, Arc<Split>),
    ) -> Result<Handle<Option<TrainedHead>>> {
        if spec.uncertainties(task) == 0 {
            return Ok(head);
        }
        let images: usize = split.parts().map(|part| part.indices.len()).sum();
        let wanted = match spec.starts_from_pixels() {
            true => MOST_VIEWS,
            false => (images * spec.augment.views as usize / TRAINING_VIEWS_PER_VIEW).clamp(FEWEST_VIEWS, MOST_VIEWS),
        };
        let step = images.div_ceil(wanted);
        let varied = if spec.augment.is_random() { sample(split, step) } else { Vec::new() };
        let unusable = sample(split, step * VIEWS_PER_UNUSABLE);
        // The head has learnt the errors of its own views away.
        let augment =
            Augment { views: 1, seed: random::stream(spec.augment.seed, UNCERTAINTY).random(), ..spec.augment };

        let mut layers = Vec::new();
        for input in spec.head_inputs() {
            let (spec, tune_from) = (&*spec.at_size(input.size), spec.final_training.tune_from.as_ref());
            let projection = if tune_from.is_none() { self.projection(spec, &input.layer, split)? } else { None };
            let (layer, projection) = (tune_from.unwrap_or(&input.layer), projection.as_deref());
            let mut sets = |parts: &[Arc<Part>], role, augment| -> Result<Vec<_>> {
                parts
                    .iter()
                    .map(|part| self.labelled((spec, task), layer, (*source, part), role, augment, projection))
                    .collect()
            };
            layers.push(UncertaintySets {
                varied: sets(&varied, "for the uncertainty", Some(augment))?,
                unusable: sets(&unusable, "made unusable", Some(Augment { unusable: true, ..augment }))?,
                validation: sets(&split.validation, "validation", None)?,
            });
        }
        Ok(self.add(subject, Uncertainty { head, task: task.clone(), seed: spec.final_training.train.seed, layers }))
    }
}

/// One in `step` of each dataset's images. Their labels do not count, so that new labels need no new features.
fn sample(split: &Split, step: usize) -> Vec<Arc<Part>> {
    let of_dataset = |(_, parts): (&str, Vec<&Arc<Part>>)| {
        Part::new(&parts[0].data, parts.iter().flat_map(|part| &part.indices).copied().step_by(step).collect())
    };
    group(split.parts(), |&part| part.data.name()).into_iter().map(of_dataset).collect()
}
