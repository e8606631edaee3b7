//! From a genome to its training and its sizes, on whichever layer of the backbone and size of the input it names.

use std::collections::BTreeMap;

use engine_nn::head::Genome;
use engine_nn::train;
use engine_runtime::facts::Facts;
use engine_runtime::graph::NodeIndex;
use engine_runtime::key::Key;
use engine_task::random;
use rand::RngExt;

use super::context::facts;
use super::train::{Design, TrainingJob, TrainingSets};
use crate::architecture::Tap;
use crate::spec::HeadInput;

#[derive(Clone)]
pub struct Trainer {
    /// For each place that a head can be on.
    pub layers: BTreeMap<HeadInput, (Tap, TrainingSets)>,
    /// For a genome that names no layer or no size.
    pub default: HeadInput,
}

impl Trainer {
    fn layer(&self, genome: &Genome) -> &(Tap, TrainingSets) {
        &self.layers[&self.default.with_genes_of(genome)]
    }

    pub(super) fn tap(&self, genome: &Genome) -> Tap {
        self.layer(genome).0
    }

    pub(super) fn job(&self, genome: Genome, settings: train::Settings) -> TrainingJob {
        let (_, sets) = self.layer(&genome);
        TrainingJob::new(Design::Genome(genome), settings, sets.clone())
    }

    pub fn facts(&self) -> Facts {
        let sets = self.layers.iter().map(|(layer, (_, sets))| (layer, sets.key()));
        let facts = facts().with("backbone.layer", &self.default.layer).with("input.size", self.default.size);
        facts.with("features", Key::of(&Vec::from_iter(sets)))
    }

    pub(super) fn nodes(&self) -> Vec<NodeIndex> {
        self.layers.values().flat_map(|(_, sets)| sets.nodes()).collect()
    }
}

/// The same training with another seed. The seed is hashed, because adding one would give that of the next
/// repeat, and two repeats must not share a training.
pub(super) fn reseeded(mut job: TrainingJob, purpose: &str, round: usize) -> TrainingJob {
    job.settings.seed = random::stream(job.settings.seed, &format!("{purpose} {round}")).random::<u32>().into();
    job.earlier = job.earlier.map(|earlier| Box::new(reseeded(*earlier, purpose, round)));
    job
}
