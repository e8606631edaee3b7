//! The `[few_shot]` table.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use engine_nn::few_shot::{MAX_SUPPORT, Method};
use engine_nn::head::Choices;
use engine_nn::network::Shape;
use schemars::JsonSchema;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, Serialize};

const DEFAULT_CONVOLUTIONS: [usize; 3] = [48, 64, 96];
const MAX_LAYERS: usize = 8;
const MAX_WIDTH: usize = 4096;
/// Support images times steps. The work of a task grows with its square.
const MAX_RANK: usize = 5000;

/// A person, or a value in a dataset's column.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a name such as \"11\"")]
pub enum Name {
    Text(String),
    Number(u64),
}

impl Name {
    /// The number 1 also names `01`.
    pub fn is(&self, value: &str) -> bool {
        match self {
            Self::Text(text) => text.trim() == value,
            Self::Number(number) => value.parse() == Ok(*number),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected the name of a method, or a list of them")]
enum Methods {
    One(#[schemars(with = "Method")] String),
    Many(#[schemars(with = "Vec<Method>")] Vec<String>),
}

/// Reads the names as text first, so that a wrong one gets an error that lists the right ones.
fn methods<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Method>, D::Error> {
    let names = match Methods::deserialize(deserializer)? {
        Methods::One(name) => vec![name],
        Methods::Many(names) => names,
    };
    names.into_iter().map(|name| Method::deserialize(name.to_lowercase().into_deserializer())).collect()
}

/// Trains the layers on another dataset first, such as 300W-LP with its many faces. It takes `[train]` and `[augment]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Pretraining {
    /// A dataset file. Without it there is no pretraining.
    pub data: Option<PathBuf>,
    /// Takes a seeded subset of this many images. 0 turns pretraining off.
    pub limit: usize,
    /// In place of `augment.views`.
    pub views: u32,
    /// In place of `train.epochs`.
    pub epochs: usize,
}

impl Default for Pretraining {
    fn default() -> Self {
        Self { data: None, limit: 6000, views: 4, epochs: 20 }
    }
}

impl Pretraining {
    /// The dataset file, unless there is no pretraining.
    pub fn data(&self) -> Option<&Path> {
        self.data.as_deref().filter(|_| self.limit > 0)
    }
}

/// Measures how well a model adapts to a new person from a few labelled images, which are called the support. The
/// adapted model is tested on other images of that person, the queries. Such an experiment has no search.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "FewShot")]
pub struct Settings {
    /// The groups of `data.train` that are only tested on. Default: the last quarter, by name.
    pub test_persons: Option<Vec<Name>>,
    /// The training persons are dealt into this many folds, each of which validates a model trained on the rest.
    pub folds: usize,
    /// How many persons are in one task.
    pub ways: Choices,
    /// How many support images each person has in a task.
    pub shots: Choices,
    /// The most query images of each person in a task.
    pub queries: usize,
    /// How many tasks each test person is in. A validation person is in a third as many.
    pub tasks: usize,
    /// Takes support images only from samples with these values in these columns, as in `{ series = "1" }`.
    pub support: BTreeMap<String, Name>,
    /// Takes query images only from samples with these values in these columns.
    pub query: BTreeMap<String, Name>,
    /// The methods to compare. The model keeps the one with the lowest validation error.
    #[serde(deserialize_with = "methods")]
    #[schemars(with = "Methods")]
    pub method: Vec<Method>,
    /// Channels of the convolutions on the features. Default: 48, 64 and 96 on a map, and none on a vector.
    pub convolutions: Option<Vec<usize>>,
    /// Widths of the dense layers that give the latent features.
    pub latent: Vec<usize>,
    /// Widths of the hidden layers of the learner, which is the part that gradient steps adapt.
    pub learner: Vec<usize>,
    /// How many gradient steps the learner takes on the support images.
    pub steps: usize,
    /// The size of a gradient step in meta-training, as the share of a lone image's error that it removes.
    pub inner_rate: f64,
    /// How many steps meta-training takes.
    pub episodes: usize,
    /// How many tasks are in one episode, which is one step of meta-training.
    pub batch_size: usize,
    /// Adam's learning rate in meta-training.
    pub learning_rate: f64,
    pub pretrain: Pretraining,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            test_persons: None,
            folds: 3,
            ways: Choices::One(1),
            shots: Choices::Many(vec![1, 5, 10]),
            queries: 100,
            tasks: 100,
            support: BTreeMap::new(),
            query: BTreeMap::new(),
            method: Method::ALL.to_vec(),
            convolutions: None,
            latent: vec![128],
            learner: vec![64],
            steps: 5,
            inner_rate: 0.1,
            episodes: 100,
            batch_size: 32,
            learning_rate: 1e-3,
            pretrain: Pretraining::default(),
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        let within = |key: &str, values: &[usize], least: usize, most: usize| {
            let outside = values.iter().find(|value| !(least..=most).contains(value));
            outside.map_or(Ok(()), |value| anyhow::bail!("`{key}` has {value}, but must be from {least} to {most}"))
        };
        let (ways, shots) = (self.ways(), self.shots());
        within("ways", &ways, 1, MAX_SUPPORT)?;
        within("shots", &shots, 1, MAX_SUPPORT)?;
        within("folds", &[self.folds], 2, 100)?;
        within("queries", &[self.queries], 1, 100_000)?;
        within("tasks", &[self.tasks], 1, 100_000)?;
        within("steps", &[self.steps], 1, 100)?;
        within("episodes", &[self.episodes], 1, 1_000_000)?;
        within("batch_size", &[self.batch_size], 1, 1024)?;
        within("pretrain.views", &[self.pretrain.views as usize], 1, 1000)?;
        within("pretrain.epochs", &[self.pretrain.epochs], 1, 10_000)?;
        let convolutions = self.convolutions.as_deref().unwrap_or_default();
        for (key, widths) in [("convolutions", convolutions), ("latent", &self.latent), ("learner", &self.learner)] {
            ensure!(widths.len() <= MAX_LAYERS, "`{key}` has more than {MAX_LAYERS} layers");
            within(key, widths, 1, MAX_WIDTH)?;
        }
        let persons = self.test_persons.as_ref().map_or(1, Vec::len);
        let lists = [("ways", ways.len()), ("shots", shots.len()), ("method", self.method.len())];
        for (key, length) in lists.into_iter().chain([("latent", self.latent.len()), ("test_persons", persons)]) {
            ensure!(length > 0, "`{key}` is empty");
        }
        for (key, rate) in [("inner_rate", self.inner_rate), ("learning_rate", self.learning_rate)] {
            ensure!(rate > 0.0 && rate <= 1.0, "`{key}` is {rate}, but must be above 0 and at most 1");
        }
        let support = ways[ways.len() - 1] * self.most_shots();
        ensure!(support <= MAX_SUPPORT, "`shots` times `ways` is {support}, but at most {MAX_SUPPORT}");
        ensure!(support * self.steps <= MAX_RANK, "`steps` times {support} support images is more than {MAX_RANK}");
        Ok(())
    }

    /// Rising.
    pub fn ways(&self) -> Vec<usize> {
        ordered(self.ways.values().iter().copied())
    }

    /// Rising.
    pub fn shots(&self) -> Vec<usize> {
        ordered(self.shots.values().iter().copied())
    }

    pub fn most_shots(&self) -> usize {
        self.shots.values().iter().copied().max().unwrap_or(0)
    }

    /// No adaptation first.
    pub fn methods(&self) -> Vec<Method> {
        ordered(self.method.iter().copied().chain([Method::None]))
    }

    /// The learner's dense layers, with the one that puts out the angles.
    pub fn learner_layers(&self) -> usize {
        self.learner.len() + 1
    }

    /// The channels of each convolution, on features of this shape.
    pub fn convolutions(&self, features: Shape) -> Vec<usize> {
        let default: &[usize] = if features.positions() > 1 { &DEFAULT_CONVOLUTIONS } else { &[] };
        self.convolutions.as_deref().unwrap_or(default).to_vec()
    }
}

fn ordered<T: Ord>(values: impl Iterator<Item = T>) -> Vec<T> {
    values.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}
