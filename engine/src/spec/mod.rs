//! Experiment and dataset files: from TOML, through `extends`, `--set` and sweeps, to typed settings.

mod dataset;
mod document;
mod resolve;
pub mod schema;
mod settings;
mod sweep;
mod tree;
mod typed;

use std::path::Path;

use anyhow::{Context, Result, ensure};
pub use dataset::{DatasetFile, load_dataset};
pub use document::settings_from_options;
pub use resolve::{Data, Final, Spec, parse_genome};
use serde_json::Value;
pub use settings::{Rerank, Validation};
use tree::Node;

use crate::results;

/// An experiment file, with its sweep and repeats spelled out.
pub struct Experiment {
    /// The file's name, without its ending.
    pub name: String,
    pub runs: Vec<Run>,
    /// The file merged with those that it extends and with `--set`.
    tree: Node,
}

/// One cell of a sweep, in one repeat.
pub struct Run {
    /// What the manifest says of it.
    pub info: results::Run,
    pub spec: Spec,
}

impl Experiment {
    /// Reads and checks a file. `sets` are the `KEY=VALUE` of `--set`.
    pub fn load(path: &Path, sets: &[String]) -> Result<Self> {
        let tree = document::load(path, sets)?;
        let cells = sweep::cells(&tree)?;
        let mut runs = Vec::new();
        for cell in &cells {
            let resolved = resolve::repeats(&cell.tree, sweep::MAX_RUNS / cells.len());
            let specs = if cells.len() > 1 { resolved.with_context(|| format!("in {}", cell.name)) } else { resolved }?;
            let is_repeated = specs.len() > 1;
            for (repeat, spec) in specs.into_iter().enumerate() {
                let settings = json_of(&spec);
                let name = if is_repeated { format!("{} #{}", cell.name, repeat + 1) } else { cell.name.clone() };
                let swept = cell.swept_values(&settings);
                let info =
                    results::Run { name, cell: cell.name.clone(), repeat, swept, settings, ..Default::default() };
                runs.push(Run { info, spec });
            }
        }
        let slurm_varies = runs.iter().any(|run| run.spec.slurm != runs[0].spec.slurm);
        ensure!(!slurm_varies, "{}: `[slurm]` holds for the whole experiment and cannot be swept", path.display());
        Ok(Self { name: stem(path), runs, tree })
    }

    /// One file that runs the same experiment. `relocate` is given each path with its key, and returns the new one.
    pub fn to_toml(&self, mut relocate: impl FnMut(&str, &Path) -> Result<String>) -> Result<String> {
        let mut tree = self.tree.clone();
        document::rewrite_paths(&mut tree, &mut relocate)?;
        Ok(toml::to_string(&tree.to_json())?)
    }
}

/// Settings as JSON. It goes through text, so that an `f32` keeps the digits that it was written with.
pub fn json_of(settings: &impl serde::Serialize) -> Value {
    serde_json::to_vec(settings).and_then(|text| serde_json::from_slice(&text)).expect("settings have a JSON form")
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}
