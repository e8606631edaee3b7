//! An experiment file as a list of runs.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::conditions::{self, DataSummary};
use super::resolve;
use super::resolved::Spec;
use super::sweep::{self, Cell};
use super::tree::Node;
use super::unread::{UnreadKey, resolve_without_unread};
use super::{document, report};

/// An experiment file, with its sweep and repeats spelled out.
#[derive(Clone)]
pub struct Experiment {
    /// The file's name, without its ending.
    pub name: String,
    pub runs: Vec<RunSpec>,
    pub report: report::Settings,
    /// The file merged with those that it extends and with `--set`, without the keys that no run reads.
    tree: Node,
    /// Whether the file is the copy in a result folder.
    is_record: bool,
}

/// One cell of a sweep, in one repeat.
#[derive(Clone)]
pub struct RunSpec {
    pub spec: Spec,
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
        Self::read(path, sets, false)
    }

    /// Reads the copy in a result folder. Only `sets` must have an effect: the rest is on record, and not to be edited.
    pub fn recorded(path: &Path, sets: &[String]) -> Result<Self> {
        Self::read(path, sets, true)
    }

    fn read(path: &Path, sets: &[String], is_record: bool) -> Result<Self> {
        let mut tree = document::load(path, sets)?;
        let runs = runs_of(&mut tree, is_record, &[])?;
        let slurm_varies = runs.iter().any(|run| run.spec.slurm != runs[0].spec.slurm);
        ensure!(!slurm_varies, "{}: `[slurm]` holds for the whole experiment and cannot be swept", path.display());
        let time = |run: &RunSpec| run.spec.time.map(|time| time.seconds);
        ensure!(
            runs.iter().all(|run| time(run) == time(&runs[0])),
            "{}: `optimizer.time` holds for the whole experiment and cannot be swept\n\
             hint: run each with --set optimizer.time=... and its own --out",
            path.display()
        );
        ensure!(
            runs.iter().all(|run| run.spec.task == runs[0].spec.task),
            "{}: `[task]` cannot be swept, as errors in different labels cannot be compared\n\
             hint: run each with --set task.columns=... and its own --out; they share their features",
            path.display()
        );
        Ok(Self { name: super::stem(path), report: runs[0].spec.report.clone(), runs, tree, is_record })
    }

    /// Refuses the keys that have no effect on the data, which is given for each run.
    pub fn check_against(&self, data: &[DataSummary]) -> Result<()> {
        runs_of(&mut self.tree.clone(), self.is_record, data).map(drop)
    }

    /// One file that runs the same experiment. `relocate` is given each path with its key, and returns the new one.
    pub fn to_toml(&self, mut relocate: impl FnMut(&str, &Path) -> Result<String>) -> Result<String> {
        let mut tree = self.tree.clone();
        document::rewrite_paths(&mut tree, &mut relocate)?;
        let sweep = sweep::take_as_toml(&mut tree)?;
        Ok(toml::to_string(&tree.to_json())? + sweep.as_str())
    }
}

impl RunSpec {
    /// Settles what depends on the number of `images` to train and validate on.
    pub fn scale_to(&mut self, images: usize) {
        self.spec.scale_to(images);
        self.settings = self.spec.record();
    }
}

/// Resolves each cell, and takes the keys that none reads out of `tree`. `data` is empty until it has been read.
fn runs_of(tree: &mut Node, is_record: bool, data: &[DataSummary]) -> Result<Vec<RunSpec>> {
    let must_act = |key: &UnreadKey| !is_record || key.origin.is_option();
    let mut cells = sweep::cells(tree)?;
    let report_varies = cells[0].swept_values(&Value::Null).iter().any(|(key, _)| key.starts_with("report."));
    let sweep = &tree.at("sweep").unwrap_or(tree).origin;
    ensure!(!report_varies, sweep.error("`[report]` holds for the whole experiment and cannot be swept"));
    let count = cells.len();
    let (mut runs, mut twins) = (Vec::new(), HashMap::new());
    // For each key outside the sweep, the reason of each cell that does not read it.
    let mut unread_in: BTreeMap<Vec<String>, Vec<UnreadKey>> = BTreeMap::new();
    for cell in &mut cells {
        let data = data.get(runs.len());
        let resolved = resolve_without_unread(&mut cell.tree, |tree| {
            let specs = resolve::repeats(tree, sweep::MAX_RUNS / count)?;
            let unread = conditions::of_experiment(&specs[0], tree, data);
            Ok((specs, unread))
        });
        let (specs, unread) = if count > 1 { resolved.with_context(|| format!("in {}", cell.name)) } else { resolved }?;
        for key in unread.into_iter().chain(cell.replaced.drain(..)) {
            if tree.get(&key.path).is_some_and(|own| own.origin == key.origin) {
                unread_in.entry(key.path.clone()).or_default().push(key);
            } else if must_act(&key) {
                return Err(key.error_in_sweep(&cell.name));
            }
        }
        let identity = (cell.case, specs.len(), specs[0].fingerprint(data.map(|data| data.images)));
        if let Some(twin) = twins.insert(identity, cell.name.clone()).filter(|_| !is_record) {
            return Err(sweep::same_cells(tree, &twin, &cell.name));
        }
        runs.extend(repeats_of(cell, specs));
    }
    for (path, reasons) in unread_in.into_iter().filter(|(_, reasons)| reasons.len() == count) {
        if must_act(&reasons[0]) && !reasons.iter().any(|reason| reason.is_superseded) {
            return Err(reasons[0].error());
        }
        tree.remove(&path);
    }
    Ok(runs)
}

fn repeats_of(cell: &Cell, specs: Vec<Spec>) -> impl Iterator<Item = RunSpec> {
    let is_repeated = specs.len() > 1;
    specs.into_iter().enumerate().map(move |(repeat, spec)| {
        let settings = spec.record();
        let name = if is_repeated { format!("{} #{}", cell.name, repeat + 1) } else { cell.name.clone() };
        let swept = cell.swept_values(&settings);
        RunSpec { spec, name, cell: cell.name.clone(), repeat, swept, settings }
    })
}
