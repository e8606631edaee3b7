//! The `[fitness]` and `[constraints]` tables of an experiment file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ModelSize;

/// A component is a column of the trials table, so it cannot take the name of another one.
const RESERVED_NAMES: &[&str] = &[
    "run",
    "case",
    "repeat",
    "seed",
    "trial",
    "iteration",
    "genome",
    "status",
    "val_mae",
    "params",
    "mflops",
    "head_mb",
    "total_mb",
    "total_mflops",
    "fitness",
    "epochs",
    "samples",
];

/// What the search minimises: `val_mae * (mflops / target_mflops)^w`, times `value^weight` for each component.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Fitness")]
pub struct Settings {
    /// How much FLOPs count against error. At 0.06, twice the FLOPs must lower the error by 4.1%. At 0 only the error
    /// counts.
    pub w: f64,
    /// The MFLOPs at which the fitness equals the error. It scales all fitness values alike, and changes no ranking.
    pub target_mflops: f64,
    /// Which MFLOPs the formula and the Pareto front count. Default: `total` without a backbone, or where candidates
    /// differ in their layer or input size, and else `head`.
    pub flops: Option<Flops>,
    /// A rhai script whose result replaces the whole formula.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<PathBuf>,
    /// Further factors, by name. Each is a column of the trials table.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub component: BTreeMap<String, Component>,
    /// CSV files, by name, that scripts read as `tables.NAME`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tables: BTreeMap<String, PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            w: 0.06,
            target_mflops: 10.0,
            flops: None,
            script: None,
            component: BTreeMap::new(),
            tables: BTreeMap::new(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Flops {
    /// Those that the whole model executes, backbone included.
    Total,
    /// The nominal count of one head, as in the thesis.
    Head,
}

/// A factor of the fitness that a script computes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Component {
    /// A rhai script that gives a positive number; lower is better.
    pub script: PathBuf,
    /// The power to which the script's result is raised. At 0 it is recorded but does not count.
    #[serde(default = "Component::default_weight")]
    pub weight: f64,
}

impl Component {
    fn default_weight() -> f64 {
        1.0
    }
}

impl Settings {
    /// Checks the numbers and names, without opening a file.
    pub fn validate(&self) -> Result<()> {
        ensure!(self.w.is_finite(), "`fitness.w` must be a finite number, not {}", self.w);
        ensure_positive("fitness.target_mflops", self.target_mflops)?;
        for (name, Component { weight, .. }) in &self.component {
            ensure!(weight.is_finite(), "`fitness.component.{name}.weight` must be a finite number, not {weight}");
            ensure!(
                !RESERVED_NAMES.contains(&name.as_str()),
                "`fitness.component.{name}` has the name of a column of the trials table\nhint: call it `{name}_cost`"
            );
        }
        Ok(())
    }

    /// Those of a candidate's MFLOPs that count as its cost.
    pub fn counted(&self, head: f64, total: f64) -> f64 {
        if self.flops == Some(Flops::Total) { total } else { head }
    }

    /// The factor of the fitness that is known before training: the FLOPs term, or 1 if a script replaces it.
    pub fn cost_factor(&self, mflops: f64) -> f64 {
        if self.script.is_some() { 1.0 } else { (mflops / self.target_mflops).powf(self.w) }
    }
}

/// Limits that are checked before training. A candidate past one is recorded as infeasible and costs no budget.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Constraints {
    /// The most nominal MFLOPs of the head.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_mflops: Option<f64>,
    /// The most megabytes that the model file stores for the head, or for all the heads of an ensemble.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_mb: Option<f64>,
    /// The most MFLOPs that the whole model executes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_total_mflops: Option<f64>,
    /// The most megabytes that the model file stores for backbone and head together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_total_mb: Option<f64>,
    /// The most milliseconds that the whole model takes for one face, measured on one core of this machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_ms: Option<f64>,
}

impl Constraints {
    pub fn validate(&self) -> Result<()> {
        self.limits(&ModelSize::default()).try_for_each(|(key, limit, _)| ensure_positive(key, limit))
    }

    /// The sum of the shares by which `size` passes each limit; 0 if it is feasible.
    pub fn violation(&self, size: &ModelSize) -> f64 {
        self.limits(size).map(|(_, limit, value)| ((value - limit) / limit).max(0.0)).sum()
    }

    /// Says which limits `size` passes, for the message when no candidate is feasible.
    pub fn explain(&self, size: &ModelSize) -> String {
        let passed = self.limits(size).filter(|(_, limit, value)| value > limit);
        passed.map(|(key, limit, value)| format!("{value:.3} is over `{key}` = {limit}")).collect::<Vec<_>>().join(", ")
    }

    /// The key, the limit and the candidate's value of each limit that is set.
    fn limits(&self, size: &ModelSize) -> impl Iterator<Item = (&'static str, f64, f64)> + use<> {
        let all = [
            ("constraints.max_mflops", self.max_mflops, size.mflops),
            ("constraints.max_mb", self.max_mb, size.mb),
            ("constraints.max_total_mflops", self.max_total_mflops, size.total_mflops),
            ("constraints.max_total_mb", self.max_total_mb, size.total_mb),
            ("constraints.max_ms", self.max_ms, size.ms.unwrap_or(0.0)),
        ];
        all.into_iter().filter_map(|(key, limit, value)| Some((key, limit?, value)))
    }
}

fn ensure_positive(key: &str, value: f64) -> Result<()> {
    ensure!(value.is_finite() && value > 0.0, "`{key}` must be a positive number, not {value}");
    Ok(())
}
