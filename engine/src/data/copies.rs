//! Which images of some datasets are copies of each other.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use engine_faces::{Sample, Source, Thumbnail, find_copies};
use engine_runtime::key::Key;
use engine_runtime::progress::Progress;
use engine_runtime::store::EntryKind;
use rayon::prelude::*;

use super::{Data, Overlap, Part};
use crate::CODE;

/// Thumbnails in one cache entry, which is what one changed image makes stale.
const THUMBNAILS_PER_ENTRY: usize = 1024;

/// For the hash of an image, those of its re-saved, resized or mirrored copies.
#[derive(Default)]
pub struct Copies(HashMap<Key, Vec<Key>>);

impl Copies {
    /// Where near-identical frames may overlap, only identical files count.
    pub fn among<'a>(parts: impl IntoIterator<Item = &'a Arc<Part>>, overlap: Overlap) -> Result<Self> {
        // By dataset and in its order, so that the thumbnails are cached however it is split.
        let mut datasets: Vec<(&Data, BTreeSet<usize>)> = Vec::new();
        for part in parts {
            match datasets.iter_mut().find(|(data, _)| data.content == part.data.content) {
                Some((_, indices)) => indices.extend(&part.indices),
                None => datasets.push((&part.data, part.indices.iter().copied().collect())),
            }
        }
        // A rendered head is named by all that it shows, so its only copies are files.
        if overlap == Overlap::Frames || datasets.iter().all(|(data, _)| data.is_rendered()) {
            return Ok(Self::default());
        }
        let datasets = Vec::from_iter(datasets.into_iter().map(|(data, indices)| {
            let mut seen = BTreeSet::new();
            (data, Vec::from_iter(indices.into_iter().filter(|&index| seen.insert(data.images[index]))))
        }));
        let images = datasets.iter().flat_map(|(data, indices)| indices.iter().map(|&index| data.images[index]));
        let images = Vec::from_iter(images);

        let find = || {
            let thumbnails = datasets.iter().map(|(data, indices)| thumbnails(data, indices));
            let thumbnails = Vec::from_iter(thumbnails.collect::<Result<Vec<_>>>()?.into_iter().flatten());
            let tones =
                |(first, second): (usize, usize)| (first, second, thumbnails[first].has_tones_of(&thumbnails[second]));
            Ok(Vec::from_iter(find_copies(&thumbnails).into_iter().map(tones)))
        };
        let key = Key::of(&("copies", CODE, &images));
        let mut copies = Self::default();
        let labels =
            datasets.iter().flat_map(|(data, indices)| indices.iter().map(|&at| &data.dataset.samples[at].label));
        let labels = Vec::from_iter(labels);
        for (first, second, has_same_tones) in datasets[0].0.store.remembered(EntryKind::Memos, key, find)?.0 {
            // Drawings and scans can look far more alike than two photos of faces, and still be different samples.
            if labels[first].pose().is_none() && !(has_same_tones && labels[first] == labels[second]) {
                continue;
            }
            copies.0.entry(images[first]).or_default().push(images[second]);
            copies.0.entry(images[second]).or_default().push(images[first]);
        }
        Ok(copies)
    }

    /// The image itself, and then its copies.
    pub fn of(&self, image: Key) -> impl Iterator<Item = Key> {
        std::iter::once(image).chain(self.0.get(&image).into_iter().flatten().copied())
    }
}

/// Those of the samples at `indices`.
pub fn thumbnails(data: &Data, indices: &[usize]) -> Result<Vec<Thumbnail>> {
    let progress = Progress::new("comparing images", indices.len() as u64);
    let mut thumbnails = Vec::with_capacity(indices.len());
    for indices in indices.chunks(THUMBNAILS_PER_ENTRY) {
        let key = Key::of(&("thumbnails", CODE, Vec::from_iter(indices.iter().map(|&at| data.images[at]))));
        let bytes = if let Some(bytes) = data.store.read(EntryKind::Memos, key) {
            progress.adjust_total(-(indices.len() as i64));
            bytes
        } else {
            progress.advance(0);
            let of = |&index: &usize| Ok(thumbnail(&data.source, &data.dataset.samples[index])?.to_bytes());
            let bytes = indices.par_iter().map(of).collect::<Result<Vec<_>>>()?.concat();
            data.store.write(EntryKind::Memos, key, &bytes)?;
            progress.advance(indices.len() as u64);
            bytes
        };
        thumbnails.extend(bytes.as_chunks().0.iter().map(Thumbnail::from_bytes));
    }
    Ok(thumbnails)
}

fn thumbnail(source: &Source, sample: &Sample) -> Result<Thumbnail> {
    match source.image_path(sample) {
        Some(path) => Thumbnail::of_file(&path),
        None => Ok(Thumbnail::of(&source.load(sample)?)),
    }
}
