//! What running a plan would take: which stages are cached, why the others are not, and their time and disk.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use engine_runtime::{files, units};
use petgraph::Direction;
use petgraph::graph::NodeIndex;
use serde::Serialize;
use serde_json::Value;

use super::{Node, Plan};
use crate::executor::{Executor, NotCached, Rates};
use crate::jobs::{TrainingJob, Workshop};
use crate::results::{self, Manifest, text_of};
use crate::stages::{Output, Search, Stage};

/// About what a trial's learning curve takes on disk, with the file system's rounding.
const TRIAL_BYTES: u64 = 4096;
/// About the most that a trained head takes.
const HEAD_BYTES: u64 = 10_000_000;

#[derive(Debug, Serialize)]
pub struct Forecast {
    pub stages: Vec<StageForecast>,
    pub seconds: f64,
    /// What the cache will grow by.
    pub bytes: u64,
    pub free_bytes: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct StageForecast {
    pub stage: &'static str,
    pub name: String,
    pub status: Status,
    /// What it does.
    pub detail: String,
    /// Why it is not cached.
    pub reason: Option<String>,
    pub seconds: f64,
    pub bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Cached,
    /// Some of its jobs are cached.
    Partial,
    Pending,
}

impl Plan {
    /// Replays the plan over the store as far as that goes. `previous` is the last run into the same folder, and
    /// `width` the number of jobs that can run at once.
    pub fn forecast(&self, workshop: &Workshop, previous: Option<&Manifest>, width: usize) -> Result<Forecast> {
        let rates = Rates::recall(&workshop.store, &self.profile);
        let history = History::new(previous);
        let mut outputs: Vec<Option<Output>> = Vec::new();
        let mut stages = Vec::new();
        for index in self.graph.node_indices() {
            let node = &self.graph[index];
            let executor = Executor::dry(workshop);
            let output = self.replay(index, &outputs, &executor)?;
            let mut stage = self.estimate(index, output.is_some(), executor.hits(), rates, workshop);
            stage.seconds /= width as f64;
            if stage.status != Status::Cached && !matches!(node.stage, Stage::Report) {
                stage.reason = Some(history.reason(node));
            }
            outputs.push(output);
            stages.push(stage);
        }
        Ok(Forecast {
            seconds: stages.iter().map(|stage| stage.seconds).sum(),
            bytes: stages.iter().map(|stage| stage.bytes).sum(),
            free_bytes: files::free_bytes(workshop.store.folder()),
            stages,
        })
    }

    /// A stage's output, if the store has all that it would ask for.
    fn replay(&self, index: NodeIndex, outputs: &[Option<Output>], executor: &Executor) -> Result<Option<Output>> {
        // Features are not opened, since a trial that is cached does not need them.
        if matches!(self.graph[index].stage, Stage::Features(_)) {
            return Ok(Some(Output::default()));
        }
        let inputs =
            self.graph.neighbors_directed(index, Direction::Incoming).map(|input| outputs[input.index()].as_ref());
        let Some(inputs) = inputs.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let replayed = self.run_stage(index, &inputs, executor).inspect_err(|error| {
            if !error.is::<NotCached>() {
                tracing::warn!("{} will fail: {error:#}", self.graph[index].name);
            }
        });
        Ok(replayed.ok())
    }

    /// The seconds are those of one job at a time.
    fn estimate(
        &self,
        index: NodeIndex,
        replayed: bool,
        hits: usize,
        rates: Rates,
        workshop: &Workshop,
    ) -> StageForecast {
        let node = &self.graph[index];
        let mut stage = StageForecast {
            stage: node.stage.kind(),
            name: node.name.clone(),
            status: match (replayed, hits) {
                (true, _) => Status::Cached,
                (false, 0) => Status::Pending,
                (false, _) => Status::Partial,
            },
            detail: String::new(),
            reason: None,
            seconds: 0.0,
            bytes: 0,
        };
        let mut train = |search: &Search, count: usize, job: &dyn Fn(_) -> TrainingJob, bytes_each: u64| {
            let left = if replayed { 0 } else { count.saturating_sub(hits) };
            let genomes = search.typical_genomes().into_iter().filter(|_| left > 0);
            let seconds: Vec<f64> = genomes.map(|genome| rates.seconds(&job(genome).outline())).collect();
            stage.seconds = left as f64 * seconds.iter().fold(0.0, |sum, one| sum + one / seconds.len() as f64);
            stage.bytes = left as u64 * bytes_each;
        };
        stage.detail = match &node.stage {
            Stage::Dataset(data) => units::count(data.dataset.samples.len(), "image"),
            Stage::Features(features) => {
                let jobs = features.jobs();
                let missing: Vec<_> =
                    jobs.iter().map(|job| (job, job.missing_bytes(workshop))).filter(|job| job.1 > 0).collect();
                stage.status = match missing.len() {
                    0 => Status::Cached,
                    count if count < jobs.len() => Status::Partial,
                    _ => Status::Pending,
                };
                stage.seconds = missing.iter().fold(0.0, |sum, (job, _)| sum + rates.seconds(&job.outline()));
                stage.bytes = missing.iter().map(|(_, bytes)| bytes).sum();
                let layers: Vec<_> = features.sets.iter().map(|set| set.layer.as_str()).collect();
                let views = units::count(features.extraction.views(), "view");
                format!("{} x {views}, {}", units::count(features.part.indices.len(), "image"), layers.join(" "))
            }
            Stage::Search(search) => {
                train(search, search.max_trainings(), &|genome| search.trial(genome), TRIAL_BYTES);
                format!("{}, {hits} of at most {} trials cached", search.optimizer.kind, search.max_trainings())
            }
            Stage::Rank(rank) => {
                train(&rank.search, rank.max_trainings(), &|genome| rank.search.trial(genome), TRIAL_BYTES);
                units::count(rank.max_trainings(), "further training")
            }
            Stage::Final(training) => {
                if let Some(search) = self.search_before(index) {
                    train(search, training.settings.ensemble, &|genome| training.jobs(genome).remove(0), HEAD_BYTES);
                }
                let epochs = units::count(training.settings.train.epochs, "epoch");
                if training.settings.ensemble > 1 {
                    format!("{} heads x {epochs}", training.settings.ensemble)
                } else {
                    epochs
                }
            }
            Stage::Test(test) => units::count(test.part.indices.len(), "image"),
            Stage::FewShot(few_shot) => {
                if let Some(job) = few_shot.training().filter(|_| !replayed) {
                    (stage.seconds, stage.bytes) = (rates.seconds(&job.outline()), HEAD_BYTES);
                }
                few_shot.detail()
            }
            Stage::Report => {
                stage.status = Status::Pending;
                "written by every run".to_owned()
            }
            _ => String::new(),
        };
        stage
    }

    fn search_before(&self, index: NodeIndex) -> Option<&Search> {
        self.graph.neighbors_directed(index, Direction::Incoming).find_map(|input| match &self.graph[input].stage {
            Stage::Rank(rank) => Some(&*rank.search),
            _ => None,
        })
    }
}

/// The stages of an earlier run, to say what has changed since.
pub struct History<'a> {
    by_name: HashMap<&'a str, Vec<&'a results::Stage>>,
    first_of_kind: HashMap<&'a str, &'a results::Stage>,
}

impl<'a> History<'a> {
    pub fn new(previous: Option<&'a Manifest>) -> Self {
        let mut history = Self { by_name: HashMap::new(), first_of_kind: HashMap::new() };
        for stage in previous.iter().flat_map(|manifest| &manifest.stages) {
            history.by_name.entry(&stage.name).or_default().push(stage);
            history.first_of_kind.entry(stage.name.split(' ').next().unwrap_or_default()).or_insert(stage);
        }
        history
    }

    /// How `node` differs from the earlier stage that is most like it, if there was one of its kind.
    pub fn changes(&self, node: &Node) -> Option<Vec<String>> {
        let namesakes = self.by_name.get(node.name.as_str()).cloned();
        let earlier = namesakes.or_else(|| Some(vec![*self.first_of_kind.get(node.stage.kind())?]))?;
        earlier.into_iter().map(|stage| differences(&stage.facts, &node.facts)).min_by_key(Vec::len)
    }

    fn reason(&self, node: &Node) -> String {
        let ran_before =
            || self.by_name.get(node.name.as_str()).is_some_and(|all| all.iter().any(|old| old.key == node.key));
        match self.changes(node) {
            None => "not computed yet".to_owned(),
            Some(changes) if !changes.is_empty() => changes.join("; "),
            Some(_) if ran_before() => "not in this cache".to_owned(),
            Some(_) => "a stage before it changed".to_owned(),
        }
    }
}

fn differences(old: &BTreeMap<String, Value>, new: &BTreeMap<String, Value>) -> Vec<String> {
    /// Hashes and long lists say nothing when they are printed.
    const MAX_SHOWN: usize = 32;
    let names: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let changed = names.into_iter().filter(|name| old.get(*name) != new.get(*name));
    let describe = |name: &String| {
        let [before, after] = [old, new].map(|facts| match facts.get(name) {
            None | Some(Value::Null) => "unset".to_owned(),
            Some(value) => text_of(value),
        });
        if name == "code" {
            "the engine's code changed".to_owned()
        } else if before.len().max(after.len()) > MAX_SHOWN {
            format!("{name} changed")
        } else {
            format!("{name}: {before} -> {after}")
        }
    };
    changed.map(describe).collect()
}
