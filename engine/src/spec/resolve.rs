//! Filling in every default of one cell, and checking what its types cannot.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::slice;

use anyhow::{Error, Result, ensure};
use engine_faces::{Augment, AugmentSettings, Input};
use engine_nn::backbone::PixelLayer;
use engine_nn::head::{Genome, Real};
use engine_nn::infer::Precision;
use engine_nn::{head, train};
use engine_runtime::collections::distinct;
use engine_runtime::executor::slurm;
use engine_runtime::facts::json_of;
use engine_runtime::key::Key;
use engine_search::OptimizerKind;
use engine_task::TaskKind;
use serde::Serialize;
use serde_json::{Value, json};

use super::auto::{self, Time, default};
use super::settings::{DataSettings, ExperimentSettings, FinalSettings, Rerank, Teacher, Validation};
use super::tree::Node;
use super::typed::checked;
use super::{document, few_shot, report, sweep, typed};
use crate::fitness::Flops;
use crate::{backbone, fitness};

/// The most final trainings, leaders and seeds of a run.
const MAX_RETRAININGS: usize = 1000;
const MAX_ENSEMBLE: usize = 32;
/// The default of `augment.total_views`.
const TOTAL_VIEWS: usize = 500_000;
const DEFAULT_LEADERS: usize = 3;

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
    dropout: Option<f64>,
    learning_rate: Option<f64>,
    batch_size: Option<usize>,
    weight_decay: Option<f64>,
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

/// The settings of each repeat of a cell.
pub fn repeats(cell: &Node, max_repeats: usize) -> Result<Vec<Spec>> {
    let mut tree = cell.clone();
    document::rewrite_paths(&mut tree, &mut |_, path| {
        ensure!(path.exists(), missing_file(path));
        Ok(path.to_string_lossy().into_owned())
    })?;
    let settings: ExperimentSettings = typed::deserialize(&tree)?;
    let count = settings.repeats;
    require(&tree, "repeats", count > 0, "must be 1 or more")?;
    require(&tree, "repeats", count <= max_repeats, format!("makes more than the limit of {} runs", sweep::MAX_RUNS))?;
    let first = resolve(settings, &tree)?;
    Ok((0..count as u64).map(|repeat| first.repeated(repeat)).collect())
}

fn missing_file(path: &Path) -> String {
    let has_escape = path.to_string_lossy().contains(char::is_control);
    let hint = if has_escape {
        "write a path with / or in single quotes, where a backslash is an ordinary character"
    } else {
        "a path is relative to the file that holds it, and with --set to the current folder"
    };
    format!("{} does not exist\nhint: {hint}", path.display())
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

    fn repeated(&self, repeat: u64) -> Self {
        let mut spec = self.clone();
        let seeds = [&mut spec.train.seed, &mut spec.final_training.train.seed];
        seeds.into_iter().chain(&mut spec.optimizer.seed).for_each(|seed| *seed += repeat);
        spec
    }
}

/// The defaults that differ for labels other than a pose. Those are standardised where angles are in degrees, and their
/// datasets are small and not augmented, so that a head would otherwise learn them by heart.
fn with_defaults_outside_pose(mut settings: ExperimentSettings, tree: &Node) -> ExperimentSettings {
    default(tree, "train.output_scale", &mut settings.train.output_scale, 0.5);
    default(tree, "train.epochs", &mut settings.train.epochs, 15);
    default(tree, "train.huber_delta", &mut settings.train.huber_delta, 0.05);
    default(tree, "train.dropout", &mut settings.train.dropout, 0.5);
    default(tree, "space.layout", &mut settings.space.layout, head::Layout::Compact);
    default(tree, "space.stem_width", &mut settings.space.stem_width, head::Choices::One(32));
    settings
}

/// A whole network needs far more steps than a head, and its input has no channels to spare for dropout.
fn with_defaults_for_pixels(mut settings: ExperimentSettings, tree: &Node) -> ExperimentSettings {
    default(tree, "train.epochs", &mut settings.train.epochs, 12);
    default(tree, "train.batch_size", &mut settings.train.batch_size, 64);
    default(tree, "train.learning_rate", &mut settings.train.learning_rate, 0.006);
    default(tree, "train.dropout", &mut settings.train.dropout, 0.0);
    default(tree, "final.epochs", &mut settings.final_training.epochs, 120);
    default(tree, "space.layout", &mut settings.space.layout, head::Layout::Stages);
    // Listed genomes take what they leave out from `[input]` and `[backbone]`.
    let is_search = settings.optimizer.kind != OptimizerKind::List;
    if is_search && settings.input.size.is_none() {
        default(tree, "space.sizes", &mut settings.space.sizes, vec![48, 64, 80]);
    }
    if is_search && settings.backbone.layer.is_none() {
        let layers = PixelLayer::ALL.map(|layer| layer.name().to_owned());
        default(tree, "space.layers", &mut settings.space.layers, layers.into());
    }
    settings
}

fn resolve(settings: ExperimentSettings, tree: &Node) -> Result<Spec> {
    let task = checked(tree, "task", settings.task.clone(), engine_task::Settings::resolve)?;
    let is_pose = task.kind == TaskKind::Pose;
    require(tree, "task.kind", is_pose || settings.few_shot.is_none(), "must be pose in a few-shot experiment")?;
    let settings = if is_pose { settings } else { with_defaults_outside_pose(settings, tree) };
    let is_pixels = settings.backbone.model == backbone::BackboneModel::None;
    require(
        tree,
        "backbone.model",
        !is_pixels || settings.few_shot.is_none(),
        "cannot be none in a few-shot experiment",
    )?;
    let mut settings = if is_pixels { with_defaults_for_pixels(settings, tree) } else { settings };
    if settings.space.layout == head::Layout::Stages {
        default(tree, "space.kernels", &mut settings.space.kernels, head::Choices::One(3));
    }
    let augment = checked(tree, "augment", settings.augment.clone(), |augment| {
        let augment = if is_pose { augment } else { augment.only_as_asked()? };
        augment.resolve(settings.seed)
    })?;
    auto::set_defaults(&mut settings, &augment, tree);
    let ExperimentSettings { seed, mut rerank, .. } = settings;
    let (backbone, default_size) = checked(tree, "backbone", settings.backbone, |backbone| {
        let backbone = backbone.resolve()?;
        backbone.default_size().map(|size| (backbone, size))
    })?;
    let model = backbone.model;
    let space = checked(tree, "space", settings.space, |mut space| {
        space.layers = space.layers.iter().map(|layer| model.layer_named(layer)).collect::<Result<_>>()?;
        space.check().map(|()| space)
    })?;
    let mut train = checked(tree, "train", settings.train, |train| train.check().map(|()| train))?;
    if tree.at("train.seed").is_none() {
        train.seed = seed;
    }
    let (optimizer, genomes, time) = checked(tree, "optimizer", settings.optimizer, |table| {
        let time = auto::time(&table, tree)?;
        optimizer(table, &space, model, seed).map(|(table, genomes)| (table, genomes, time))
    })?;
    let is_list = optimizer.kind == OptimizerKind::List;
    let (genomes, starts) = if is_list { (genomes, Vec::new()) } else { (Vec::new(), genomes) };
    let is_below = optimizer.rungs.iter().flatten().all(|&rung| rung < train.epochs);
    require(tree, "optimizer.rungs", is_below, format!("must all be below `train.epochs`, which is {}", train.epochs))?;
    let final_training =
        checked(tree, "final", settings.final_training, |table| final_training(table, &train, &backbone))?;

    // Rungs spend the same epochs to more effect.
    let reranks =
        optimizer.kind == OptimizerKind::Bayes && (!auto::has_rungs(&optimizer) || tree.at("rerank.seeds").is_some());
    let leaders = *rerank.leaders.get_or_insert(if reranks { DEFAULT_LEADERS } else { 0 });
    for (key, count) in [("final.top", final_training.top), ("rerank.leaders", leaders), ("rerank.seeds", rerank.seeds)]
    {
        require(tree, key, count <= MAX_RETRAININGS, format!("is at most {MAX_RETRAININGS}"))?;
    }
    checked(tree, "constraints", settings.constraints.clone(), |table| table.validate())?;
    checked(tree, "fitness", settings.fitness.clone(), |table| table.validate())?;
    checked(tree, "slurm", settings.slurm.clone(), |table| table.check())?;
    checked(tree, "few_shot", settings.few_shot.clone().unwrap_or_default(), |table| table.check())?;
    let data = data(&settings.data, seed, tree)?;
    let is_single = settings.few_shot.is_none() || data.train.len() == 1;
    require(tree, "data.train", is_single, "must be one dataset in a few-shot experiment")?;
    let AugmentSettings { views, total_views, .. } = settings.augment;
    require(tree, "augment.total_views", total_views != Some(0), "must be 1 or more")?;
    let total_views = total_views.or(views.is_none().then_some(TOTAL_VIEWS));

    let mut spec = Spec {
        seed,
        precision: settings.precision.unwrap_or(model.default_precision()),
        task,
        data,
        teacher: settings.teacher,
        input: checked(tree, "input", settings.input, |input| {
            input.resolve(default_size, input.normalize.map_or_else(|| backbone.default_normalize(), Ok)?)
        })?,
        augment,
        total_views: total_views.filter(|_| settings.few_shot.is_none() && model != backbone::BackboneModel::None),
        backbone,
        space,
        train,
        optimizer,
        genomes,
        starts,
        time,
        constraints: settings.constraints,
        fitness: settings.fitness,
        rerank,
        final_training,
        few_shot: settings.few_shot,
        slurm: settings.slurm,
        report: settings.report,
    };
    let inputs = spec.head_inputs();
    for &HeadInput { size, .. } in &inputs {
        let (key, sizes) = (if spec.genomes.is_empty() { "space.sizes" } else { "optimizer.genomes" }, Input::SIZES);
        let problem = format!("has the size {size}, but one must be from {} to {}", sizes.start(), sizes.end());
        require(tree, key, sizes.contains(&size), problem)?;
    }
    let places = distinct(inputs.iter().map(|input| (&input.layer, input.size)));
    spec.fitness.flops.get_or_insert(if is_pixels || places.len() > 1 { Flops::Total } else { Flops::Head });
    Ok(spec)
}

/// Also gives the genomes of a list, or else the starts.
fn optimizer(
    mut optimizer: engine_search::Settings,
    space: &head::Space,
    model: backbone::BackboneModel,
    seed: u64,
) -> Result<(engine_search::Settings, Vec<Genome>)> {
    optimizer.validate().map_err(Error::msg)?;
    optimizer.seed.get_or_insert(seed);
    if optimizer.kind != OptimizerKind::List && optimizer.time.is_none() {
        optimizer.budget = Some(optimizer.budget());
    }
    let has_built_in = optimizer.has_auto_space() && optimizer.start.is_none();
    let written = if optimizer.kind == OptimizerKind::List { &mut optimizer.genomes } else { &mut optimizer.start };
    let parsed = written.iter().flatten().map(|text| parse_genome(text, space, model));
    let genomes = distinct(if has_built_in { auto::built_in_starts(space) } else { parsed.collect() }?);
    *written = (!genomes.is_empty()).then(|| genomes.iter().map(Genome::to_string).collect());
    Ok((optimizer, genomes))
}

/// Reads a genome, and spells its layer as the backbone does.
pub fn parse_genome(text: &str, space: &head::Space, model: backbone::BackboneModel) -> Result<Genome> {
    let mut genome = space.parse(text)?;
    if let Some(layer) = genome.layer {
        genome.set("layer", &model.layer_named(&layer)?)?;
    }
    Ok(genome)
}

fn final_training(
    settings: FinalSettings,
    train: &train::Settings,
    backbone: &backbone::BackboneSpec,
) -> Result<FinalSpec> {
    let FinalSettings { top, ensemble, uncertainty, dropout, learning_rate, batch_size, weight_decay, .. } = settings;
    let trials = distinct(settings.trials.iter().copied());
    ensure!(trials.len() <= MAX_RETRAININGS, "`final.trials` has more than {MAX_RETRAININGS} trials");
    ensure!(
        (1..=MAX_ENSEMBLE).contains(&ensemble),
        "`final.ensemble` is {ensemble}, but must be from 1 to {MAX_ENSEMBLE}"
    );
    let train = settings.over(train.clone());
    train.check()?;
    let tune_from = settings.tune_from.map(|layer| backbone.model.layer_to_tune_from(&layer)).transpose()?;
    let tune_from = tune_from.or(backbone.tune_from.clone());
    let over_genes = Overrides { dropout, learning_rate, batch_size, weight_decay };
    Ok(FinalSpec { top, trials, tune_from, ensemble, uncertainty, train, over_genes })
}

fn data(settings: &DataSettings, seed: u64, tree: &Node) -> Result<DataSpec> {
    let DataSettings { validation, limit, .. } = settings;
    let (train, unlabelled) = (settings.train.to_vec(), settings.unlabelled.to_vec());
    ensure!(
        train.len() + unlabelled.len() > 0,
        tree.at("data.train").or(tree.at("data")).unwrap_or(tree).origin.error("`data.train` must name a dataset")
    );
    let problem = "needs a teacher to label it\nhint: set `teacher.model` to an experiment or a model file";
    require(tree, "data.unlabelled", unlabelled.is_empty() || tree.at("teacher.model").is_some(), problem)?;
    require(tree, "data.limit", *limit != Some(0), "must be 1 or more")?;
    if let Validation::Share(share) = validation {
        let problem = format!("is {share}, but a share must be above 0 and below 1");
        require(tree, "data.validation", *share > 0.0 && *share < 1.0, problem)?;
    }
    let seed = settings.seed.unwrap_or(seed);
    Ok(DataSpec {
        train,
        unlabelled,
        validation: validation.clone(),
        test: settings.test.to_vec(),
        limit: *limit,
        seed,
        overlap: settings.overlap,
    })
}

/// `problem` completes a sentence that starts with the key.
fn require(tree: &Node, key: &str, holds: bool, problem: impl Display) -> Result<()> {
    ensure!(holds, tree.at(key).unwrap_or(tree).origin.error(format!("`{key}` {problem}")));
    Ok(())
}
