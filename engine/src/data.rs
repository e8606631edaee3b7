//! Datasets as the stages see them: read, hashed and split.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use engine_faces::{Dataset, DatasetSpec, ImageSource, NO_FACE, Sample, Source, split_by_group, subset};
use engine_model::{Detector, detect_boxes};
use engine_runtime::key::Key;
use engine_runtime::store::{Kind, Store};
use rayon::prelude::*;

use crate::code;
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
        let (mut dataset, mut cached) = store.remembered(Kind::Results, Key::of(&(code::DATASET, content)), read)?;
        if dataset.needs_detector() {
            let detector = Detector::fetch(Some(store.folder()))?;
            let key = Key::of(&(code::DATASET, code::DETECTOR, content, detector.key()));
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

    fn images(&self) -> impl Iterator<Item = (Key, &Sample)> {
        self.indices.iter().map(|&index| self.data.images[index]).zip(self.samples())
    }
}

/// What a search trains on, and what it is judged on.
pub struct Split {
    pub train: Vec<Arc<Part>>,
    pub validation: Vec<Arc<Part>>,
}

/// Where the validation data comes from.
pub enum HeldOut {
    Share(f64),
    Dataset(Arc<Data>),
}

impl Split {
    pub fn new(datasets: &[Arc<Data>], held_out: &HeldOut, limit: Option<usize>, seed: u64) -> Result<Self> {
        let total: usize = datasets.iter().map(|data| data.dataset.samples.len()).sum();
        let limit = limit.unwrap_or(total).min(total);
        // Each dataset gives its share of the limit, rounded so that the shares add up.
        let (mut pool, mut seen) = (Vec::new(), 0);
        for (number, data) in datasets.iter().enumerate() {
            seen += data.dataset.samples.len();
            let share = limit * seen / total - pool.len();
            pool.extend(subset(&data.dataset.samples, share, seed).into_iter().map(|index| (number, index)));
        }
        let parts = |members: &[usize]| -> Vec<Arc<Part>> {
            let members: Vec<_> = members.iter().map(|&member| pool[member]).collect();
            let by_dataset = members.chunk_by(|a, b| a.0 == b.0);
            by_dataset
                .map(|own| Part::new(&datasets[own[0].0], own.iter().map(|(_, index)| *index).collect()))
                .collect()
        };

        let split = match held_out {
            HeldOut::Dataset(data) => {
                Self { train: parts(&Vec::from_iter(0..pool.len())), validation: vec![Part::whole(data)] }
            }
            HeldOut::Share(share) => {
                let samples = pool.iter().map(|&(number, index)| &datasets[number].dataset.samples[index]);
                let split = split_by_group(samples, *share, seed)
                    .with_context(|| format!("cannot split {}", datasets[0].file.path.display()))?;
                Self { train: parts(&split.train), validation: parts(&split.validation) }
            }
        };
        ensure!(images_in(&split.train) >= 2, "the split leaves fewer than 2 images to train on");
        match (ensure_apart(&split.train, &split.validation, "validation"), held_out) {
            // Copies within one dataset are its own flaw, and no choice of the user's.
            (Err(overlap), HeldOut::Share(_)) => tracing::warn!("{overlap}"),
            (checked, _) => checked?,
        }
        Ok(split)
    }

    pub fn parts(&self) -> impl Iterator<Item = &Arc<Part>> {
        self.train.iter().chain(&self.validation)
    }
}

pub fn images_in(parts: &[Arc<Part>]) -> usize {
    parts.iter().map(|part| part.indices.len()).sum()
}

/// Fails if any image of `judged`, whose role is `role`, is also trained on, under whatever name. Warns if they share
/// persons or photos.
pub fn ensure_apart(trained: &[Arc<Part>], judged: &[Arc<Part>], role: &str) -> Result<()> {
    for (trained, judged) in trained.iter().flat_map(|trained| judged.iter().map(move |judged| (trained, judged))) {
        let (trained_name, judged_name) = (trained.data.name(), judged.data.name());
        let known: HashMap<Key, &Sample> = trained.images().collect();
        let shared: Vec<_> = judged.images().filter_map(|(key, sample)| Some((sample, *known.get(&key)?))).collect();
        if let Some((judged_sample, trained_sample)) = shared.first() {
            bail!(
                "the {role} set {judged_name} shares {} of its images with the training data: {} is {} of {trained_name}\n\
                 hint: an error measured on images that were trained on means nothing; take them out of one of the two",
                shared.len(),
                judged_sample.name,
                trained_sample.name
            );
        }
        // Groups of different sources have nothing to do with each other, even where their names agree.
        if trained.data.file.root() == judged.data.file.root() {
            let groups: HashSet<_> = trained.samples().filter_map(|sample| sample.group.as_ref()).collect();
            if let Some(group) =
                judged.samples().filter_map(|sample| sample.group.as_ref()).find(|group| groups.contains(group))
            {
                tracing::warn!("group {group} is both in {trained_name} and in the {role} set {judged_name}");
            }
        }
    }
    Ok(())
}
