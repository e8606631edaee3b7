//! Fitness: the thesis' formula, scripted components and whole formulas, and the constraints.

mod candidate;
mod script;
mod settings;
mod table;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
pub use candidate::{Architecture, LayerSummary, ModelSize, Training};
use engine_task::Task;
use rhai::{Dynamic, Map};
pub use script::{Code, Rejection};
use script::{Sandbox, Script};
pub use settings::{Component, Constraints, Flops, Settings};

/// A candidate's fitness; lower is better.
#[derive(Debug, Clone, PartialEq)]
pub struct FitnessScore {
    /// Always finite.
    pub fitness: f64,
    /// Each component's value, before its weight.
    pub components: BTreeMap<String, f64>,
}

/// A `[fitness]` table with its scripts compiled and its tables read. Threads can share it.
pub struct Fitness {
    task: Task,
    settings: Settings,
    /// Only where there are scripts, since a sweep loads hundreds of plain formulas.
    scripts: Option<Scripts>,
    digest: blake3::Hash,
}

struct Scripts {
    sandbox: Sandbox,
    formula: Option<Script>,
    components: BTreeMap<String, Script>,
    tables: Dynamic,
    code: Code,
}

impl Fitness {
    /// Validates the settings, whose paths must already be resolved, and reads the files that they name.
    pub fn load(settings: &Settings, task: &Task) -> Result<Self> {
        settings.validate()?;
        let mut hasher = blake3::Hasher::new();
        let mut hash = |role: &str, content: &str| {
            hasher.update(format!("{role:?} {content:?}\n").as_bytes());
        };
        hash("formula", &format!("{} {} {:?}", settings.w, settings.target_mflops, settings.flops));
        let is_scripted = settings.script.is_some() || !settings.component.is_empty();
        let scripts = is_scripted.then(|| Scripts::load(settings, task, &mut hash)).transpose()?;
        Ok(Self { task: task.clone(), settings: settings.clone(), scripts, digest: hasher.finalize() })
    }

    /// Changes with whatever can change a score, but not with a file's place or a script's comments.
    pub fn digest(&self) -> blake3::Hash {
        self.digest
    }

    /// Scores a real architecture with made-up errors, so that a faulty script fails before anything is trained.
    pub fn check_before_training(&self, architecture: &Architecture, epochs: usize, has_roll: bool) -> Result<()> {
        let curve: Vec<f64> = (0..epochs).rev().map(|epochs_left| 5.0 + 0.5 * epochs_left as f64).collect();
        let mut parts = vec![Some(0.5); self.task.part_names().len()];
        if matches!(self.task, Task::Pose { .. }) {
            parts = vec![Some(4.0), Some(6.0), has_roll.then_some(5.0)];
        }
        let training = Training { score: engine_task::Score { error: 5.0, parts }, train_loss: curve.clone(), curve };
        self.score(architecture, &training).map(drop).or_else(|error| error.downcast::<Rejection>().map(drop))
    }

    pub fn has_scripts(&self) -> bool {
        self.scripts.is_some()
    }

    /// Whether candidates must be timed for a script.
    pub fn reads_ms(&self) -> bool {
        self.scripts.as_ref().is_some_and(|scripts| scripts.code.uses_builtin("ms"))
    }

    pub fn can_reject(&self) -> bool {
        self.scripts.as_ref().is_some_and(|scripts| scripts.code.uses_builtin("reject"))
    }

    /// The reason of a script that rejects a candidate before it reads anything that training decides.
    pub fn rejects_untrained(&self, architecture: &Architecture) -> Option<String> {
        let scripts = self.scripts.as_ref().filter(|_| self.can_reject())?;
        let mut variables = variables::of_architecture(architecture);
        variables::add_settings(&mut variables, &self.settings, &scripts.tables);
        let mut all = scripts.components.values().chain(&scripts.formula);
        all.find_map(|script| Some(scripts.sandbox.run(script, &variables).err()?.downcast::<Rejection>().ok()?.0))
    }

    /// The formula without any script.
    pub fn plain_score(&self, architecture: &Architecture, training: &Training) -> FitnessScore {
        let mflops = self.settings.counted(architecture.size.mflops, architecture.size.total_mflops);
        FitnessScore { fitness: training.score.error * self.settings.cost_factor(mflops), components: BTreeMap::new() }
    }

    /// The fitness of a candidate that trained without diverging. The error may be a [`Rejection`].
    pub fn score(&self, architecture: &Architecture, training: &Training) -> Result<FitnessScore> {
        let mut score = self.plain_score(architecture, training);
        if let Some(scripts) = &self.scripts {
            scripts.apply(&self.settings, variables::of_candidate(&self.task, architecture, training), &mut score)?;
        }
        ensure!(
            score.fitness.is_finite(),
            "the fitness of {} is {}, not a finite number\nhint: use a smaller `fitness.w` or smaller weights",
            architecture.genome,
            score.fitness
        );
        Ok(score)
    }
}

impl Scripts {
    fn load(settings: &Settings, task: &Task, hash: &mut impl FnMut(&str, &str)) -> Result<Self> {
        let mut sandbox = Sandbox::new();
        let mut tables = Map::new();
        for (name, path) in &settings.tables {
            let rows = table::read(path).with_context(|| format!("cannot read `fitness.tables.{name}`"))?;
            hash(&format!("table {name}"), &format!("{rows:?}"));
            tables.insert(name.into(), rows.into());
        }
        let mut components = BTreeMap::new();
        for (name, component) in &settings.component {
            let script = sandbox.compile(&component.script, &variables::names(task, false))?;
            hash(&format!("component {name} {}", component.weight), script.code());
            components.insert(name.clone(), script);
        }
        let formula =
            settings.script.as_ref().map(|path| sandbox.compile(path, &variables::names(task, true))).transpose()?;
        if let Some(script) = &formula {
            hash("script", script.code());
        }
        Ok(Self { sandbox, formula, components, tables: tables.into(), code: Code::of(settings)? })
    }

    fn apply(&self, settings: &Settings, mut variables: Map, score: &mut FitnessScore) -> Result<()> {
        variables::add_settings(&mut variables, settings, &self.tables);
        for (name, script) in &self.components {
            let value = self.sandbox.run_component(script, &variables)?;
            score.fitness *= value.powf(settings.component[name].weight);
            score.components.insert(name.clone(), value);
        }
        if let Some(script) = &self.formula {
            variables::add_components(&mut variables, &score.components);
            score.fitness = self.sandbox.run(script, &variables)?;
        }
        Ok(())
    }
}
