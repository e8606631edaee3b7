//! The steps that label `data.unlabelled`: the teacher's own experiment or its model file, and its answers.
//!
//! Later steps are built from the labels. Until those are known, a plan has stand-ins, and is only good as a forecast.

use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use engine_faces::has_ending;
use engine_model::file::{Model, TrainingData};
use engine_runtime::collections::distinct;
use engine_runtime::graph::NodeIndex;
use engine_runtime::store::EntryKind;
use engine_task::Task;

use super::builder::{Builder, Role};
use super::study::{Lesson, Teacher};
use crate::data::{Data, Part, Split, are_whole_images, images_in, training_data};
use crate::results::TeacherRecord;
use crate::spec::{Experiment, Spec, stem};
use crate::steps::{CheckLeaks, Teach, TeacherModel};

impl Builder<'_> {
    /// The split of a run's data, with what its teacher labels.
    pub(super) fn split(&mut self, spec: &Spec) -> Result<(NodeIndex, Arc<Split>)> {
        let mut split = self.split_step(&spec.data)?;
        if let Some(teacher) = self.teacher_of(spec)? {
            for path in &spec.data.unlabelled {
                let (node, data) = self.labelled_by(&teacher, path)?;
                split.inputs.push(node);
                split.taught.push(data);
            }
        }
        self.add_and_run(&split.subject(), split)
    }

    pub(super) fn teacher_of(&mut self, spec: &Spec) -> Result<Option<Arc<Teacher>>> {
        let Some(path) = &spec.teacher.model else { return Ok(None) };
        if !self.teachers.contains_key(path) {
            let teacher =
                if has_ending(path, &["toml"]) { self.trained_teacher(path) } else { self.saved_teacher(path) };
            let teacher = teacher.with_context(|| format!("cannot take {} as the teacher", path.display()))?;
            self.teachers.insert(path.clone(), Arc::new(teacher));
        }
        Ok(Some(self.teachers[path].clone()))
    }

    fn saved_teacher(&mut self, path: &Path) -> Result<Teacher> {
        let (info, hash) = (Model::load(path)?.info, self.graph.context.store.hash_file(path)?);
        self.ensure_same_task(&info.task.settings())?;
        self.record_input("teacher", hash);
        Ok(Teacher {
            name: stem(path),
            model: TeacherModel::File(PathBuf::from(path), hash),
            experiment: None,
            trained_on: Vec::new(),
            learnt_from: [info.trained_on, info.adapted_to, info.teacher_learnt_from].concat(),
            whole_images: info.whole_images,
            task: info.task,
        })
    }

    /// Its steps join the graph, but its tables and its model are no part of the results.
    fn trained_teacher(&mut self, path: &Path) -> Result<Teacher> {
        ensure!(!self.teachers_in_progress.contains(&path.canonicalize()?), "it is its own teacher");
        let mut experiment = Experiment::load(path, &["repeats=1", "data.test=[]"].map(String::from))?;
        let [run] = &mut experiment.runs[..] else {
            bail!("it is a sweep\nhint: a teacher is one model; name its file")
        };
        ensure!(run.spec.few_shot.is_none() && run.spec.final_training.top > 0, "it trains no final model");
        ensure!(
            run.spec.time.is_none() && run.spec.constraints.max_ms.is_none(),
            "it has a limit on time or latency, so its model could not be reproduced\nhint: run it, and name its model file"
        );
        self.ensure_same_task(&run.spec.task)?;
        run.name = format!("teacher {}", experiment.name);

        let (used, models) = (self.take_used(), mem::take(&mut self.models));
        self.teachers_in_progress.push(path.canonicalize()?);
        run.scale_to(self.split(&run.spec)?.1.images());
        let planned = self.search_run(run, &[], 1)?;
        self.teachers_in_progress.pop();
        (self.used, self.models) = (used, models);

        let mut trained_on = Vec::from_iter(planned.split.parts().cloned());
        let (mut learnt_from, whole_images) =
            (training_data(&trained_on), are_whole_images(&planned.task, &trained_on));
        if let Some(own) = self.teacher_of(&run.spec)? {
            trained_on.extend(own.trained_on.iter().cloned());
            learnt_from.extend(own.learnt_from.iter().cloned());
        }
        let (name, model) = (experiment.name.clone(), TeacherModel::Trained(planned.models[0]));
        Ok(Teacher {
            name,
            model,
            experiment: Some(experiment),
            trained_on,
            learnt_from,
            whole_images,
            task: planned.task,
        })
    }

    fn ensure_same_task(&self, of_teacher: &engine_task::Settings) -> Result<()> {
        let named =
            |task: &engine_task::Settings| format!("{} {}", task.kind, task.columns.join(", ")).trim_end().to_owned();
        ensure!(
            *of_teacher == self.task,
            "its task is {}, and this experiment's is {}",
            named(of_teacher),
            named(&self.task)
        );
        Ok(())
    }

    fn labelled_by(&mut self, teacher: &Teacher, path: &Path) -> Result<(NodeIndex, Arc<Data>)> {
        let (source, data) = self.dataset_as(path, Role::Unlabelled { whole_images: teacher.whole_images })?;
        let (part, numerics) = (self.whole(&data)?, self.profile.numerics.clone());
        let answers = self.add(data.name(), Teach { teacher: teacher.model.clone(), source, part, numerics });
        if let Some(lesson) = self.lessons.iter().find(|lesson| lesson.answers.node == answers.node) {
            return Ok((answers.node, lesson.data.clone()));
        }
        let stored = self.graph.context.store.read(EntryKind::Results, self.graph.key(answers.node));
        let assumed: Option<Vec<f32>> = stored.map(|bytes| bytemuck::pod_collect_to_vec(&bytes));
        let stand_ins = || stand_ins(&teacher.task, data.dataset.samples.len());
        let outputs = assumed.clone().unwrap_or_else(stand_ins);
        let labels = outputs.chunks(teacher.task.outputs()).map(|outputs| teacher.task.decode(outputs).label);
        let data = Arc::new(data.taught(labels));
        self.lessons.push(Lesson { answers, assumed, data: data.clone() });
        Ok((answers.node, data))
    }

    /// Fails if the teacher, or one of its own teachers, has learnt from images of a test set.
    pub(super) fn ensure_unseen(
        &mut self,
        teacher: &Teacher,
        spec: &Spec,
        (node, test): &(NodeIndex, Arc<Part>),
    ) -> Result<()> {
        let seen = || format!("the teacher {} has seen the test set, so its labels would give that away", teacher.name);
        let (trained, judged) = (teacher.trained_on.clone(), vec![test.clone()]);
        if !trained.is_empty() {
            let check = CheckLeaks { trained, judged, role: "test", overlap: spec.data.overlap, inputs: vec![*node] };
            self.add_and_run(&format!("{} and the teacher", test.data.name()), check).with_context(seen)?;
        }
        let has_seen = |data: &&TrainingData| match data.sample_of_images.is_empty() {
            true => data.dataset == test.data.name(),
            false => test.images().any(|(image, _)| data.has_image(image)),
        };
        match teacher.learnt_from.iter().find(has_seen) {
            Some(data) => bail!("{}: it learnt from {}\nhint: take another teacher or test set", seen(), data.dataset),
            None => Ok(()),
        }
    }
}

impl Teacher {
    pub(super) fn record(&self, split: &Split) -> TeacherRecord {
        let taught = Vec::from_iter(split.parts().filter(|part| part.data.is_taught).cloned());
        TeacherRecord {
            name: self.name.clone(),
            labelled: distinct(taught.iter().map(|part| part.data.name().to_owned())),
            learnt_from: distinct(self.learnt_from.iter().map(|data| data.dataset.clone())),
            images: images_in(&taught),
            judges: split.validation.iter().any(|part| part.data.is_taught),
        }
    }
}

/// Outputs that give every number some spread, and every class an image.
fn stand_ins(task: &Task, images: usize) -> Vec<f32> {
    let (outputs, period) = (task.outputs(), task.outputs() + 1);
    (0..images * outputs).map(|at| f32::from(at / outputs % period == at % outputs)).collect()
}
