//! A dataset that has been read and hashed, and parts of it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use engine_faces::{Dataset, DatasetSpec, ImageSource, Input, NO_FACE, Sample, Source};
use engine_model::{Detector, detect_boxes};
use engine_runtime::key::Key;
use engine_runtime::store::{EntryKind, Store};
use engine_task::{Label, Pose, Task};
use rayon::prelude::*;

use crate::CODE;
use crate::spec::DatasetFile;

/// A dataset that has been read.
#[derive(Clone)]
pub struct Data {
    pub file: DatasetFile,
    pub source: Arc<Source>,
    pub dataset: Dataset,
    /// The hash of the settings and of every file, wherever they lie.
    pub content: Key,
    /// The hash of each sample's image.
    pub images: Vec<Key>,
    /// Whether the labels and boxes came from the cache.
    pub cached: bool,
    /// Whether the labels are a teacher's answers.
    pub is_taught: bool,
    pub(super) store: Store,
}

/// A dataset whose files have been found and hashed.
pub struct Listing {
    pub file: DatasetFile,
    source: Arc<Source>,
    /// The hash of each file, by its name.
    files: HashMap<String, Key>,
    pub content: Key,
}

impl Listing {
    pub fn new(file: DatasetFile, store: &Store) -> Result<Self> {
        let source = Arc::new(file.open()?);
        let paths: Vec<&Path> = source.files().iter().map(|file| file.path.as_path()).collect();
        let files: Vec<_> =
            source.files().iter().map(|file| file.name.clone()).zip(store.hash_files(&paths)?).collect();
        let content = Key::of(&(DatasetSpec { root: None, ..file.spec.clone() }, &files));
        Ok(Self { file, source, files: files.into_iter().collect(), content })
    }

    /// Reads the labels, and finds the faces that have no box.
    pub fn read(&self, store: &Store) -> Result<Data> {
        let Self { file, source, files, content } = self;
        let key = Key::of(&(CODE, content, &file.task));
        let read = || source.read().with_context(|| format!("cannot read {}", file.path.display()));
        let (mut dataset, mut cached) = store.remembered(EntryKind::Results, key, read)?;
        if dataset.needs_detector() {
            let detector = Detector::fetch(Some(store.folder()))?;
            let key = Key::of(&(key, detector.key()));
            (dataset, cached) =
                store.remembered(EntryKind::Results, key, || detect_boxes(source, dataset, &detector))?;
        }
        ensure!(!dataset.samples.is_empty(), "{} has no samples", file.path.display());
        for (reason, count) in dataset.skipped_counts() {
            tracing::warn!("{}: skipped {count}: {reason}", file.name);
        }

        let image = |sample: &Sample| match &sample.image {
            ImageSource::File(name) => files.get(name.as_str()).copied().with_context(|| format!("{name} has gone")),
            rendered => Ok(Key::of(rendered)),
        };
        let images = dataset.samples.par_iter().map(image).collect::<Result<_>>()?;
        Ok(Data {
            file: file.clone(),
            source: source.clone(),
            dataset,
            content: *content,
            images,
            cached,
            is_taught: false,
            store: store.clone(),
        })
    }
}

impl Data {
    pub fn load(file: DatasetFile, store: &Store) -> Result<Self> {
        Listing::new(file, store)?.read(store)
    }

    /// The same images with a teacher's labels. Poses past the usual limit are left out, as they are of true labels.
    pub fn taught(&self, labels: impl Iterator<Item = Label>) -> Self {
        let labelled =
            self.dataset.samples.iter().zip(labels).map(|(sample, label)| Sample { label, ..sample.clone() });
        let is_usable = |sample: &Sample| sample.pose().is_none_or(|pose| pose.largest_angle() <= Pose::MAX_ANGLE);
        let (samples, images) = labelled
            .zip(&self.images)
            .filter(|(sample, _)| is_usable(sample))
            .map(|(sample, image)| (sample, *image))
            .unzip();
        let dataset = Dataset { samples, skipped: self.dataset.skipped.clone() };
        Self { dataset, images, is_taught: true, ..self.clone() }
    }

    pub fn name(&self) -> &str {
        &self.file.name
    }

    pub fn is_rendered(&self) -> bool {
        self.dataset.samples.iter().all(|sample| !matches!(sample.image, ImageSource::File(_)))
    }

    /// The plain crops of some of its samples, back to back.
    pub fn crops(&self, samples: &[Sample], input: &Input) -> Result<Vec<f32>> {
        let mut crops = vec![0.0; samples.len() * input.values()];
        samples.par_iter().zip(crops.par_chunks_mut(input.values())).try_for_each(|(sample, crop)| {
            let image = self.source.load(sample)?;
            input.crop(&image, &sample.region, crop).with_context(|| format!("cannot crop {}", sample.name))
        })?;
        Ok(crops)
    }

    /// Images that were left out because the detector found no face in them.
    pub fn missed(&self) -> usize {
        self.dataset.skipped_counts().get(NO_FACE).copied().unwrap_or(0)
    }
}

/// Some of the samples of a dataset.
pub struct Part {
    pub data: Arc<Data>,
    /// Into the dataset's samples.
    pub indices: Vec<usize>,
    /// The hash of all that each sample's plain crop and its random draws depend on.
    pub sample_keys: Vec<Key>,
    pub key: Key,
    pub labels_key: Key,
}

impl Part {
    pub fn new(data: &Arc<Data>, indices: Vec<usize>) -> Arc<Self> {
        let sample_key = |&index: &usize| {
            let Sample { name, region, .. } = &data.dataset.samples[index];
            Key::of(&(data.images[index], name, region))
        };
        let sample_keys: Vec<Key> = indices.par_iter().map(sample_key).collect();
        let labels_key = Key::of(&Vec::from_iter(indices.iter().map(|&index| &data.dataset.samples[index].label)));
        Arc::new(Self { data: data.clone(), indices, key: Key::of(&sample_keys), sample_keys, labels_key })
    }

    pub fn whole(data: &Arc<Data>) -> Arc<Self> {
        Self::new(data, (0..data.dataset.samples.len()).collect())
    }

    pub fn samples(&self) -> impl ExactSizeIterator<Item = &Sample> {
        self.indices.iter().map(|&index| &self.data.dataset.samples[index])
    }

    /// What the results call its use, which says so if its labels are a teacher's.
    pub fn role_as(&self, role: &str) -> String {
        if self.data.is_taught { format!("{role} (teacher's labels)") } else { role.to_owned() }
    }

    pub fn has_roll(&self) -> bool {
        self.samples().any(|sample| sample.pose().is_some_and(|pose| pose.roll.is_some()))
    }

    /// How many samples have a label.
    pub fn labelled(&self) -> usize {
        self.samples().filter(|sample| !sample.label.is_missing()).count()
    }

    /// The label of each sample, back to back. Fails if the task cannot judge by them.
    pub fn encoded_labels(&self, task: &Task) -> Result<Vec<f32>> {
        let path = self.data.file.path.display();
        ensure!(self.labelled() > 0, "no image that is judged on has a label in {path}");
        let encode =
            |sample: &Sample| task.encode(&sample.label).with_context(|| format!("in {path}: {}", sample.name));
        Ok(self.samples().map(encode).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Each sample with the hash of its image.
    pub fn images(&self) -> impl Iterator<Item = (Key, &Sample)> {
        self.indices.iter().map(|&index| self.data.images[index]).zip(self.samples())
    }
}

/// Those with a label.
pub fn images_in(parts: &[Arc<Part>]) -> usize {
    parts.iter().map(|part| part.labelled()).sum()
}
