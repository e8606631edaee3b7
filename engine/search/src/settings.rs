//! The `[optimizer]` table of an experiment file.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_BUDGET: usize = 1_000_000;
const MAX_POPULATION: usize = 10_000;
const MAX_BATCH: usize = 256;
const MAX_EVALUATIONS: usize = 1_000;

/// A search method.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OptimizerKind {
    /// Learns a model of the error, adds the known FLOPs term, and stops poor candidates early.
    #[default]
    Bayes,
    /// The thesis' genetic algorithm: the better half survives, and children are mutated tournament winners.
    Ga,
    /// Covariance matrix adaptation evolution strategy.
    CmaEs,
    /// Particle swarm optimisation.
    Pso,
    /// Powell's trust-region method, from several random starts.
    Bobyqa,
    /// NSGA-II, which searches for the whole front of error against FLOPs.
    NsgaIi,
    /// Uniform random sampling.
    Random,
    /// Trains the given `genomes`.
    List,
}

impl OptimizerKind {
    pub const ALL: &[Self] =
        &[Self::Bayes, Self::Ga, Self::CmaEs, Self::Pso, Self::Bobyqa, Self::NsgaIi, Self::Random, Self::List];

    /// The keys that this kind takes beside `kind`, `budget`, `iterations` and `seed`.
    pub fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Bayes => &["warmup", "batch", "prune"],
            Self::Ga => &["population", "tournament", "mutation", "sigma"],
            Self::CmaEs => &["population", "sigma"],
            Self::Pso => &["population", "inertia", "particle_pull", "global_pull"],
            Self::Bobyqa => &["starts", "evaluations", "radius"],
            Self::NsgaIi => &["population", "crossover", "mutation", "sigma"],
            Self::Random => &["population"],
            Self::List => &["genomes"],
        }
    }
}

impl Display for OptimizerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How candidates are proposed. A key whose description starts with some kinds may be set only with those kinds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Optimizer")]
pub struct Settings {
    /// The search method.
    pub kind: OptimizerKind,
    /// How many different candidates to train. One that is proposed again, or that breaks a constraint, does not count.
    /// `list` has no budget.
    pub budget: usize,
    /// Stops after this many iterations, even with budget left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iterations: Option<usize>,
    /// Seeds the proposals. Default: the experiment's `seed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    /// bayes: random candidates that train in full before the model takes over. Default: 12, or `batch` if more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warmup: Option<usize>,
    /// bayes: candidates that train side by side. Raise it to fill many cores or a cluster. Default: a third of
    /// the candidates so far, from 4 up to 16.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<usize>,
    /// bayes: stops a training once it is unlikely to end among the three fittest. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prune: Option<bool>,
    /// ga, cma-es, pso, nsga-ii, random: the size of a generation. Default: 10, and 20 for nsga-ii.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub population: Option<usize>,
    /// ga: how many individuals compete to be a parent. Default: 3.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tournament: Option<usize>,
    /// ga, nsga-ii: the chance that a gene of a child mutates. Default: 0.3, and 0.2 for nsga-ii.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mutation: Option<f64>,
    /// ga, nsga-ii: the deviation of a mutation. cma-es: the first step size. A gene spans 0 to 1. Default: 0.3.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sigma: Option<f64>,
    /// nsga-ii: the chance that a child mixes two parents. Default: 0.9.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crossover: Option<f64>,
    /// pso: the share of its velocity that a particle keeps. Default: 0.5.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inertia: Option<f64>,
    /// pso: the attraction to a particle's own best position. Default: 0.4.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub particle_pull: Option<f64>,
    /// pso: the attraction to the swarm's best position. Default: 0.6.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub global_pull: Option<f64>,
    /// bobyqa: random starts that run side by side. Default: 4.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub starts: Option<usize>,
    /// bobyqa: after this many proposals, repeated ones included, it starts again from a new random point. Default: 50.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evaluations: Option<usize>,
    /// bobyqa: the first trust-region radius, at most 0.5. Default: 0.3.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub radius: Option<f64>,
    /// list: the genomes to train, which may lie outside the space.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub genomes: Option<Vec<String>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            kind: OptimizerKind::default(),
            budget: 200,
            iterations: None,
            seed: None,
            warmup: None,
            batch: None,
            prune: None,
            population: None,
            tournament: None,
            mutation: None,
            sigma: None,
            crossover: None,
            inertia: None,
            particle_pull: None,
            global_pull: None,
            starts: None,
            evaluations: None,
            radius: None,
            genomes: None,
        }
    }
}

impl Settings {
    /// Checks that each key that the kind takes lies in its range.
    pub fn validate(&self) -> Result<(), String> {
        self.check("budget", Some(self.budget), 1..=MAX_BUDGET)?;
        self.check("iterations", self.iterations, 1..=MAX_BUDGET)?;
        self.check("warmup", self.warmup, 2..=MAX_POPULATION)?;
        self.check("batch", self.batch, 1..=MAX_BATCH)?;
        self.check("population", self.population, 2..=MAX_POPULATION)?;
        self.check("tournament", self.tournament, 1..=self.population())?;
        self.check("mutation", self.mutation, 0.0..=1.0)?;
        self.check("sigma", self.sigma, 0.001..=10.0)?;
        self.check("crossover", self.crossover, 0.0..=1.0)?;
        self.check("inertia", self.inertia, 0.0..=1.0)?;
        self.check("particle_pull", self.particle_pull, 0.0..=4.0)?;
        self.check("global_pull", self.global_pull, 0.0..=4.0)?;
        self.check("starts", self.starts, 1..=MAX_POPULATION)?;
        self.check("evaluations", self.evaluations, 1..=MAX_EVALUATIONS)?;
        self.check("radius", self.radius, 0.001..=0.5)?;
        if self.kind == OptimizerKind::List && self.genomes.as_ref().is_none_or(Vec::is_empty) {
            return Err("`optimizer.genomes` must name at least one genome when `kind` is \"list\"".to_owned());
        }
        Ok(())
    }

    /// The most candidates that the search will train.
    pub fn max_trainings(&self) -> usize {
        self.genomes.as_ref().map_or(self.budget, Vec::len)
    }

    pub(crate) fn population(&self) -> usize {
        self.population.unwrap_or(if self.kind == OptimizerKind::NsgaIi { 20 } else { 10 })
    }

    pub(crate) fn sigma(&self) -> f64 {
        self.sigma.unwrap_or(0.3)
    }

    fn check<T: PartialOrd + Display>(
        &self,
        key: &str,
        value: Option<T>,
        range: RangeInclusive<T>,
    ) -> Result<(), String> {
        let Some(value) = value else { return Ok(()) };
        let is_taken = ["budget", "iterations"].contains(&key) || self.kind.keys().contains(&key);
        if !is_taken || range.contains(&value) {
            return Ok(());
        }
        Err(format!("`optimizer.{key}` must be from {} to {}, not {value}", range.start(), range.end()))
    }
}
