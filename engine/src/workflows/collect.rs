//! From what a graph's steps have recorded to the tables and models of its runs.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use engine_runtime::collections::distinct;
use engine_runtime::graph::Graph;

use super::study::{PlannedRun, Study};
use crate::data::images_in;
use crate::results::{AngleRow, LabelRow, PictureRow, RunRecord, Tables, best_run, label_cells};
use crate::steps::{Context, ModelParts, pictures};

const MAX_LAYERS_PICTURED: usize = 24;

#[derive(Default)]
pub struct Collected<'a> {
    pub runs: Vec<RunRecord>,
    pub tables: Tables,
    /// By their identity, with their names.
    pub models: HashMap<&'a str, (String, &'a ModelParts)>,
}

impl<'a> Collected<'a> {
    pub fn new(study: &Study, graph: &'a Graph<Context>) -> Self {
        let mut collected = Self::default();
        let (mut counted, mut listed) = (HashSet::new(), HashSet::new());
        for (run, planned) in study.experiment.runs.iter().zip(&study.runs) {
            let (mut tables, mut failure) = (labels(planned, &mut listed), None);
            for &node in &planned.nodes {
                let first_timing = tables.timings.len();
                match graph.record(node) {
                    Ok(record) => tables.append("", record),
                    Err(message) => failure = failure.or(Some(message.to_owned())),
                }
                // To any later run, a step's work was cached.
                if !counted.insert(node) {
                    tables.timings[first_timing..].iter_mut().for_each(|row| (row.cached, row.seconds) = (true, 0.0));
                }
            }
            let models: Vec<_> =
                planned.models.iter().map(|&model| graph.output(model).and_then(Option::as_ref)).collect();
            for row in &mut tables.summary {
                let test = tables.tests.iter().find(|test| test.rank == 1);
                row.test_error = test.map(|test| test.error);
                let accuracy = test.and_then(|test| test.extra.get("accuracy"));
                row.extra.extend(accuracy.map(|accuracy| ("test_accuracy".to_owned(), accuracy.clone())));
                row.model = models.first().and_then(|winner| Some(winner.as_ref()?.identity.clone()));
            }
            collected.name_models(models.into_iter().flatten(), &mut tables);

            collected.tables.append(&run.name, &tables);
            collected.runs.push(RunRecord {
                name: run.name.clone(),
                cell: run.cell.clone(),
                repeat: run.repeat,
                swept: run.swept.clone(),
                settings: run.settings.clone(),
                task: planned.task.clone(),
                train_data: distinct(planned.split.divided().map(|part| part.data.name().to_owned())),
                train_images: images_in(&planned.split.train),
                validation_images: images_in(&planned.split.validation),
                teacher: planned.teacher.clone(),
                failure,
            });
        }
        collected
    }

    /// Numbers those of a run's models that no earlier run has, and puts the names in place of the identities.
    fn name_models(&mut self, models: impl Iterator<Item = &'a ModelParts>, tables: &mut Tables) {
        for model in models {
            let name = format!("model-{:03}", self.models.len() + 1);
            let (name, _) = self.models.entry(&model.identity).or_insert((name, model));
            if let Some(trial) = tables.trials.iter_mut().find(|row| row.genome == model.info.genome) {
                trial.extra.entry("model".to_owned()).or_insert(name.as_str().into());
            }
        }
        let Tables { summary, few_shot, tests, predictions, .. } = tables;
        let optional =
            summary.iter_mut().map(|row| &mut row.model).chain(few_shot.iter_mut().map(|row| &mut row.model));
        let tested = tests.iter_mut().map(|row| &mut row.model).chain(predictions.iter_mut().map(|row| &mut row.model));
        for cell in optional.flatten().chain(tested) {
            *cell = self.models.get(cell.as_str()).map(|(name, _)| name.clone()).unwrap_or_default();
        }
    }

    /// The first failure, if no run got far enough to have anything to show.
    pub fn total_failure(&self) -> Option<&str> {
        let is_empty = self.runs.iter().all(|run| run.failure.is_some()) && self.tables.trials.is_empty();
        self.runs[0].failure.as_deref().filter(|_| is_empty)
    }

    /// Draws each layer's activations once, and the worst images of the best run. Only that run keeps its tasks.
    pub fn draw_pictures(&mut self, study: &Study, graph: &Graph<Context>) -> Result<()> {
        let (mut rows, mut layers) = (Vec::new(), HashSet::new());
        let best = best_run(&self.runs, &self.tables).map(|(run, _)| &run.name);
        for ((run, planned), info) in study.experiment.runs.iter().zip(&study.runs).zip(&self.runs) {
            let (mut own, input) = (Vec::new(), run.spec.input);
            let maps = planned.validation.as_ref().filter(|set| set.shape.positions() > 1 && info.failure.is_none());
            if let Some(set) = maps {
                let layer = format!("{} {}", run.spec.backbone.model, set.layer);
                if layers.len() < MAX_LAYERS_PICTURED && layers.insert(layer.clone()) {
                    own = pictures::activations(&layer, &planned.split.validation[0], set, input, &graph.context)?;
                }
            }
            if best == Some(&info.name) {
                own.extend(self.tables.pictures.iter().filter(|row| row.run == info.name).cloned());
                for (part, &test) in planned.tests.iter().zip(&planned.outputs) {
                    let outputs = graph.output(test).map_or(&[][..], Vec::as_slice);
                    own.extend(pictures::worst(&planned.task, part, outputs, input)?);
                }
            }
            rows.extend(own.into_iter().map(|row| PictureRow { run: info.name.clone(), ..row }));
        }
        self.tables.pictures = rows;
        Ok(())
    }
}

/// The labels of those of a run's datasets that are not `listed` in their role yet.
fn labels(run: &PlannedRun, listed: &mut HashSet<(String, &'static str)>) -> Tables {
    let mut tables = Tables::default();
    for (role, parts) in [("train", &run.split.train), ("validation", &run.split.validation), ("test", &run.tests)] {
        for part in parts.iter().filter(|part| listed.insert((part.data.name().to_owned(), role))) {
            let role = part.role_as(role);
            for sample in part.samples().filter(|sample| !sample.label.is_missing()) {
                let (dataset, role) = (part.data.name().to_owned(), role.clone());
                if let Some(pose) = sample.pose() {
                    let (yaw, pitch, roll) = (pose.yaw.into(), pose.pitch.into(), pose.roll.map(f64::from));
                    tables.angles.push(AngleRow { dataset, role, yaw, pitch, roll, ..AngleRow::default() });
                } else {
                    let extra = label_cells(&run.task, "", &run.task.spelled(&sample.label));
                    tables.labels.push(LabelRow { dataset, role, extra, ..LabelRow::default() });
                }
            }
        }
    }
    tables
}
