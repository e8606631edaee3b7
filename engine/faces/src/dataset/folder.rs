//! Datasets that are folders of images, each with a label file beside it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use walkdir::WalkDir;

use super::{Annotation, DataFile, Dataset, DatasetSpec, ImageSource, NO_IMAGE, NO_LABEL};
use crate::is_clutter;

/// How many folders unzipping may have put around the dataset's own.
const MAX_NESTING: usize = 2;

/// How a published dataset is laid out. Endings and folders match in any letter case.
pub(super) struct FolderLayout {
    pub title: &'static str,
    /// Completes "hint: ".
    pub how_to_obtain: &'static str,
    /// The number of parts in a file's name, counted from the dataset's folder.
    pub depth: usize,
    pub image_ending: &'static str,
    pub label_ending: &'static str,
    /// The ending of files that a whole folder of labels depends on.
    pub shared_ending: Option<&'static str>,
    pub ignored_folders: &'static [&'static str],
    pub read_label: fn(&DatasetSpec, label: &DataFile, all: &[DataFile]) -> Result<Annotation>,
}

impl FolderLayout {
    /// The files of the dataset that lies at `root` or a little below it.
    pub fn list(&self, root: &Path) -> Result<Vec<DataFile>> {
        let Self { title, how_to_obtain, label_ending, .. } = self;
        let shown = std::path::absolute(root).unwrap_or_default();
        let shown = shown.display();
        let hint = format!("hint: {how_to_obtain}, and pass the folder that holds it as --data-dir");
        ensure!(root.is_dir(), "{title} is missing: there is no folder {shown}\n{hint}");

        let paths = self.walk(&root.canonicalize()?)?;
        let labels = paths.iter().filter(|path| stem(&path.to_string_lossy(), label_ending).is_some());
        let Some(shallowest) = labels.min_by_key(|path| path.components().count()) else {
            bail!("{shown} does not hold {title}: there are no *{label_ending} files in it\n{hint}");
        };
        let base = shallowest.ancestors().nth(self.depth).context("the dataset needs a folder of its own")?;
        let level = shallowest.components().count();

        let mut files = Vec::new();
        for path in paths.iter().filter(|path| path.components().count() == level) {
            let Ok(name) = path.strip_prefix(base) else {
                bail!(
                    "{shown} holds files of {title} in {} and also {}\nhint: make `root` name one of them",
                    base.display(),
                    path.display()
                );
            };
            files.push(DataFile { name: name.to_string_lossy().replace('\\', "/"), path: path.clone() });
        }
        files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(files)
    }

    fn walk(&self, root: &Path) -> Result<Vec<PathBuf>> {
        let entries = WalkDir::new(root).follow_links(true).min_depth(1).max_depth(self.depth + MAX_NESTING);
        let endings = [Some(self.image_ending), Some(self.label_ending), self.shared_ending];
        let mut paths = Vec::new();
        for entry in entries.into_iter().filter_entry(|entry| {
            let name = entry.file_name();
            !is_clutter(name) && !self.ignored_folders.iter().any(|folder| name.eq_ignore_ascii_case(folder))
        }) {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy();
            let is_wanted = endings.iter().flatten().any(|ending| stem(&name, ending).is_some());
            if entry.file_type().is_file() && is_wanted && !name.eq_ignore_ascii_case("readme.txt") {
                paths.push(entry.into_path());
            }
        }
        Ok(paths)
    }

    /// Pairs each image with its label.
    pub fn read(&self, spec: &DatasetSpec, files: &[DataFile]) -> Result<Dataset> {
        let by_stem = |ending| -> BTreeMap<&str, &DataFile> {
            files.iter().filter_map(|file| Some((stem(&file.name, ending)?, file))).collect()
        };
        let mut labels = by_stem(self.label_ending);
        let mut dataset = Dataset::default();
        let mut pairs = Vec::new();
        for (stem, image) in by_stem(self.image_ending) {
            match labels.remove(stem) {
                Some(label) => pairs.push((image, label)),
                None => dataset.skip(&image.name, NO_LABEL),
            }
        }
        for label in labels.values() {
            dataset.skip(&label.name, NO_IMAGE);
        }
        let samples: Vec<_> = pairs
            .into_par_iter()
            .map(|(image, file)| {
                let label = (self.read_label)(spec, file, files).and_then(checked);
                let label = label.with_context(|| format!("{} is not a label of {}", file.name, self.title))?;
                Ok(label.into_sample(image.name.clone(), ImageSource::File(image.name.clone())))
            })
            .collect();
        // Collected in two steps, so that the error is always that of the first bad file.
        dataset.samples = samples.into_iter().collect::<Result<_>>()?;
        Ok(dataset)
    }
}

fn checked(label: Annotation) -> Result<Annotation> {
    let pose = label.pose;
    ensure!((pose.yaw + pose.pitch + pose.roll.unwrap_or(0.0)).is_finite(), "an angle is not a number");
    ensure!(label.region.face_box().is_none_or(|bounds| bounds.is_valid()), "its face box is empty");
    Ok(label)
}

/// The name without its `ending`, if it has that ending in any letter case.
pub(super) fn stem<'a>(name: &'a str, ending: &str) -> Option<&'a str> {
    let (stem, rest) = name.split_at_checked(name.len().checked_sub(ending.len())?)?;
    rest.eq_ignore_ascii_case(ending).then_some(stem)
}

/// The bytes of a label file, which is a few kilobytes long.
pub(super) fn read_small(path: &Path) -> Result<Vec<u8>> {
    const MAX_BYTES: u64 = 1 << 20;
    ensure!(path.metadata()?.len() <= MAX_BYTES, "it is larger than 1 MB");
    Ok(std::fs::read(path)?)
}

/// The last `N` words of a text file, which must be numbers.
pub(super) fn last_numbers<const N: usize>(path: &Path) -> Result<[f64; N]> {
    let bytes = read_small(path)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let words: Vec<&str> = text.split_whitespace().collect();
    let words = words.last_chunk::<N>().with_context(|| format!("it has fewer than {N} numbers"))?;
    let mut numbers = [0.0; N];
    for (number, word) in numbers.iter_mut().zip(words) {
        *number = word.parse().with_context(|| format!("`{word}` is not a number"))?;
    }
    Ok(numbers)
}
