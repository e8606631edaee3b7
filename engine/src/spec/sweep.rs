//! The `[sweep]` table: every combination of its cases and of its keys' values.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Error, Result, ensure};
use serde_json::Value;

use super::document::overlay;
use super::tree::{Content, Node};
use super::unread::UnreadKey;

/// The most runs of one experiment: cells times repeats.
pub const MAX_RUNS: usize = 10_000;

const SWEEP: &str = "sweep";
const CASE: &str = "case";

/// One combination.
pub struct Cell {
    pub name: String,
    /// The experiment with this cell's values, and no sweep.
    pub tree: Node,
    /// The number of its case.
    pub case: usize,
    /// The keys outside the sweep that this cell does without, because it has other values.
    pub replaced: Vec<UnreadKey>,
    /// Each swept key, with its value unless this cell's case leaves it at the default.
    swept: Vec<(String, Option<Value>)>,
}

impl Cell {
    /// The value of each swept key, given the cell's resolved settings.
    pub fn swept_values(&self, settings: &Value) -> Vec<(String, Value)> {
        let default = |key: &str| key.split('.').fold(settings, |value, name| &value[name]).clone();
        self.swept.iter().map(|(key, value)| (key.clone(), value.clone().unwrap_or_else(|| default(key)))).collect()
    }
}

struct Axis<'a> {
    path: Vec<String>,
    values: &'a [Node],
}

struct Case {
    number: usize,
    name: String,
    settings: Node,
}

pub fn cells(tree: &Node) -> Result<Vec<Cell>> {
    let mut base = tree.clone();
    let mut sweep = match base.remove(&[SWEEP]) {
        None | Some(Node { content: Content::Scalar(Value::Bool(false)), .. }) => {
            return Ok(vec![Cell { name: name_of(&[]), tree: base, case: 0, replaced: Vec::new(), swept: Vec::new() }]);
        }
        Some(sweep) => sweep,
    };
    ensure!(sweep.as_table().is_some(), sweep.origin.error("`sweep` must be a table, or false"));
    let cases = sweep.remove(&[CASE]).map(cases).transpose()?.unwrap_or_default();
    let axes = axes(&sweep)?;

    let case_keys: BTreeSet<_> = cases.iter().flat_map(|case| case.settings.leaves()).map(|(path, _)| path).collect();
    if let Some(axis) = axes.iter().find(|axis| case_keys.iter().any(|key| key.starts_with(&axis.path))) {
        return Err(axis.values[0].origin.error(format!("`{}` is both swept and set by a case", axis.path.join("."))));
    }
    let combinations = axes.iter().fold(1usize, |count, axis| count.saturating_mul(axis.values.len()));
    ensure!(
        combinations.saturating_mul(cases.len().max(1)) <= MAX_RUNS,
        sweep.origin.error(format!("this sweep has more than the limit of {MAX_RUNS} runs"))
    );

    let mut cells = Vec::new();
    for case in cases.iter().map(Some).chain(cases.is_empty().then_some(None)) {
        for combination in 0..combinations {
            cells.push(cell(&base, case, &case_keys, &axes, combination));
        }
    }
    let mut names = HashSet::new();
    if let Some(cell) = cells.iter().find(|cell| !names.insert(&cell.name)) {
        return Err(sweep.origin.error(format!("this sweep has `{}` twice", cell.name)));
    }
    restore_weights(&base, &mut cells);
    for cell in &mut cells {
        cell.replaced = replaced_keys(&base, &cell.tree);
    }
    Ok(cells)
}

/// A change of model drops the weights. But where all cells name one model, weights that are given with the sweep or
/// after it are meant for that model.
fn restore_weights(base: &Node, cells: &mut [Cell]) {
    let Some(weights) = base.at("backbone.weights") else { return };
    let models: Vec<_> = cells.iter().map(|cell| cell.tree.at("backbone.model")).collect();
    let is_meant = models.iter().all(|model| {
        model.is_some_and(|model| !model.origin.is_laid_over(&weights.origin))
            && model.map(Node::as_str) == models[0].map(Node::as_str)
    });
    for cell in cells.iter_mut().filter(|cell| is_meant && cell.tree.at("backbone.weights").is_none()) {
        cell.tree.merge(weights.clone().nested_in(&["backbone", "weights"]));
    }
}

/// The values of `base` that `cell` does not have.
fn replaced_keys(base: &Node, cell: &Node) -> Vec<UnreadKey> {
    let is_same = |a: Value, b: Value| a == b || a.is_number() && a.as_f64() == b.as_f64();
    let replaced = |(path, leaf): (Vec<String>, &Node)| {
        let (cause, reason) = match cell.get(&path) {
            Some(own) if is_same(own.to_json(), leaf.to_json()) => return None,
            Some(own) => (own, "`sweep` gives every run another value"),
            None => (cell.at("backbone.model")?, "`sweep` changes `backbone.model`, and it belongs to another model"),
        };
        let is_superseded = cause.origin.is_laid_over(&leaf.origin);
        let (origin, cause) = (leaf.origin.clone(), Some(cause.origin.clone()));
        Some(UnreadKey { path, origin, reason: reason.to_owned(), cause, is_superseded })
    };
    base.leaves().into_iter().filter_map(replaced).collect()
}

/// The error of two cells that differ only in name.
pub fn same_cells(tree: &Node, first: &str, second: &str) -> Error {
    let message =
        format!("`{first}` and `{second}` come to the same settings and data\nhint: take one of them out of `sweep`");
    tree.at(SWEEP).unwrap_or(tree).origin.error(message)
}

/// Removes the sweep, and gives it as TOML with its keys in the order written, which is the order of the runs.
pub fn take_as_toml(tree: &mut Node) -> Result<String> {
    let Some(sweep) = tree.remove(&[SWEEP]).filter(|sweep| sweep.as_table().is_some()) else {
        return Ok(String::new());
    };
    let mut text = format!("\n[{SWEEP}]\n");
    for (path, values) in in_written_order(&sweep) {
        text += &format!("{} = {}\n", toml::Value::from(path.join(".")), toml::Value::try_from(values.to_json())?);
    }
    Ok(text)
}

/// The last axis changes fastest as `combination` counts up.
fn cell(
    base: &Node,
    case: Option<&Case>,
    case_keys: &BTreeSet<Vec<String>>,
    axes: &[Axis],
    combination: usize,
) -> Cell {
    let mut rest = combination;
    let mut chosen = Vec::new();
    for axis in axes.iter().rev() {
        chosen.insert(0, (axis, &axis.values[rest % axis.values.len()]));
        rest /= axis.values.len();
    }

    let values = chosen.iter().map(|(axis, value)| (*value).clone().nested_in(&axis.path));
    let mut tree = base.clone();
    if let Some(changes) = Node::merged(case.map(|case| case.settings.clone()).into_iter().chain(values)) {
        overlay(&mut tree, changes);
    }

    let mut labels: Vec<_> = case.iter().map(|case| case.name.clone()).collect();
    let mut swept: Vec<_> = case.iter().map(|case| (CASE.to_owned(), Some(case.name.as_str().into()))).collect();
    swept.extend(case_keys.iter().map(|path| (path.join("."), tree.get(path).map(Node::to_json))));
    for (axis, value) in chosen {
        let key = axis.path.join(".");
        labels.push(format!("{key}={}", value.to_text()));
        // The name of a whole table, such as `fitness`, may be that of a column too.
        swept.push((if value.as_table().is_some() { format!("{key}.*") } else { key }, Some(value.to_json())));
    }
    Cell { name: name_of(&labels), tree, case: case.map_or(0, |case| case.number), replaced: Vec::new(), swept }
}

fn name_of(labels: &[String]) -> String {
    if labels.is_empty() { "main".to_owned() } else { labels.join(", ") }
}

fn in_written_order(sweep: &Node) -> Vec<(Vec<String>, &Node)> {
    let mut leaves = sweep.leaves();
    leaves.sort_by_key(|(_, node)| node.origin.offset());
    leaves
}

fn axes(sweep: &Node) -> Result<Vec<Axis<'_>>> {
    let axes = in_written_order(sweep).into_iter().map(|(path, node)| match &node.content {
        Content::Array(values) if !values.is_empty() => Ok(Axis { path, values }),
        _ => Err(node.origin.error(format!("the sweep needs a list of one or more values for `{}`", path.join(".")))),
    });
    axes.collect()
}

fn cases(list: Node) -> Result<Vec<Case>> {
    let Content::Array(items) = list.content else {
        return Err(list.origin.error("`sweep.case` must be a list of tables\nhint: start each with [[sweep.case]]"));
    };
    let case = |(mut settings, number): (Node, usize)| {
        ensure!(settings.as_table().is_some(), settings.origin.error("a case must be a table"));
        let name = settings.remove(&["name"]).map_or_else(|| format!("case {number}"), |name| name.to_text());
        Ok(Case { number, name, settings })
    };
    items.into_iter().zip(1..).map(case).collect()
}
