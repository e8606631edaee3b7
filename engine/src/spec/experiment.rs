//! An experiment file as a list of runs.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::resolve::{self, Spec};
use super::settings::Settings;
use super::sweep::{self, Cell};
use super::tree::Node;
use super::unread::{UnreadKey, resolve_without_unread};
use super::{conditions, document, report, typed};

/// An experiment file, with its sweep and repeats spelled out.
pub struct Experiment {
    /// The file's name, without its ending.
    pub name: String,
    pub runs: Vec<Run>,
    pub report: report::Settings,
    /// The file merged with those that it extends and with `--set`, without the keys that no run reads.
    tree: Node,
}

/// One cell of a sweep, in one repeat.
pub struct Run {
    pub info: RunInfo,
    pub spec: Spec,
}

/// What a run is called and recorded as.
#[derive(Debug, Clone)]
pub struct RunInfo {
    pub name: String,
    /// The name without the repeat.
    pub cell: String,
    /// From 0.
    pub repeat: usize,
    /// The value of each swept key, and first of all of `case` if there are cases.
    pub swept: Vec<(String, Value)>,
    /// The experiment with every default filled in, in the shape of its file.
    pub settings: Value,
}

impl Experiment {
    /// Reads and checks a file. `sets` are the `KEY=VALUE` of `--set`.
    pub fn load(path: &Path, sets: &[String]) -> Result<Self> {
        Self::read(path, sets, |_| true)
    }

    /// Reads the copy in a result folder. Only `sets` must have an effect: the rest is on record, and not to be edited.
    pub fn recorded(path: &Path, sets: &[String]) -> Result<Self> {
        Self::read(path, sets, |key| key.origin.is_option())
    }

    fn read(path: &Path, sets: &[String], must_act: fn(&UnreadKey) -> bool) -> Result<Self> {
        let mut tree = document::load(path, sets)?;
        let mut cells = sweep::cells(&tree)?;
        let report_varies = cells[0].swept_values(&Value::Null).iter().any(|(key, _)| key.starts_with("report."));
        ensure!(!report_varies, "{}: `[report]` holds for the whole experiment and cannot be swept", path.display());
        let count = cells.len();
        let (mut runs, mut twins) = (Vec::new(), HashMap::new());
        // For each key outside the sweep, why each cell that does not read it does not.
        let mut unread_in: BTreeMap<Vec<String>, Vec<UnreadKey>> = BTreeMap::new();
        for cell in &mut cells {
            let resolved = resolve_without_unread(&mut cell.tree, |tree| {
                let specs = resolve::repeats(tree, sweep::MAX_RUNS / count)?;
                let unread = conditions::of_experiment(&specs[0], tree);
                Ok((specs, unread))
            });
            let (specs, mut unread) =
                if count > 1 { resolved.with_context(|| format!("in {}", cell.name)) } else { resolved }?;
            unread.append(&mut cell.replaced);
            for key in unread {
                if tree.get(&key.path).is_some_and(|own| own.origin == key.origin) {
                    unread_in.entry(key.path.clone()).or_default().push(key);
                } else if must_act(&key) {
                    return Err(key.error_in_sweep(&cell.name));
                }
            }
            if let Some(twin) = twins.insert((cell.case, specs.len(), specs[0].fingerprint()), cell.name.clone()) {
                return Err(sweep::same_cells(&tree, &twin, &cell.name));
            }
            runs.extend(runs_of(cell, specs));
        }
        for (path, reasons) in unread_in.into_iter().filter(|(_, reasons)| reasons.len() == count) {
            if must_act(&reasons[0]) && !reasons.iter().any(|reason| reason.is_superseded) {
                return Err(reasons[0].error());
            }
            tree.remove(&path);
        }
        let slurm_varies = runs.iter().any(|run| run.spec.slurm != runs[0].spec.slurm);
        ensure!(!slurm_varies, "{}: `[slurm]` holds for the whole experiment and cannot be swept", path.display());
        ensure!(
            runs.iter().all(|run| run.spec.task == runs[0].spec.task),
            "{}: `[task]` cannot be swept, as errors in different labels cannot be compared\n\
             hint: run each with --set task.columns=... and its own --out; they share their features",
            path.display()
        );
        let report = typed::deserialize::<Settings>(&cells[0].tree)?.report;
        Ok(Self { name: super::stem(path), runs, report, tree })
    }

    /// One file that runs the same experiment. `relocate` is given each path with its key, and returns the new one.
    pub fn to_toml(&self, mut relocate: impl FnMut(&str, &Path) -> Result<String>) -> Result<String> {
        let mut tree = self.tree.clone();
        document::rewrite_paths(&mut tree, &mut relocate)?;
        let sweep = sweep::take_as_toml(&mut tree)?;
        Ok(toml::to_string(&tree.to_json())? + sweep.as_str())
    }
}

fn runs_of(cell: &Cell, specs: Vec<Spec>) -> impl Iterator<Item = Run> {
    let is_repeated = specs.len() > 1;
    specs.into_iter().enumerate().map(move |(repeat, spec)| {
        let settings = spec.record();
        let name = if is_repeated { format!("{} #{}", cell.name, repeat + 1) } else { cell.name.clone() };
        let swept = cell.swept_values(&settings);
        Run { info: RunInfo { name, cell: cell.name.clone(), repeat, swept, settings }, spec }
    })
}
