//! Filling in every default of one cell, and checking what its types cannot.

use std::fmt::Display;
use std::path::Path;

use anyhow::{Error, Result, ensure};
use engine_faces::{AugmentSettings, Input};
use engine_nn::backbone::PixelLayer;
use engine_nn::head::Genome;
use engine_nn::{head, train};
use engine_runtime::collections::distinct;
use engine_search::OptimizerKind;
use engine_task::TaskKind;

use super::auto::{self, default};
use super::resolved::{DataSpec, FinalSpec, HeadInput, Overrides, Spec};
use super::settings::{DataSettings, ExperimentSettings, FinalSettings, Validation};
use super::tree::Node;
use super::typed::checked;
use super::{document, sweep, typed};
use crate::backbone;
use crate::fitness::Flops;

/// The most final trainings, leaders and seeds of a run.
const MAX_RETRAININGS: usize = 1000;
const MAX_ENSEMBLE: usize = 32;
/// The default of `augment.total_views`.
const TOTAL_VIEWS: usize = 500_000;
const DEFAULT_LEADERS: usize = 3;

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
