//! The settings that follow from the size of the data, so that a large dataset's features fit on a disk.

use engine_nn::network::Shape;
use engine_nn::projection::can_fold;
use engine_task::TaskKind;

use super::resolved::Spec;
use crate::backbone::BackboneModel;

/// From this many views on, whole features of FaceNet's B layers take 16 GB.
const VIEWS_TO_PROJECT: usize = 140_000;
/// The default of `backbone.projection`, where it is not 0.
const PROJECTED_CHANNELS: usize = 192;
/// The kind of a head's first layer does not depend on its input.
const ANY_MAP: Shape = Shape { height: 8, width: 8, channels: 16 };

impl Spec {
    /// Settles the number of views and the projection, for `images` to train and validate on.
    pub(super) fn scale_to(&mut self, images: usize) {
        // Views come in pairs, of which one is mirrored.
        if let Some(total) = self.total_views.filter(|total| images * self.augment.views as usize > *total) {
            self.augment.views = self.augment.views.min((total / images / 2).max(1) as u32 * 2);
        }
        // Each layer, input size and strength of augmentation that is searched has features of its own.
        let is_large = images * self.augment.views as usize * self.head_inputs().len() >= VIEWS_TO_PROJECT;
        let default = if is_large && self.suits_default_projection() { PROJECTED_CHANNELS } else { 0 };
        self.backbone.projection.get_or_insert(default);
    }

    /// Whether it is like the experiments in which the default was found to keep the error.
    fn suits_default_projection(&self) -> bool {
        let is_measured = |layer: &str| self.backbone.model == BackboneModel::FaceNet && layer.starts_with('B');
        self.task.kind == TaskKind::Pose
            && self.head_inputs().iter().all(|input| is_measured(&input.layer))
            && self.why_not_projected().is_none()
    }

    /// The keys that rule a projection out, and their state.
    pub(super) fn why_not_projected(&self) -> Option<(&'static [&'static str], &'static str)> {
        if self.few_shot.is_some() {
            Some((&["few_shot"], "adapts on whole features"))
        } else if self.starts_from_pixels() {
            Some((&["backbone.model"], "is none, which has no features"))
        } else if self.backbone.tune_from.is_some() {
            Some((&["backbone.tune_from"], "trains layers that need whole features"))
        } else if !self.all_candidates(|genome| can_fold(&genome.network(ANY_MAP, 1))) {
            let causes = &["space.input_prelu", "space.layout", "optimizer.genomes"];
            Some((causes, "gives a head that does not start with a 1 x 1 convolution"))
        } else {
            None
        }
    }
}
