//! The Pointing'04 Head Pose Image Database, whose angles are in the file names.

use anyhow::{Context, Result};

use super::folder::{FolderLayout, last_numbers, stem};
use super::{Annotation, DataFile};
use crate::{BoxKind, FaceBox, Pose, Region};

pub(super) const LAYOUT: FolderLayout = FolderLayout {
    title: "Pointing'04",
    how_to_obtain: "download the Head Pose Image Database from \
                    http://www-prima.inrialpes.fr/perso/Gourier/Faces/HPDatabase.html, unpack it",
    depth: 2,
    image_ending: ".jpg",
    label_ending: ".txt",
    shared_ending: None,
    ignored_folders: &["Front"],
    read_label: |_, file, _| read_label(file),
};

fn read_label(file: &DataFile) -> Result<Annotation> {
    let (person, series, pose) = parse_name(&file.name).context("its name is not like person01101-60-90.txt")?;
    let [x, y, width, height] = last_numbers(&file.path)?.map(|value| value as f32);
    Ok(Annotation {
        head: None,
        pose,
        region: Region::Face(FaceBox::around([x, y], width, height), BoxKind::Pointing04),
        group: person.to_owned(),
        extra: vec![("person", person.to_owned()), ("series", series.to_owned())],
    })
}

/// Reads `person{id:2}{series:1}{number:2}{tilt}{pan}`. Some copies of the dataset say `personne`.
fn parse_name(name: &str) -> Option<(&str, &str, Pose)> {
    let code = stem(name.rsplit('/').next()?, ".txt")?.trim_start_matches(char::is_alphabetic);
    let angles = code.get(5..)?;
    let (tilt, pan) = angles.split_at(angles.rfind(['+', '-'])?);
    Some((code.get(..2)?, code.get(2..3)?, Pose { yaw: pan.parse().ok()?, pitch: tilt.parse().ok()?, roll: None }))
}
