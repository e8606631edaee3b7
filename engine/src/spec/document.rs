//! Merging a file with those that it extends and with `--set`, and finding the files that it names.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use engine_runtime::hub;

use super::tree::{Content, Node};
use crate::backbone::{self, RANDOM_WEIGHTS};

/// The longest chain of files that extend one another.
const MAX_EXTENDS: usize = 16;

/// The keys whose values are paths. `*` is any name.
const PATH_KEYS: [&str; 10] = [
    "data.train",
    "data.unlabelled",
    "teacher.model",
    "data.validation",
    "data.test",
    "backbone.weights",
    "few_shot.pretrain.data",
    "fitness.script",
    "fitness.component.*.script",
    "fitness.tables.*",
];

pub fn load(path: &Path, sets: &[String]) -> Result<Node> {
    let mut tree = read_extended(path, &mut Vec::new())?;
    apply_sets(&mut tree, sets)?;
    Ok(tree)
}

/// The options count as one file, so their order matters only for a key that is set twice.
pub fn apply_sets(tree: &mut Node, sets: &[String]) -> Result<()> {
    let options = sets.iter().map(|option| Node::from_option(option)).collect::<Result<Vec<_>>>()?;
    if let Some(merged) = Node::merged(options) {
        if let Some(extends) = merged.get(&["extends"]) {
            return Err(extends.origin.error("`extends` can only be set in a file"));
        }
        overlay(tree, merged);
    }
    Ok(())
}

/// What `--set` alone gives.
pub fn of_options(sets: &[String]) -> Result<Node> {
    let mut tree = Node::parse("--set".into(), String::new(), PathBuf::new(), 0)?;
    apply_sets(&mut tree, sets)?;
    Ok(tree)
}

fn read_extended(path: &Path, chain: &mut Vec<PathBuf>) -> Result<Node> {
    let mut tree = Node::read(path, chain.len() + 1)?;
    let Some(extends) = tree.remove(&["extends"]) else { return Ok(tree) };
    let base_path =
        path_in(&extends).with_context(|| extends.origin.error("`extends` must be the path of one file"))?;
    ensure!(base_path.exists(), extends.origin.error(format!("{} does not exist", base_path.display())));

    chain.push(path.canonicalize()?);
    let is_cycle = chain.contains(&base_path.canonicalize()?);
    ensure!(!is_cycle, extends.origin.error(format!("{} extends itself, through this line", base_path.display())));
    ensure!(
        chain.len() <= MAX_EXTENDS,
        extends.origin.error(format!("`extends` goes through more than {MAX_EXTENDS} files"))
    );
    let mut base = read_extended(&base_path, chain)?;
    overlay(&mut base, tree);
    Ok(base)
}

/// Lays `over` on `base`. A key that it sets is no longer swept, and what belonged only to a backbone that it replaces
/// is dropped.
pub fn overlay(base: &mut Node, over: Node) {
    if let Some(sweep) = base.get_mut(&["sweep"]) {
        over.leaves().iter().for_each(|(path, _)| stop_sweeping(sweep, path));
    }
    let model_in =
        |tree: &Node| serde_json::from_value::<backbone::BackboneModel>(tree.at("backbone.model")?.to_json()).ok();
    if let Some(model) = model_in(&over) {
        let is_same = model == model_in(base).unwrap_or_default();
        let is_random = base.at("backbone.weights").and_then(Node::as_str) == Some(RANDOM_WEIGHTS);
        if !is_same && (!is_random || model == backbone::BackboneModel::None) {
            base.remove(&["backbone", "weights"]);
        }
        // Only its file knows an ONNX model's layers.
        let fits = |layer: &str| model.has_layer(layer) || is_same && model == backbone::BackboneModel::Onnx;
        for path in [["backbone", "layer"], ["backbone", "tune_from"], ["final", "tune_from"]] {
            if base.get(&path).and_then(Node::as_str).is_some_and(|layer| !fits(layer)) {
                base.remove(&path);
            }
        }
    }
    base.merge(over);
}

/// Takes a key out of the sweep's lists and cases, and drops a list that it leaves with nothing to vary.
fn stop_sweeping(sweep: &mut Node, path: &[String]) {
    sweep.remove(path);
    // A list of tables, as in `backbone = [{ model = "resnet18" }]`, sweeps the keys inside them.
    let tables = (1..path.len()).map(|length| path.split_at(length));
    for (list, key) in tables.chain([(&["case".to_owned()][..], path)]) {
        let Some(Content::Array(items)) = sweep.get_mut(list).map(|list| &mut list.content) else { continue };
        let was_swept = items.iter_mut().filter_map(|item| item.remove(key)).count() > 0;
        if was_swept && items.iter().all(|item| item.leaves().iter().all(|(path, _)| path == &["name"])) {
            sweep.remove(list);
        }
    }
}

/// A path as it was written, with either kind of slash.
pub fn written_path(node: &Node) -> Option<PathBuf> {
    Some(node.as_str()?.replace('\\', "/").into())
}

/// Where a path leads from the file that holds it.
fn path_in(node: &Node) -> Option<PathBuf> {
    let written = written_path(node)?;
    let in_home = written.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    Some(in_home.unwrap_or_else(|| node.origin.folder().join(written)))
}

/// Replaces each path, in the sweep too, by what `rewrite` makes of its key and of the file that it leads to.
pub fn rewrite_paths(tree: &mut Node, rewrite: &mut impl FnMut(&str, &Path) -> Result<String>) -> Result<()> {
    fn visit(node: &mut Node, key: &[&str], rewrite: &mut impl FnMut(&str, &Path) -> Result<String>) -> Result<()> {
        match &mut node.content {
            Content::Table(table) => table.iter_mut().try_for_each(|(name, child)| match (key, name.as_str()) {
                ([], "sweep" | "case") => visit(child, key, rewrite),
                _ => visit(child, &[key, &[name]].concat(), rewrite),
            }),
            Content::Array(items) => items.iter_mut().try_for_each(|item| visit(item, key, rewrite)),
            Content::Scalar(_) => {
                let is_local =
                    is_path_key(key) && !(key == ["backbone", "weights"] && node.as_str().is_some_and(is_no_file));
                if let Some(path) = path_in(node).filter(|_| is_local) {
                    let rewritten =
                        rewrite(&key.join("."), &path).map_err(|error| node.origin.error(format!("{error:#}")));
                    node.content = Content::Scalar(rewritten?.into());
                }
                Ok(())
            }
        }
    }
    visit(tree, &[], rewrite)
}

fn is_no_file(weights: &str) -> bool {
    weights == RANDOM_WEIGHTS || hub::is_hub_address(weights)
}

fn is_path_key(key: &[&str]) -> bool {
    PATH_KEYS.iter().any(|pattern| {
        pattern.split('.').count() == key.len() && pattern.split('.').zip(key).all(|(a, b)| a == "*" || a == *b)
    })
}
