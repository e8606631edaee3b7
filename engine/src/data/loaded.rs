//! A dataset that has been read and hashed, and parts of it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use engine_faces::{Dataset, DatasetSpec, ImageSource, NO_FACE, Sample, Source};
use engine_model::{Detector, detect_boxes};
use engine_runtime::key::Key;
use engine_runtime::store::{Kind, Store};
use rayon::prelude::*;

use crate::CODE;
use crate::spec::DatasetFile;

/// A dataset that has been read.
pub struct Data {
    pub file: DatasetFile,
    pub source: Arc<Source>,
    pub dataset: Dataset,
    /// The hash of the settings and of every file, wherever they lie.
    pub content: Key,
    /// The hash of each sample's image.
    pub images: Vec<Key>,
    /// Whether the labels came from the cache, and how long it all took.
    pub cached: bool,
    pub seconds: f64,
    pub(super) store: Store,
}

impl Data {
    pub fn load(file: DatasetFile, store: &Store) -> Result<Self> {
        let start = Instant::now();
        let source = file.open()?;
        let paths: Vec<&Path> = source.files().iter().map(|file| file.path.as_path()).collect();
        let names = source.files().iter().map(|file| file.name.as_str());
        let files: Vec<(&str, Key)> = names.zip(store.hash_files(&paths)?).collect();
        let content = Key::of(&(DatasetSpec { root: None, ..file.spec.clone() }, &files));

        let read = || source.read().with_context(|| format!("cannot read {}", file.path.display()));
        let (mut dataset, mut cached) = store.remembered(Kind::Results, Key::of(&(CODE, content)), read)?;
        if dataset.needs_detector() {
            let detector = Detector::fetch(Some(store.folder()))?;
            let key = Key::of(&(CODE, content, detector.key()));
            (dataset, cached) = store.remembered(Kind::Results, key, || detect_boxes(&source, dataset, &detector))?;
        }
        ensure!(!dataset.samples.is_empty(), "{} has no samples", file.path.display());
        for (reason, count) in dataset.skipped_counts() {
            tracing::warn!("{}: skipped {count}: {reason}", file.name);
        }

        let files: HashMap<&str, Key> = files.into_iter().collect();
        let image = |sample: &Sample| match &sample.image {
            ImageSource::File(name) => files.get(name.as_str()).copied().with_context(|| format!("{name} has gone")),
            rendered => Ok(Key::of(rendered)),
        };
        let images = dataset.samples.par_iter().map(image).collect::<Result<_>>()?;
        Ok(Self {
            file,
            source: Arc::new(source),
            dataset,
            content,
            images,
            cached,
            seconds: start.elapsed().as_secs_f64(),
            store: store.clone(),
        })
    }

    pub fn name(&self) -> &str {
        &self.file.name
    }

    pub fn is_rendered(&self) -> bool {
        self.dataset.samples.iter().all(|sample| !matches!(sample.image, ImageSource::File(_)))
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
    /// The hash of all that each sample's features and labels depend on.
    pub sample_keys: Vec<Key>,
    pub key: Key,
}

impl Part {
    pub fn new(data: &Arc<Data>, indices: Vec<usize>) -> Arc<Self> {
        let sample_key = |&index: &usize| {
            let Sample { name, region, pose, head, .. } = &data.dataset.samples[index];
            Key::of(&(data.images[index], name, region, pose, head))
        };
        let sample_keys: Vec<Key> = indices.par_iter().map(sample_key).collect();
        Arc::new(Self { data: data.clone(), indices, key: Key::of(&sample_keys), sample_keys })
    }

    pub fn whole(data: &Arc<Data>) -> Arc<Self> {
        Self::new(data, (0..data.dataset.samples.len()).collect())
    }

    pub fn samples(&self) -> impl ExactSizeIterator<Item = &Sample> {
        self.indices.iter().map(|&index| &self.data.dataset.samples[index])
    }

    pub fn has_roll(&self) -> bool {
        self.samples().any(|sample| sample.pose.roll.is_some())
    }

    /// Each sample with the hash of its image.
    pub fn images(&self) -> impl Iterator<Item = (Key, &Sample)> {
        self.indices.iter().map(|&index| self.data.images[index]).zip(self.samples())
    }
}

pub fn images_in(parts: &[Arc<Part>]) -> usize {
    parts.iter().map(|part| part.indices.len()).sum()
}
