//! The `[optimizer]` table of an experiment file.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_BUDGET: usize = 1_000_000;
const MAX_POPULATION: usize = 10_000;
const MAX_BATCH: usize = 256;
const MAX_RUNGS: usize = 8;
const MAX_EVALUATIONS: usize = 1_000;

/// A search method.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OptimizerKind {
    /// Trains many candidates briefly and few for long, chosen by a model of what a long training will give.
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

    /// The keys that this kind takes beside those that all searches have.
    pub fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Bayes => &["warmup", "batch", "prune", "rungs"],
            Self::Ga => &["population", "tournament", "mutation", "sigma"],
            Self::CmaEs => &["population", "sigma"],
            Self::Pso => &["population", "inertia", "particle_pull", "global_pull"],
            Self::Bobyqa => &["starts", "evaluations", "radius"],
            Self::NsgaIi => &["population", "crossover", "mutation", "sigma"],
            Self::Random => &["population"],
            Self::List => &["genomes", "rungs"],
        }
    }
}

impl Display for OptimizerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A space that needs no `[space]` table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BuiltInSpace {
    /// The thesis' blocks, kernels and sizes.
    #[default]
    Thesis,
    /// The layers and their widths together with the training's settings, on a backbone or on pixels.
    Auto,
}

/// How candidates are proposed. A key whose description starts with some kinds may be set only with those kinds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Optimizer")]
pub struct Settings {
    /// The search method.
    pub kind: OptimizerKind,
    /// How many different candidates to train. One that is proposed again, or that breaks a constraint, does not count.
    /// `list` has no budget. Default: 200, and with `time` no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<usize>,
    /// How long the whole experiment may take, the final training included, such as "90min" or "8h". The engine shares
    /// it between the search and the final training, and equally between the runs of a sweep.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    /// The defaults of `[space]`.
    pub space: BuiltInSpace,
    /// Genomes to try first, which may lie outside the space. Default: built-in ones in the `auto` space, and else none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Vec<String>>,
    /// Stops after this many iterations, even with budget left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iterations: Option<usize>,
    /// Seeds the proposals. Default: the experiment's `seed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    /// bayes: candidates that start before the model takes over, at random but for `start`. Default: 24, or `batch` if
    /// more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warmup: Option<usize>,
    /// bayes: candidates that start side by side in each iteration. Raise it to fill many cores or a cluster. The
    /// default grows with the candidates so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<usize>,
    /// bayes: false trains every candidate in full. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prune: Option<bool>,
    /// bayes, list: the epochs, below `train.epochs`, at which a trial pauses to be compared, and from which it goes on
    /// with its saved weights. Default: a 27th, a ninth and a third of `train.epochs`, and none for a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rungs: Option<Vec<usize>>,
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

impl Settings {
    /// Checks that each key that the kind takes lies in its range.
    pub fn validate(&self) -> Result<(), String> {
        self.check("budget", self.budget, 1..=MAX_BUDGET)?;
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
        let rungs = self.rungs.as_deref().unwrap_or_default();
        if rungs.len() > MAX_RUNGS || rungs.contains(&0) || !rungs.is_sorted_by(|a, b| a < b) {
            return Err(format!("`optimizer.rungs` must be at most {MAX_RUNGS} rising epochs, such as [1, 3, 9]"));
        }
        if self.kind == OptimizerKind::List && self.genomes.as_ref().is_none_or(Vec::is_empty) {
            return Err("`optimizer.genomes` must name at least one genome when `kind` is \"list\"".to_owned());
        }
        Ok(())
    }

    /// The most candidates that the search will train.
    pub fn max_trainings(&self) -> usize {
        self.genomes.as_ref().map_or(self.budget(), Vec::len)
    }

    pub fn has_auto_space(&self) -> bool {
        self.space == BuiltInSpace::Auto && self.kind != OptimizerKind::List
    }

    pub fn budget(&self) -> usize {
        self.budget.unwrap_or(if self.time.is_some() { MAX_BUDGET } else { 200 })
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
