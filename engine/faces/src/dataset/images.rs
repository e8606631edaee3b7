//! Datasets that are a folder of images, with no label but the name of each one's subfolder.

use std::path::Path;

use anyhow::{Result, ensure};
use walkdir::WalkDir;

use super::{DataFile, Dataset, ImageSource, Sample};
use crate::{Label, Region, is_clutter, is_image_name};

/// The column that holds the subfolder.
const FOLDER: &str = "folder";

pub(super) fn list(root: &Path) -> Result<Vec<DataFile>> {
    let shown = std::path::absolute(root)?;
    ensure!(
        root.is_dir(),
        "there is no folder {}\nhint: `root` is under --data-dir, or beside its file",
        shown.display()
    );
    let mut files = Vec::new();
    for entry in WalkDir::new(root)
        .follow_links(true)
        .min_depth(1)
        .into_iter()
        .filter_entry(|entry| !is_clutter(entry.file_name()))
    {
        let path = entry?.into_path();
        if path.is_file() && is_image_name(&path) {
            files.push(DataFile { name: path.strip_prefix(root)?.to_string_lossy().replace('\\', "/"), path });
        }
    }
    ensure!(!files.is_empty(), "there is no image in {}", shown.display());
    files.sort();
    Ok(files)
}

/// Each image is a group of its own, unless the dataset file groups them by their folder.
pub(super) fn read(files: &[DataFile], region: Region) -> Dataset {
    let sample = |DataFile { name, .. }: &DataFile| Sample {
        name: name.clone(),
        image: ImageSource::File(name.clone()),
        region,
        label: Label::Numbers(Vec::new()),
        head: None,
        group: Some(name.clone()),
        extra: name.rsplit_once('/').map(|(folder, _)| (FOLDER.to_owned(), folder.to_owned())).into_iter().collect(),
    };
    Dataset { samples: files.iter().map(sample).collect(), skipped: Vec::new() }
}
