//! The `[sweep]` table: every combination of its cases and of its keys' values.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::document::overlay;
use super::tree::{Content, Node};
use crate::results::text_of;

/// The most runs of one experiment: cells times repeats.
pub const MAX_RUNS: usize = 10_000;

const SWEEP: &str = "sweep";
const CASE: &str = "case";

/// One combination.
pub struct Cell {
    pub name: String,
    /// The experiment with this cell's values, and no sweep.
    pub tree: Node,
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
    name: String,
    settings: Node,
}

/// Stops sweeping the key at `path`.
pub fn fix(tree: &mut Node, path: &[String]) {
    let Some(sweep) = tree.get_mut(&[SWEEP]).filter(|_| path.first().is_some_and(|key| key != SWEEP)) else { return };
    sweep.remove(path);
    let Some(Content::Array(cases)) = sweep.get_mut(&[CASE]).map(|cases| &mut cases.content) else { return };
    let was_swept = cases.iter_mut().filter_map(|case| case.remove(path)).count() > 0;
    if was_swept && cases.iter().all(|case| case.leaves().iter().all(|(path, _)| path == &["name"])) {
        sweep.remove(&[CASE]);
    }
}

pub fn cells(tree: &Node) -> Result<Vec<Cell>> {
    let mut base = tree.clone();
    let mut sweep = match base.remove(&[SWEEP]) {
        None | Some(Node { content: Content::Scalar(Value::Bool(false)), .. }) => {
            return Ok(vec![Cell { name: name_of(&[]), tree: base, swept: Vec::new() }]);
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
    Ok(cells)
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
        let (key, value) = (axis.path.join("."), value.to_json());
        labels.push(format!("{key}={}", text_of(&value)));
        // The name of a whole table, such as `fitness`, may be that of a column too.
        swept.push((if value.is_object() { format!("{key}.*") } else { key }, Some(value)));
    }
    Cell { name: name_of(&labels), tree, swept }
}

fn name_of(labels: &[String]) -> String {
    if labels.is_empty() { "main".to_owned() } else { labels.join(", ") }
}

/// In the order written.
fn axes(sweep: &Node) -> Result<Vec<Axis<'_>>> {
    let mut leaves = sweep.leaves();
    leaves.sort_by_key(|(_, node)| node.origin.offset());
    let axes = leaves.into_iter().map(|(path, node)| match &node.content {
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
        let name = settings.remove(&["name"]).map_or_else(|| format!("case {number}"), |name| text_of(&name.to_json()));
        Ok(Case { name, settings })
    };
    items.into_iter().zip(1..).map(case).collect()
}
