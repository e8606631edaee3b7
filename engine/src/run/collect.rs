//! From the outputs of a plan's stages to the tables and models of its runs.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use engine_model::file::{Info, Model, TrainingData};
use engine_runtime::files;
use engine_runtime::key::Key;
use engine_runtime::memo::Memo;

use crate::data::{Part, images_in};
use crate::few_shot::{Calibration, Tested};
use crate::jobs::Workshop;
use crate::plan::{Outputs, Plan, PlannedRun};
use crate::results::{AngleRow, Run, Tables, best_run};
use crate::spec::RunInfo;
use crate::stages::{Head, Output, Product};

#[derive(Default)]
pub struct Collected {
    pub runs: Vec<Run>,
    pub tables: Tables,
    /// What each few-shot run left, by its place in `runs`.
    pub tested: Vec<(usize, Arc<Tested>)>,
    models: Vec<FinalModel>,
    /// The place in `models` of each final training.
    model_numbers: HashMap<Key, usize>,
}

struct FinalModel {
    name: String,
    /// Of its weights in the store.
    members: Vec<Key>,
    /// Where the head takes over from the frozen backbone, unless that is simply `backbone.layer`.
    layer: Option<String>,
    genome: String,
    calibration: Option<Calibration>,
    /// The first run that trained it.
    run: usize,
}

impl Collected {
    pub fn new(plan: &Plan, mut outputs: Outputs) -> Self {
        let mut collected = Self::default();
        let mut listed = HashSet::new();
        for (run, planned) in plan.experiment.runs.iter().zip(&plan.runs) {
            let mut train_data: Vec<_> = planned.split.train.iter().map(|part| part.data.name().to_owned()).collect();
            train_data.dedup();
            let RunInfo { name, cell, repeat, swept, settings } = run.info.clone();
            let mut info = Run {
                name,
                cell,
                repeat,
                swept,
                settings,
                train_data,
                train_images: images_in(&planned.split.train),
                validation_images: images_in(&planned.split.validation),
                failure: None,
            };
            let mut tables = Tables { angles: angles(planned, &mut listed), ..Tables::default() };
            for node in &planned.nodes {
                match &mut outputs[node.index()] {
                    Ok(output) => collected.take(output, &mut tables),
                    Err(failure) => drop(info.failure.get_or_insert_with(|| failure.clone())),
                }
            }
            // The search starts a summary, and only the ranking knows its winner.
            tables.summary.retain(|row| !row.genome.is_empty());
            for row in &mut tables.summary {
                row.test_mae = tables.tests.iter().find(|test| test.rank == 1).map(|test| test.mae);
                row.model = planned.nodes.iter().find_map(|node| collected.winner_in(&outputs[node.index()]));
            }
            collected.tables.append(&info.name, &tables);
            collected.runs.push(info);
        }
        collected
    }

    /// Adds a stage's rows to those of the run being collected. To any later run, the stage's work was cached.
    fn take(&mut self, output: &mut Output, tables: &mut Tables) {
        if let Product::Head(head) = &output.product {
            let name = self.model(&head.members, Some(head.layer.clone()), head.genome.to_string(), None);
            output.tables.tests.iter_mut().for_each(|row| row.model.clone_from(name));
            output.tables.predictions.iter_mut().for_each(|row| row.model.clone_from(name));
        }
        if let Product::Tested(tested) = &output.product {
            self.tested.push((self.runs.len(), tested.clone()));
            let name = self.model(&[tested.head], None, tested.design.clone(), tested.calibration.clone());
            let rows = &mut output.tables.few_shot;
            let fewest_ways = rows.iter().map(|row| row.ways).min();
            let deciding = rows.iter_mut().filter(|row| row.chosen && Some(row.ways) == fewest_ways);
            deciding.for_each(|row| row.model = Some(name.clone()));
        }
        tables.append("", &output.tables);
        output.tables.timings.iter_mut().for_each(|row| (row.cached, row.seconds) = (true, 0.0));
    }

    /// The name of a model, which is new unless an earlier stage gave the same.
    fn model(
        &mut self,
        members: &[Key],
        layer: Option<String>,
        genome: String,
        calibration: Option<Calibration>,
    ) -> &String {
        let identity = identity(members, calibration.as_ref());
        let number = *self.model_numbers.entry(identity).or_insert(self.models.len());
        if number == self.models.len() {
            let name = format!("model-{:03}", number + 1);
            self.models.push(FinalModel {
                name,
                members: members.to_vec(),
                layer,
                genome,
                calibration,
                run: self.runs.len(),
            });
        }
        &self.models[number].name
    }

    fn winner_in(&self, output: &Result<Output, String>) -> Option<String> {
        let Product::Head(Head { members, rank: 1, .. }) = &output.as_ref().ok()?.product else { return None };
        Some(self.models[self.model_numbers[&identity(members, None)]].name.clone())
    }

    /// The first failure, if no run got far enough to have anything to show.
    pub fn total_failure(&self) -> Option<&str> {
        let is_empty = self.runs.iter().all(|run| run.failure.is_some()) && self.tables.trials.is_empty();
        self.runs[0].failure.as_deref().filter(|_| is_empty)
    }

    /// The place in `runs` of the run that gives `best.safetensors`.
    pub fn best_run(&self) -> Option<usize> {
        let (best, _) = best_run(&self.runs, &self.tables)?;
        self.runs.iter().position(|run| run.name == best.name)
    }

    /// The name of the model that is also `best.safetensors`.
    pub fn best_model(&self) -> Option<&str> {
        best_run(&self.runs, &self.tables)?.1
    }

    pub fn write_models(&self, plan: &Plan, workshop: &Workshop, folder: &Path) -> Result<()> {
        let (backbones, best) = (Memo::default(), self.best_model());
        for FinalModel { name, members, layer, genome, calibration, run } in &self.models {
            let (spec, planned) = (&plan.experiment.runs[*run].spec, &plan.runs[*run]);
            let layer = layer.as_ref().unwrap_or(&spec.backbone.layer);
            let backbone = backbones.get((planned.backbone.key(), layer), || {
                Ok(Arc::new(planned.backbone.load(std::slice::from_ref(layer), &workshop.store)?))
            })?;
            let mut trained_on = training_data(planned.split.parts());
            // What pretraining taught of roll does not outlast a training without roll labels.
            let earlier = training_data(planned.pretraining.iter()).into_iter();
            trained_on.extend(earlier.map(|data| TrainingData { has_roll: false, ..data }));
            let info = Info {
                input: spec.input,
                precision: planned.backbone.precision,
                backbone: spec.backbone.model.to_string(),
                layer: layer.clone(),
                genome: genome.clone(),
                trained_on,
                calibration: calibration.clone(),
                adapted_to: Vec::new(),
            };
            let bytes = Model::encode(&backbone, &workshop.ensemble(members)?, &info)?;
            files::write(&folder.join(format!("models/{name}.safetensors")), &bytes)?;
            if best == Some(name) {
                files::write(&folder.join("best.safetensors"), &bytes)?;
            }
        }
        Ok(())
    }
}

fn identity(members: &[Key], calibration: Option<&Calibration>) -> Key {
    Key::of(&(members, calibration))
}

/// What a model says that it was trained on.
fn training_data<'a>(parts: impl Iterator<Item = &'a Arc<Part>>) -> Vec<TrainingData> {
    let mut all: Vec<TrainingData> = Vec::new();
    for part in parts {
        let (images, has_roll) = (part.indices.len(), part.has_roll());
        match all.iter_mut().find(|data| data.dataset == part.data.name()) {
            Some(data) => (data.images, data.has_roll) = (data.images + images, data.has_roll || has_roll),
            None => all.push(TrainingData {
                dataset: part.data.name().into(),
                images,
                rendered: part.data.is_rendered(),
                has_roll,
            }),
        }
    }
    all
}

/// The labels of those of a run's datasets that are not `listed` in their role yet.
fn angles(run: &PlannedRun, listed: &mut HashSet<(String, &'static str)>) -> Vec<AngleRow> {
    let mut rows = Vec::new();
    for (role, parts) in [("train", &run.split.train), ("validation", &run.split.validation), ("test", &run.tests)] {
        for part in parts.iter().filter(|part| listed.insert((part.data.name().to_owned(), role))) {
            rows.extend(part.samples().map(|sample| AngleRow {
                dataset: part.data.name().to_owned(),
                role: role.to_owned(),
                yaw: sample.pose.yaw.into(),
                pitch: sample.pose.pitch.into(),
                roll: sample.pose.roll.map(f64::from),
                ..AngleRow::default()
            }));
        }
    }
    rows
}
