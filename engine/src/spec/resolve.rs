//! Filling in every default of one cell, and checking what its types cannot.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use engine_faces::{Augment, Input};
use engine_nn::infer::Precision;
use engine_nn::{head, train};
use serde::Serialize;

use super::settings::{DataSettings, Rerank, Settings, Validation};
use super::tree::Node;
use super::{document, sweep, typed};
use crate::executor::slurm;
use crate::{backbone, few_shot, fitness};

/// The most final trainings, leaders and seeds of a run.
const MAX_RETRAININGS: usize = 1000;
const MAX_ENSEMBLE: usize = 32;
/// The default optimiser prunes against its third fittest, so that many have had a fair chance.
const DEFAULT_LEADERS: usize = 3;

/// The settings of one run, with no default left open and each path leading from the current folder.
#[derive(Debug, Clone, Serialize)]
pub struct Spec {
    pub seed: u64,
    pub precision: Precision,
    pub data: Data,
    pub input: Input,
    pub augment: Augment,
    pub backbone: backbone::Choice,
    pub space: head::Space,
    pub train: train::Settings,
    pub optimizer: engine_search::Settings,
    pub constraints: fitness::Constraints,
    pub fitness: fitness::Settings,
    pub rerank: Rerank,
    #[serde(rename = "final")]
    pub final_training: Final,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub few_shot: Option<few_shot::Settings>,
    pub slurm: slurm::Settings,
}

#[derive(Debug, Clone, Serialize)]
pub struct Data {
    pub train: Vec<PathBuf>,
    pub validation: Validation,
    pub test: Vec<PathBuf>,
    pub limit: Option<usize>,
    pub seed: u64,
    pub overlap: engine_faces::Overlap,
}

#[derive(Debug, Clone, Serialize)]
pub struct Final {
    pub top: usize,
    pub tune_from: Option<String>,
    pub ensemble: usize,
    #[serde(flatten)]
    pub train: train::Settings,
}

/// The settings of each repeat of a cell.
pub fn repeats(cell: &Node, max_repeats: usize) -> Result<Vec<Spec>> {
    let mut tree = cell.clone();
    document::rewrite_paths(&mut tree, &mut |_, path| {
        ensure!(path.exists(), missing_file(path));
        Ok(path.to_string_lossy().into_owned())
    })?;
    let settings: Settings = typed::deserialize(&tree)?;
    let count = settings.repeats;
    Checker(&tree).that(&["repeats"], count > 0, "`repeats` must be 1 or more")?;
    Checker(&tree).that(
        &["repeats"],
        count <= max_repeats,
        format!("these repeats make more than the limit of {} runs", sweep::MAX_RUNS),
    )?;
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

impl Spec {
    /// The layers that the candidates can be on.
    pub fn layers(&self) -> Result<Vec<String>> {
        let Some(genomes) = &self.optimizer.genomes else {
            let searched = &self.space.layers;
            return Ok(if searched.is_empty() { vec![self.backbone.layer.clone()] } else { searched.clone() });
        };
        let layer =
            |text: &String| Ok(self.space.parse(text)?.layer.as_deref().unwrap_or(&self.backbone.layer).to_owned());
        Ok(genomes.iter().map(layer).collect::<Result<BTreeSet<_>>>()?.into_iter().collect())
    }

    /// These settings, with the features taken at another layer.
    pub fn at_layer(&self, layer: &str) -> Self {
        Self { backbone: backbone::Choice { layer: layer.to_owned(), ..self.backbone.clone() }, ..self.clone() }
    }

    fn repeated(&self, repeat: u64) -> Self {
        let mut spec = self.clone();
        let seeds = [&mut spec.train.seed, &mut spec.final_training.train.seed];
        seeds.into_iter().chain(&mut spec.optimizer.seed).for_each(|seed| *seed += repeat);
        spec
    }
}

fn resolve(settings: Settings, tree: &Node) -> Result<Spec> {
    let check = Checker(tree);
    let Settings { seed, mut space, mut train, mut optimizer, constraints, fitness, mut rerank, slurm, .. } = settings;
    let backbone = check.table("backbone", settings.backbone.resolve())?;
    let (default_size, default_normalize) = check.table("backbone", backbone.default_input())?;

    if tree.get(&["train", "seed"]).is_none() {
        train.seed = seed;
    }
    optimizer.seed.get_or_insert(seed);
    for layer in &mut space.layers {
        *layer = backbone.model.layer_named(layer).map_err(|error| check.error(&["space", "layers"], error))?;
    }
    check.table("space", space.check())?;
    check.table("train", train.check())?;
    check.table("optimizer", optimizer.validate())?;
    check.table("constraints", constraints.validate())?;
    check.table("fitness", fitness.validate())?;
    check.table("slurm", slurm.check())?;
    for genome in optimizer.genomes.iter_mut().flatten() {
        *genome = parse_genome(genome, &space, backbone.model)
            .map_err(|error| check.error(&["optimizer", "genomes"], error))?
            .to_string();
    }

    let default_leaders = if optimizer.kind == engine_search::Kind::Bayes { DEFAULT_LEADERS } else { 0 };
    let leaders = *rerank.leaders.get_or_insert(default_leaders);
    let top = settings.final_training.top;
    let counts = [(["final", "top"], top), (["rerank", "leaders"], leaders), (["rerank", "seeds"], rerank.seeds)];
    for (path, count) in counts {
        check.that(&path, count <= MAX_RETRAININGS, format!("`{}` is at most {MAX_RETRAININGS}", path.join(".")))?;
    }
    let ensemble = settings.final_training.ensemble;
    let problem = format!("`final.ensemble` is {ensemble}, but must be from 1 to {MAX_ENSEMBLE}");
    check.that(&["final", "ensemble"], (1..=MAX_ENSEMBLE).contains(&ensemble), problem)?;
    let mut final_train = final_train(tree)?;
    final_train.epochs = settings.final_training.epochs;
    if !settings.final_training.train.contains_key("seed") {
        final_train.seed = train.seed;
    }
    check.table("final", final_train.check())?;
    let tune_from = settings.final_training.tune_from.map(|layer| backbone.model.layer_named(&layer)).transpose();
    let tune_from =
        tune_from.map_err(|error| check.error(&["final", "tune_from"], error))?.or(backbone.tune_from.clone());
    if let Some(few_shot) = &settings.few_shot {
        check_few_shot(few_shot, &settings.data, check)?;
    }

    Ok(Spec {
        seed,
        precision: settings.precision.unwrap_or(backbone.model.default_precision()),
        data: data(&settings.data, seed, check)?,
        input: check.table("input", settings.input.resolve(default_size, default_normalize))?,
        augment: check.table("augment", settings.augment.resolve(seed))?,
        backbone,
        space,
        train,
        optimizer,
        constraints,
        fitness,
        rerank,
        final_training: Final { top, tune_from, ensemble, train: final_train },
        few_shot: settings.few_shot,
        slurm,
    })
}

/// Reads a genome, and spells its layer as the backbone does.
pub fn parse_genome(text: &str, space: &head::Space, model: backbone::Kind) -> Result<head::Genome> {
    match space.parse(text)? {
        head::Genome { layer: Some(layer), .. } => space.parse(&format!("{text},layer={}", model.layer_named(&layer)?)),
        genome => Ok(genome),
    }
}

fn check_few_shot(settings: &few_shot::Settings, data: &DataSettings, check: Checker) -> Result<()> {
    let of_search = ["space", "optimizer", "constraints", "fitness", "rerank", "final"].map(|table| vec![table]);
    for path in of_search.into_iter().chain(["validation", "test"].map(|key| vec!["data", key])) {
        let problem = format!(
            "`{}` has no meaning beside `[few_shot]`, which searches nothing and takes its validation and test persons \
             from `data.train`",
            path.join(".")
        );
        check.that(&path, check.0.get(&path).is_none(), problem)?;
    }
    check.that(&["data", "train"], data.train.to_vec().len() <= 1, "a few-shot experiment takes one dataset")?;
    let is_frozen = check.0.get(&["backbone", "tune_from"]).is_none();
    check.that(&["backbone", "tune_from"], is_frozen, "a few-shot experiment cannot fine-tune the backbone")?;
    check.table("few_shot", settings.check())
}

/// `[train]` with the keys of `[final]` laid over it.
fn final_train(tree: &Node) -> Result<train::Settings> {
    #[derive(serde::Deserialize)]
    struct Merged {
        #[serde(default)]
        r#final: train::Settings,
    }

    let tables = ["train", "final"].into_iter().filter_map(|table| tree.get(&[table]).cloned());
    let Some(mut merged) = Node::merged(tables) else { return Ok(train::Settings::default()) };
    for own in ["top", "tune_from", "ensemble"] {
        merged.remove(&[own]);
    }
    Ok(typed::deserialize::<Merged>(&merged.nested_in(&["final"]))?.r#final)
}

fn data(settings: &DataSettings, seed: u64, check: Checker) -> Result<Data> {
    let DataSettings { validation, limit, .. } = settings;
    let train = settings.train.to_vec();
    check.that(&["data", "train"], !train.is_empty(), "`data.train` must name a dataset")?;
    check.that(&["data", "limit"], *limit != Some(0), "`data.limit` must be 1 or more")?;
    if let Validation::Share(share) = validation {
        let problem = format!("`data.validation` is {share}, but a share must be above 0 and below 1");
        check.that(&["data", "validation"], *share > 0.0 && *share < 1.0, problem)?;
    }
    let seed = settings.seed.unwrap_or(seed);
    Ok(Data {
        train,
        validation: validation.clone(),
        test: settings.test.to_vec(),
        limit: *limit,
        seed,
        overlap: settings.overlap,
    })
}

/// Gives the errors of checks the place in the file that they are about.
#[derive(Clone, Copy)]
struct Checker<'a>(&'a Node);

impl Checker<'_> {
    fn error(self, path: &[&str], problem: impl Display) -> anyhow::Error {
        self.0.get(path).unwrap_or(self.0).origin.error(format!("{problem:#}"))
    }

    fn that(self, path: &[&str], holds: bool, problem: impl Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.error(path, problem)) }
    }

    /// An error about a table shows the first of its keys that the message names.
    fn table<T>(self, table: &str, checked: Result<T, impl Display>) -> Result<T> {
        checked.map_err(|error| {
            let message = format!("{error:#}");
            let mut words = message.split(|c: char| !c.is_alphanumeric() && c != '_');
            match words.find(|word| self.0.get(&[table, word]).is_some()) {
                Some(key) => self.error(&[table, key], &message),
                None => self.error(&[table], &message),
            }
        })
    }
}
