//! An experiment as one graph of stages, in which what several runs have in common is one node.

mod builder;
mod execute;
mod few_shot;
mod forecast;
mod room;
mod search;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use builder::Builder;
use engine_runtime::key::Key;
pub use execute::Outputs;
pub use forecast::{Forecast, History, StageForecast, Status};
use petgraph::dot::{Config, Dot};
use petgraph::graph::{DiGraph, NodeIndex};
use serde_json::Value;

use crate::backbone::Frozen;
use crate::data::{Data, Part, Split};
use crate::jobs::{FeatureSet, Profile, Workshop};
use crate::results;
use crate::spec::Experiment;
use crate::stages::Stage;

pub struct Plan {
    pub experiment: Experiment,
    pub profile: Profile,
    /// An edge leads from a stage to one that needs it. Each node comes after those that it needs.
    pub graph: DiGraph<Node, ()>,
    /// One for each run of the experiment.
    pub runs: Vec<PlannedRun>,
    /// By the path that the experiment names them with.
    pub datasets: BTreeMap<PathBuf, Arc<Data>>,
    /// The hash of each dataset, weights file and fitness formula.
    pub inputs: BTreeMap<String, Key>,
    /// The least that the model files take. Each holds its backbone.
    model_bytes: u64,
}

pub struct Node {
    pub name: String,
    /// The hash of the facts and of the keys of the stages before it.
    pub key: Key,
    /// The settings and hashes that it depends on, by dotted name.
    pub facts: BTreeMap<String, Value>,
    pub stage: Stage,
}

pub struct PlannedRun {
    /// Every stage that it needs, each after those that it needs itself.
    pub nodes: Vec<NodeIndex>,
    pub split: Arc<Split>,
    pub tests: Vec<Arc<Part>>,
    /// What a few-shot run trains on before its persons.
    pub pretraining: Option<Arc<Part>>,
    pub backbone: Frozen,
    /// The plain features of the first part of the validation data. A few-shot run has no such part.
    pub validation: Option<FeatureSet>,
}

/// Where datasets are looked for, before the folder of their own file.
#[derive(Default)]
pub struct DataFolders<'a> {
    pub data_dir: Option<&'a Path>,
    /// By the dataset's name, for when `data_dir` does not have it.
    pub known: BTreeMap<String, PathBuf>,
}

impl Plan {
    /// Reads and checks all that the experiment names, so that a mistake shows before any work is done.
    pub fn new(experiment: Experiment, folders: &DataFolders, profile: Profile, workshop: &Workshop) -> Result<Self> {
        let mut builder = Builder::new(folders, &profile, workshop);
        let runs = experiment.runs.iter().map(|run| match &run.spec.few_shot {
            Some(settings) => builder.few_shot_run(run, settings),
            None => builder.search_run(run),
        });
        let runs = runs.collect::<Result<Vec<_>>>()?;
        let model_bytes = builder.model_bytes();
        let (graph, datasets, inputs) = builder.finish();
        Ok(Self { experiment, profile, graph, runs, datasets, inputs, model_bytes })
    }

    /// The stages, as a manifest records them.
    pub fn stages(&self) -> Vec<results::Stage> {
        let record = |node: &Node| results::Stage { name: node.name.clone(), key: node.key, facts: node.facts.clone() };
        self.graph.node_weights().map(record).collect()
    }

    /// The graph in Graphviz's language.
    pub fn to_dot(&self) -> String {
        let names = self.graph.map(|_, node| node.name.as_str(), |_, ()| "");
        Dot::with_config(&names, &[Config::EdgeNoLabel]).to_string()
    }
}
