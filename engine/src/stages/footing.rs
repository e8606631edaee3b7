//! What a candidate stands on: its layer of the backbone, and the features that it trains on there.

use engine_nn::head::Genome;
use engine_nn::train;
use engine_runtime::key::Key;

use crate::architecture::Tap;
use crate::jobs::{Design, FeatureSet, TrainingJob, Tuning};

#[derive(Clone)]
pub struct Footing {
    /// The layer that the head is on.
    pub layer: String,
    pub tap: Tap,
    /// With this, the features are those of an earlier layer.
    pub tuning: Option<Tuning>,
    pub training: Vec<FeatureSet>,
    /// Empty for a final training.
    pub validation: Vec<FeatureSet>,
}

/// One for each layer that a run's candidates can be on.
#[derive(Clone)]
pub struct Footings {
    pub all: Vec<Footing>,
    /// The layer of a genome that names none.
    pub usual_layer: String,
}

impl Footings {
    pub fn of(&self, genome: &Genome) -> &Footing {
        let layer = genome.layer.as_deref().unwrap_or(&self.usual_layer);
        self.all.iter().find(|footing| footing.layer == layer).expect("the plan has each candidate's layer")
    }

    /// The training of a candidate, to the end.
    pub fn job(&self, genome: Genome, settings: &train::Settings) -> TrainingJob {
        let Footing { tuning, training, validation, .. } = self.of(&genome).clone();
        let design = tuning.map_or(Design::Genome(genome), |tuning| Design::Tuned(genome, Box::new(tuning)));
        TrainingJob { design, settings: genome.settings(settings), training, validation, cutoffs: Vec::new() }
    }

    pub fn key(&self) -> Key {
        let keys = |sets: &[FeatureSet]| sets.iter().map(|set| set.key).collect::<Vec<_>>();
        let all = self.all.iter().map(|footing| (&footing.layer, keys(&footing.training), keys(&footing.validation)));
        Key::of(&(&self.usual_layer, all.collect::<Vec<_>>()))
    }
}
