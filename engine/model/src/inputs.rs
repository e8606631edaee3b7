//! The files that `engine predict` was given, and the names of their drawn copies.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use engine_faces::{has_ending, is_clutter, is_image_name};
use walkdir::WalkDir;

use super::video::is_video_name;

/// Photos in these formats cannot be read, and should be reported rather than passed over.
const UNREADABLE_PHOTOS: [&str; 6] = ["heic", "heif", "avif", "jxl", "tif", "tiff"];

pub struct InputFile {
    pub path: PathBuf,
    /// Where its drawn copy goes.
    pub drawing: Option<PathBuf>,
}

impl InputFile {
    pub fn is_video(&self) -> bool {
        is_video_name(&self.path)
    }
}

/// The given files and the images and videos under the given folders, in order, with an error for what is not there.
pub fn list(inputs: &[PathBuf], draw: Option<&Path>) -> Vec<Result<InputFile>> {
    let drawings = draw.and_then(|folder| folder.canonicalize().ok());
    let found: Vec<_> = inputs.iter().flat_map(|input| files_under(input, drawings.as_deref())).collect();

    // No drawing may replace an input or another drawing.
    let inputs = found.iter().flatten().filter(|_| drawings.is_some());
    let mut taken: HashSet<PathBuf> = inputs.filter_map(|(path, _)| path.canonicalize().ok()).collect();
    let mut place = |folder: &Path, name: &Path| {
        let mut names = (1..).map(|attempt| drawing_name(name, attempt));
        names.find(|name| taken.insert(drawings.as_deref().unwrap_or(folder).join(name))).map(|name| folder.join(name))
    };
    let files = found.into_iter();
    files
        .map(|file| file.map(|(path, name)| InputFile { path, drawing: draw.and_then(|to| place(to, &name)) }))
        .collect()
}

/// Each file with its name under `input`. Earlier drawings are left out.
fn files_under(input: &Path, drawings: Option<&Path>) -> Vec<Result<(PathBuf, PathBuf)>> {
    if !input.is_dir() {
        return vec![Ok((input.to_owned(), input.file_name().unwrap_or_default().into()))];
    }
    let entries = WalkDir::new(input).follow_links(true).min_depth(1).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in entries.filter_entry(|entry| {
        let holds_drawings = entry.file_type().is_dir() && entry.path().canonicalize().ok().as_deref() == drawings;
        !is_clutter(entry.file_name()) && !holds_drawings
    }) {
        match entry {
            Ok(entry) if entry.file_type().is_file() && is_media(entry.path()) => {
                files.push(Ok((entry.path().into(), entry.path().strip_prefix(input).unwrap_or(input).into())));
            }
            Ok(_) => {}
            Err(error) => files.push(Err(anyhow!("{error}"))),
        }
    }
    if files.is_empty() {
        files.push(Err(anyhow!("{} holds no images or videos", input.display())));
    }
    files
}

fn is_media(path: &Path) -> bool {
    is_image_name(path) || is_video_name(path) || has_ending(path, &UNREADABLE_PHOTOS)
}

/// `me.jpg`, then `me-2.jpg`. Videos become MP4, and images other than JPEG become PNG.
fn drawing_name(name: &Path, attempt: usize) -> PathBuf {
    let mut file = name.file_stem().unwrap_or_default().to_owned();
    if attempt > 1 {
        file.push(format!("-{attempt}"));
    }
    file.push(".");
    match name.extension() {
        Some(ending) if has_ending(name, &["jpg", "jpeg"]) => file.push(ending),
        _ if is_video_name(name) => file.push("mp4"),
        _ => file.push("png"),
    }
    name.with_file_name(file)
}
