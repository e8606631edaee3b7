//! A teacher's answers for images that have no labels.

use std::fs;
use std::path::PathBuf;
use std::slice;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use engine_model::file::Model;
use engine_runtime::facts::Facts;
use engine_runtime::graph::{Handle, NodeIndex, Step, Workload};
use engine_runtime::job::{Job, Span, Units, Worker};
use engine_runtime::key::Key;
use engine_runtime::store::EntryKind;
use engine_runtime::units::count;
use engine_task::Task;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::context::{Context, Scope, facts};
use super::images::Images;
use super::model::ModelParts;
use crate::backbone::ensure_unchanged;
use crate::data::Part;
use crate::results::{Tables, TimingRow};

const IMAGES_PER_JOB: usize = 256;
const IMAGES_PER_BATCH: usize = 16;
/// Of a teacher on FaceNet, which sees each image and its mirror image.
const GUESSED_SECONDS_PER_IMAGE: f64 = 0.01;

#[derive(Clone)]
pub enum TeacherModel {
    /// The winner of an experiment in this graph.
    Trained(Handle<Option<ModelParts>>),
    /// With its hash.
    File(PathBuf, Key),
}

pub struct Teach {
    pub teacher: TeacherModel,
    /// The step that gives the images.
    pub source: NodeIndex,
    pub part: Arc<Part>,
    pub numerics: String,
}

impl Teach {
    /// Leaves the model in the store, where a job on any machine finds it, and gives its key.
    fn store_model(&self, scope: &Scope) -> Result<Key> {
        let (context, store) = (scope.context(), &scope.context().store);
        let bytes = match &self.teacher {
            TeacherModel::File(path, hash) => {
                let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
                ensure_unchanged(path, Key::from(blake3::hash(&bytes)) == *hash)?;
                bytes
            }
            TeacherModel::Trained(model) => {
                let ModelParts { backbone, head, info, .. } =
                    scope.input(*model).as_ref().context("it has no model")?;
                Model::encode(&backbone.load(slice::from_ref(&info.layer), store)?, &context.head(*head)?, info)?
            }
        };
        let key = Key::from(blake3::hash(&bytes));
        if store.read(EntryKind::Models, key).is_none() {
            store.write(EntryKind::Models, key, &bytes)?;
        }
        Ok(key)
    }
}

impl Step<Context> for Teach {
    const KIND: &'static str = "teach";
    /// The teacher's outputs for each image, back to back.
    type Output = Vec<f32>;

    fn inputs(&self) -> Vec<NodeIndex> {
        match self.teacher {
            TeacherModel::Trained(model) => vec![self.source, model.node],
            TeacherModel::File(..) => vec![self.source],
        }
    }

    fn facts(&self) -> Facts {
        let file = if let TeacherModel::File(_, hash) = self.teacher { Some(hash) } else { None };
        facts().with("teacher.model", file).with("images", self.part.key).with("numerics", &self.numerics)
    }

    fn estimate(&self, _: &Context) -> Workload {
        let images = self.part.indices.len();
        Workload {
            units: Units { title: TeachJob::KIND, count: images as u64 },
            jobs: images.div_ceil(IMAGES_PER_JOB),
            seconds: images as f64 * GUESSED_SECONDS_PER_IMAGE,
            ..count(images, "image").into()
        }
    }

    fn run(&self, scope: &Scope, tables: &mut Tables) -> Result<Vec<f32>> {
        let (model, Part { data, indices, sample_keys, .. }) = (self.store_model(scope)?, &*self.part);
        let job = |(indices, samples): (_, &[Key])| TeachJob {
            key: facts().with("teacher", model).with("images", samples).with("numerics", &self.numerics).key(),
            model,
            images: Images::new(data, indices),
        };
        let jobs = Vec::from_iter(indices.chunks(IMAGES_PER_JOB).zip(sample_keys.chunks(IMAGES_PER_JOB)).map(job));
        let done = scope.run(&jobs)?;
        let span = Span::without_gaps(done.iter().filter_map(|done| done.computed));
        tables.timings.push(TimingRow::new(Self::KIND, data.name(), span, indices.len() as u64));
        let outputs = Vec::from_iter(done.into_iter().flat_map(|done| done.output));
        ensure!(outputs.iter().all(|output| output.is_finite()), "it gives answers that are not numbers");
        Ok(outputs)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct TeachJob {
    key: Key,
    model: Key,
    images: Images,
}

impl Job for TeachJob {
    const KIND: &'static str = "teacher's labels";
    type Context = Context;
    type Output = Vec<f32>;

    fn key(&self) -> Key {
        self.key
    }

    fn units(&self) -> Units {
        Units { title: Self::KIND, count: self.images.samples.len() as u64 }
    }

    fn seconds(&self) -> f64 {
        self.images.samples.len() as f64 * GUESSED_SECONDS_PER_IMAGE
    }

    fn cached(&self, context: &Context) -> Result<Option<Vec<f32>>> {
        Ok(context.store.read(EntryKind::Results, self.key).map(|bytes| bytemuck::pod_collect_to_vec(&bytes)))
    }

    /// A pose is averaged with that of the mirror image, which makes it more exact.
    fn run(&self, context: &Context, worker: &Worker) -> Result<()> {
        let teacher = context.teachers.get(Key::of(&(self.model, context.device_number(worker))), || {
            let bytes = context.store.read(EntryKind::Models, self.model);
            let model = Model::from_bytes(&bytes.context("the teacher has gone from the cache\nhint: run again")?)?;
            Ok(Arc::new((model.on(context.device(worker), model.info.precision)?, model.info)))
        })?;
        let ((networks, info), source) = (&*teacher, self.images.open(context)?);
        let answers = |batch: &[_]| {
            let mut crops = vec![0.0; batch.len() * info.input.values()];
            for (image @ (sample, _), crop) in batch.iter().zip(crops.chunks_mut(info.input.values())) {
                let cropped = info.input.crop(&Images::load(&source, image)?, &sample.region, crop);
                cropped.with_context(|| format!("cannot crop {}", sample.name))?;
            }
            let is_pose = matches!(info.task, Task::Pose { .. });
            let outputs =
                if is_pose { networks.outputs_with_mirror(&info.input, crops) } else { networks.outputs(&crops) };
            (worker.advance)(batch.len() as u64);
            Ok(outputs?.answers)
        };
        let batches = self.images.samples.par_chunks(IMAGES_PER_BATCH);
        let outputs = context.compute(|| batches.map(answers).collect::<Result<Vec<_>>>())?.concat();
        context.store.write(EntryKind::Results, self.key, bytemuck::cast_slice(&outputs))
    }
}
