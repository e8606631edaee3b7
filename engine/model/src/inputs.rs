//! What `engine predict` was given: files, folders, pipes, cameras and addresses.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use engine_faces::{animation_frames, has_ending, is_clutter, is_image, is_image_name};
use engine_runtime::outputs;
use image::ImageFormat;
use walkdir::WalkDir;

use crate::drawings::Drawings;
use crate::ffmpeg::{Content, probe};

pub const STANDARD_INPUT: &str = "-";
/// Photos that neither the image library nor every ffmpeg knows. They are tried, and so reported if they fail.
const OTHER_PHOTOS: [&str; 3] = ["heic", "heif", "jxl"];

#[derive(Clone, Copy, PartialEq)]
pub enum InputKind {
    Photo,
    /// An animation, or a file of one or more images whose name does not say so.
    Images,
    Video,
    Pipe,
    Camera,
    Address,
}

pub struct Input {
    pub path: PathBuf,
    pub kind: InputKind,
    /// Its place under the folder that was given, or else its name.
    pub name: PathBuf,
}

impl Input {
    fn at(path: &Path) -> Result<Self> {
        let kind = match fs::metadata(path).map(|metadata| metadata.file_type()) {
            _ if path == STANDARD_INPUT => {
                return Ok(Self { path: path.into(), kind: InputKind::Pipe, name: "stdin".into() });
            }
            Err(_) if path.to_string_lossy().contains("://") => {
                return Ok(Self { path: path.into(), kind: InputKind::Address, name: "stream".into() });
            }
            Err(error) => return Err(error).with_context(|| format!("cannot read {}", path.display())),
            Ok(kind) if kind.is_char_device() => InputKind::Camera,
            Ok(kind) if kind.is_file() => image_kind(path).unwrap_or(InputKind::Video),
            Ok(_) => InputKind::Pipe,
        };
        Ok(Self { path: path.into(), kind, name: path.file_name().unwrap_or_default().into() })
    }

    pub fn is_file(&self) -> bool {
        matches!(self.kind, InputKind::Photo | InputKind::Images | InputKind::Video)
    }

    /// Takes the user name and password of an address out of a text that is to be printed.
    pub fn without_password(&self, text: &str) -> String {
        let path = self.path.to_string_lossy();
        let authority = path.split_once("://").and_then(|(_, rest)| rest.split('/').next());
        match authority.and_then(|authority| authority.rsplit_once('@')).filter(|_| self.kind == InputKind::Address) {
            Some((login, _)) => text.replace(&format!("{login}@"), ""),
            None => text.to_owned(),
        }
    }

    /// As it is named in the output.
    pub fn source(&self) -> String {
        self.without_password(&self.path.to_string_lossy())
    }
}

/// None unless the image library reads it.
fn image_kind(path: &Path) -> Option<InputKind> {
    let is_animated = || Some(animation_frames(BufReader::new(File::open(path).ok()?)).ok()?.is_some());
    if is_image_name(path) && is_animated() != Some(true) {
        return Some(InputKind::Photo);
    }
    is_image(path).then_some(InputKind::Images)
}

#[derive(Default)]
pub struct Inputs {
    /// In order, with an error for what is not there.
    pub found: Vec<Result<Input>>,
    /// The files in folders that are not read, by the reason.
    pub skipped: BTreeMap<&'static str, Vec<PathBuf>>,
    /// The ending and the first bytes of files that ffmpeg does not know, so that it is not asked about each label file.
    unknown: HashSet<(Option<String>, Vec<u8>)>,
}

impl Inputs {
    /// Earlier drawings in the folders are left out.
    pub fn list(paths: &[PathBuf], drawings: Option<&Drawings>) -> Self {
        let mut inputs = Self::default();
        for path in paths {
            if path.is_dir() && path != STANDARD_INPUT {
                inputs.add_folder(path, drawings);
            } else {
                inputs.found.push(Input::at(path));
            }
        }
        inputs.found.iter().flatten().filter(|input| input.is_file()).for_each(|input| outputs::protect(&input.path));
        inputs
    }

    fn add_folder(&mut self, folder: &Path, drawings: Option<&Drawings>) {
        let entries = WalkDir::new(folder).follow_links(true).min_depth(1).sort_by_file_name().into_iter();
        let before = self.found.len();
        for entry in entries.filter_entry(|entry| !is_clutter(entry.file_name())) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) if drawings.is_some_and(|drawings| drawings.has_drawn(entry.path())) => {
                    self.skipped.entry("drawn earlier").or_default().push(entry.into_path());
                }
                Ok(entry) => {
                    let (path, name) =
                        (entry.path().into(), entry.path().strip_prefix(folder).unwrap_or(folder).into());
                    match self.kind_in_folder(entry.path()) {
                        Ok(kind) => self.found.push(Ok(Input { path, kind, name })),
                        Err(reason) => self.skipped.entry(reason).or_default().push(path),
                    }
                }
                Err(error) => self.found.push(Err(anyhow!("{error}"))),
            }
        }
        if self.found.len() == before {
            self.found.push(Err(anyhow!("{} holds no images or videos", folder.display())));
        }
    }

    /// Or the reason to skip it.
    fn kind_in_folder(&mut self, path: &Path) -> Result<InputKind, &'static str> {
        const NO_MEDIA: &str = "neither image nor video";
        if !path.is_file() {
            return Err("a pipe or a device is read only if it is named");
        }
        if let Some(kind) = image_kind(path) {
            return Ok(kind);
        }
        let mut start = Vec::new();
        let is_readable = File::open(path).and_then(|file| file.take(4).read_to_end(&mut start)).is_ok();
        let is_photo = ImageFormat::from_path(path).is_ok() || has_ending(path, &OTHER_PHOTOS);
        // What cannot be opened fails later, with the cause.
        if is_photo || !is_readable {
            return Ok(InputKind::Video);
        }
        let likeness = (path.extension().map(|ending| ending.to_string_lossy().into_owned()), start);
        if self.unknown.contains(&likeness) {
            return Err(NO_MEDIA);
        }
        match probe(path).or(Err("no image, and video needs ffmpeg on the PATH"))? {
            Content::Video => return Ok(InputKind::Video),
            Content::Unknown => drop(self.unknown.insert(likeness)),
            Content::Other => {}
        }
        Err(NO_MEDIA)
    }
}
