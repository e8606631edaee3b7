//! The settings of one run, as the steps read them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::slice;

use engine_faces::{Augment, Input};
use engine_nn::head::{Genome, Real};
use engine_nn::infer::Precision;
use engine_nn::{head, train};
use engine_runtime::collections::distinct;
use engine_runtime::executor::slurm;
use engine_runtime::facts::json_of;
use engine_runtime::key::Key;
use serde::Serialize;
use serde_json::{Value, json};

use super::auto::{self, Time};
use super::settings::{Rerank, Teacher, Validation};
use super::{few_shot, report};
use crate::{backbone, fitness};

/// The settings of one run, with no default left open and each path leading from the current folder.
#[derive(Debug, Clone, Serialize)]
pub struct Spec {
    pub seed: u64,
    pub precision: Precision,
    pub task: engine_task::Settings,
    pub data: DataSpec,
    pub teacher: Teacher,
    pub input: Input,
    pub augment: Augment,
    /// Of `[augment]`. It acts only by lowering the views, so it is no fact of the features.
    pub(super) total_views: Option<usize>,
    pub backbone: backbone::BackboneSpec,
    pub space: head::Space,
    pub train: train::Settings,
    pub optimizer: engine_search::Settings,
    /// The distinct genomes of a `list` optimiser, in its order. Empty for any other kind.
    #[serde(skip)]
    pub genomes: Vec<Genome>,
    /// The distinct genomes that any other kind tries first.
    #[serde(skip)]
    pub starts: Vec<Genome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    pub constraints: fitness::Constraints,
    pub fitness: fitness::Settings,
    pub rerank: Rerank,
    #[serde(rename = "final")]
    pub final_training: FinalSpec,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub few_shot: Option<few_shot::Settings>,
    pub slurm: slurm::Settings,
    /// The same for all runs, and no part of their results.
    #[serde(skip)]
    pub(super) report: report::Settings,
}

#[derive(Debug, Clone, Serialize)]
pub struct DataSpec {
    pub train: Vec<PathBuf>,
    pub unlabelled: Vec<PathBuf>,
    pub validation: Validation,
    pub test: Vec<PathBuf>,
    pub limit: Option<usize>,
    pub seed: u64,
    pub overlap: engine_faces::Overlap,
}

#[derive(Debug, Clone, Serialize)]
pub struct FinalSpec {
    pub top: usize,
    pub trials: Vec<usize>,
    pub tune_from: Option<String>,
    pub ensemble: usize,
    pub uncertainty: bool,
    #[serde(flatten)]
    pub train: train::Settings,
    /// The values that `[final]` gives in place of a candidate's genes.
    #[serde(skip_serializing_if = "Overrides::is_empty")]
    pub over_genes: Overrides,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Overrides {
    pub(super) dropout: Option<f64>,
    pub(super) learning_rate: Option<f64>,
    pub(super) batch_size: Option<usize>,
    pub(super) weight_decay: Option<f64>,
}

impl Overrides {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

type HasGene = fn(&Genome) -> bool;

/// The keys of `[train]` that a gene can replace, each with its key in `[space]`.
pub(super) const TRAINING_GENES: [(&str, &str, HasGene); 4] = [
    ("dropout", "space.dropout", |genome| genome.dropout.is_some()),
    ("learning_rate", "space.learning_rates", |genome| genome.learning_rate.is_some()),
    ("batch_size", "space.batch_sizes", |genome| genome.batch_size.is_some()),
    ("weight_decay", "space.weight_decays", |genome| genome.weight_decay.is_some()),
];

impl FinalSpec {
    /// How a candidate trains. `[final]` wins over its genes, and they win over `[train]`.
    pub fn settings(&self, genome: &Genome) -> train::Settings {
        let Overrides { dropout, learning_rate, batch_size, weight_decay } = self.over_genes;
        let genes = Genome {
            dropout: dropout.map(Real).or(genome.dropout),
            learning_rate: learning_rate.map(Real).or(genome.learning_rate),
            batch_size: batch_size.or(genome.batch_size),
            weight_decay: weight_decay.map(Real).or(genome.weight_decay),
            ..*genome
        };
        genes.settings(&self.train)
    }
}

/// The layer that a head is on, the side of the backbone's input, and how strongly its training images are varied.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct HeadInput {
    pub layer: String,
    pub size: u32,
    /// In percent of `[augment]`.
    pub strength: u32,
}

fn percent(Real(factor): Real) -> u32 {
    (100.0 * factor).round() as u32
}

impl HeadInput {
    pub fn with_genes_of(&self, genome: &Genome) -> Self {
        Self {
            layer: genome.layer.as_deref().unwrap_or(&self.layer).to_owned(),
            size: genome.size.unwrap_or(self.size),
            strength: genome.augment.map_or(self.strength, percent),
        }
    }
}

impl Spec {
    /// How many expected errors a final model gives with each answer.
    pub fn uncertainties(&self, task: &engine_task::Task) -> usize {
        if self.final_training.uncertainty { task.uncertainty_names().len() } else { 0 }
    }

    pub fn starts_from_pixels(&self) -> bool {
        self.backbone.model == backbone::BackboneModel::None
    }

    /// That of a genome that names no layer and no size.
    pub fn default_head_input(&self) -> HeadInput {
        HeadInput { layer: self.backbone.layer.clone(), size: self.input.size, strength: 100 }
    }

    /// Those that the candidates can have.
    pub fn head_inputs(&self) -> BTreeSet<HeadInput> {
        let default = self.default_head_input();
        if !self.genomes.is_empty() {
            return self.genomes.iter().map(|genome| default.with_genes_of(genome)).collect();
        }
        let layers = if self.space.layers.is_empty() { slice::from_ref(&default.layer) } else { &self.space.layers };
        let sizes = if self.space.sizes.is_empty() { slice::from_ref(&default.size) } else { &self.space.sizes };
        let strengths = if self.space.augment.is_empty() { &[1.0][..] } else { &self.space.augment };
        let mut inputs = BTreeSet::from_iter(self.starts.iter().map(|genome| default.with_genes_of(genome)));
        for (layer, &size) in layers.iter().flat_map(|layer| sizes.iter().map(move |size| (layer, size))) {
            let strengths = strengths.iter().map(|&strength| percent(Real(strength)));
            inputs.extend(strengths.map(|strength| HeadInput { layer: layer.clone(), size, strength }));
        }
        inputs
    }

    /// As a candidate with this input sees the experiment.
    pub fn at(&self, input: &HeadInput) -> Cow<'_, Self> {
        let mut spec = self.at_size(input.size);
        if input.strength != 100 {
            spec.to_mut().augment = auto::with_strength(&self.augment, input.strength as f32 / 100.0);
        }
        spec
    }

    /// The epochs after which trials of `epochs` are compared, up to that number.
    pub fn rungs(&self, epochs: usize) -> Vec<usize> {
        let has_choice = auto::has_rungs(&self.optimizer) && !self.space.genes().is_empty();
        let thirds = [27, 9, 3].map(|share| (epochs + share / 2) / share).into_iter().filter(|_| has_choice);
        let below = self.optimizer.rungs.clone().unwrap_or_else(|| thirds.collect());
        distinct(below.into_iter().filter(|&rung| rung > 0).chain([epochs]))
    }

    pub fn at_size(&self, size: u32) -> Cow<'_, Self> {
        let mut spec = Cow::Borrowed(self);
        if size != self.input.size {
            spec.to_mut().input.size = size;
        }
        spec
    }

    /// Whether every candidate has a gene. All those of a space have the same ones.
    pub(super) fn all_candidates(&self, has_gene: fn(&Genome) -> bool) -> bool {
        let of_space = self.genomes.is_empty().then(|| self.space.first());
        self.genomes.iter().chain(&self.starts).chain(&of_space).all(has_gene)
    }

    /// What ran, in the shape of the file. A key that each candidate has as a gene is null.
    pub(super) fn record(&self) -> Value {
        let mut record = json_of(self);
        record["final"].as_object_mut().map(|table| table.remove("over_genes"));
        record["augment"]["total_views"] = record.as_object_mut().and_then(|all| all.remove("total_views")).into();
        record.as_object_mut().map(|table| table.remove("time"));
        let in_final = json_of(&self.final_training.over_genes);
        for (key, ..) in TRAINING_GENES.into_iter().filter(|&(.., has_gene)| self.all_candidates(has_gene)) {
            (record["train"][key], record["final"][key]) = (Value::Null, in_final[key].clone());
        }
        if let Some(Time { sets_trial_epochs, sets_final_epochs, .. }) = self.time {
            let by_time = [("train", sets_trial_epochs), ("final", sets_final_epochs)].into_iter();
            by_time.filter(|(_, is_set)| *is_set).for_each(|(table, _)| record[table]["epochs"] = Value::Null);
        }
        let (layers, sizes): (BTreeSet<_>, BTreeSet<_>) =
            self.head_inputs().into_iter().map(|input| (input.layer, input.size)).unzip();
        record["backbone"]["layer"] = json!(layers.first().filter(|_| layers.len() == 1));
        record["input"]["size"] = json!(sizes.first().filter(|_| sizes.len() == 1));
        if self.starts_from_pixels() {
            record["augment"]["views"] = Value::Null;
        }
        record
    }

    /// Equal for settings that are sure to give the same results. `images` is what the data has left under its limit.
    pub(super) fn fingerprint(&self, images: Option<usize>) -> Key {
        let space = if self.genomes.is_empty() { self.space.clone() } else { head::Space::default() };
        let data = DataSpec { limit: images.or(self.data.limit), ..self.data.clone() };
        let mut spec = Self { space, data, ..self.clone() };
        if let Some(images) = images {
            spec.scale_to(images);
            spec.total_views = None;
        }
        Key::of(&spec)
    }

    pub(super) fn repeated(&self, repeat: u64) -> Self {
        let mut spec = self.clone();
        let seeds = [&mut spec.train.seed, &mut spec.final_training.train.seed];
        seeds.into_iter().chain(&mut spec.optimizer.seed).for_each(|seed| *seed += repeat);
        spec
    }
}
