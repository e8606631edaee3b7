//! The images that a job reads, named so that it can read them on another machine.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use engine_faces::{DatasetSpec, RgbImage, Sample, Source};
use engine_runtime::key::Key;
use serde::{Deserialize, Serialize};

use super::context::Context;
use crate::backbone::ensure_unchanged;
use crate::data::Data;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Images {
    /// The dataset's hash, settings, root and labels.
    source: (Key, DatasetSpec, PathBuf, engine_task::Settings),
    /// Each with the hash of its image.
    pub samples: Vec<(Sample, Key)>,
}

impl Images {
    pub fn new(data: &Data, indices: &[usize]) -> Self {
        Self {
            source: (data.content, data.file.spec.clone(), data.file.root(), data.file.task.clone()),
            samples: indices.iter().map(|&index| (data.dataset.samples[index].clone(), data.images[index])).collect(),
        }
    }

    pub fn open(&self, context: &Context) -> Result<Arc<Source>> {
        let (key, spec, root, task) = &self.source;
        context.sources.get(*key, || Ok(Arc::new(Source::open(spec.clone(), root, task.clone())?)))
    }

    pub fn load(source: &Source, (sample, hash): &(Sample, Key)) -> Result<RgbImage> {
        let image = source.load(sample)?;
        if let Some(path) = source.image_path(sample) {
            ensure_unchanged(&path, fs::read(&path).is_ok_and(|bytes| Key::from(blake3::hash(&bytes)) == *hash))?;
        }
        Ok(image)
    }
}
