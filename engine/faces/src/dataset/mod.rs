//! Labelled images: finding their files, reading the labels, and splitting them.

mod biwi;
mod folder;
mod images;
mod matlab;
mod pointing04;
mod source;
mod spec;
mod split;
mod synthetic;
mod table;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use biwi::write_biwi_layout;
pub use source::Source;
pub use spec::{Boxes, DatasetSpec, Format, canonical};
pub use split::{Overlap, SplitIndices, groups_of, split_by_group, subset};
pub use table::{TABLE_COLUMNS, TableWriter};

use crate::{HeadPlace, Label, Portrait, Pose, Region};

/// The reason of a sample that is skipped because the detector missed its face.
pub const NO_FACE: &str = "the detector found no face";
const NO_LABEL: &str = "the image has no label";
const NO_IMAGE: &str = "the label has no image";

/// A file that a dataset's samples depend on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DataFile {
    /// Its place in the dataset, which stays the same when the dataset moves.
    pub name: String,
    pub path: PathBuf,
}

/// Looks a name up in files that are sorted by it.
fn find<'a>(files: &'a [DataFile], name: &str) -> Option<&'a DataFile> {
    files.binary_search_by(|file| file.name.as_str().cmp(name)).ok().map(|index| &files[index])
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ImageSource {
    /// The name of a [`DataFile`].
    File(String),
    Rendered(Portrait),
}

/// One labelled face, or one whole image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// Unique in its dataset: the image's name, with `#2` and so on for further faces in one image.
    pub name: String,
    pub image: ImageSource,
    pub region: Region,
    pub label: Label,
    /// Where the label says more exactly than the box does where the head is.
    pub head: Option<HeadPlace>,
    /// The photo or person that a split keeps on one side. A table may not say.
    pub group: Option<String>,
    /// Further columns, such as `person` and `series`.
    pub extra: BTreeMap<String, String>,
}

impl Sample {
    pub fn pose(&self) -> Option<Pose> {
        self.label.pose()
    }

    /// The value in a column, whose name may be in any letter case. `image` and `group` count as columns.
    pub fn column(&self, name: &str) -> Option<&str> {
        match (name.to_lowercase().as_str(), &self.image) {
            ("image", ImageSource::File(file)) => Some(file),
            ("image", ImageSource::Rendered(_)) => Some(&self.name),
            ("group", _) => self.group.as_deref(),
            (name, _) => self.extra.get(name).map(String::as_str),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    pub name: String,
    pub reason: String,
}

/// The samples that a [`Source`] gave, and those that it could not give.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Dataset {
    pub samples: Vec<Sample>,
    pub skipped: Vec<Skipped>,
}

impl Dataset {
    /// Whether some samples have no box yet.
    pub fn needs_detector(&self) -> bool {
        self.samples.iter().any(|sample| matches!(sample.region, Region::Undetected(_)))
    }

    /// How many were skipped for each reason.
    pub fn skipped_counts(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        for skipped in &self.skipped {
            *counts.entry(skipped.reason.as_str()).or_default() += 1;
        }
        counts
    }

    /// Moves the samples that are not `wanted` to the skipped ones.
    pub fn keep(&mut self, wanted: impl Fn(&Sample) -> bool, reason: &str) {
        let unwanted = self.samples.extract_if(.., |sample| !wanted(sample));
        self.skipped.extend(unwanted.map(|sample| Skipped { name: sample.name, reason: reason.to_owned() }));
    }

    fn skip(&mut self, name: &str, reason: &str) {
        self.skipped.push(Skipped { name: name.to_owned(), reason: reason.to_owned() });
    }
}

/// What a label says of its image.
struct Annotation {
    pose: Pose,
    region: Region,
    head: Option<HeadPlace>,
    group: String,
    extra: Vec<(&'static str, String)>,
}

impl Annotation {
    fn into_sample(self, name: String, image: ImageSource) -> Sample {
        let extra = self.extra.into_iter().map(|(column, value)| (column.to_owned(), value)).collect();
        Sample {
            name,
            image,
            region: self.region,
            label: Label::Pose(self.pose),
            head: self.head,
            group: Some(self.group),
            extra,
        }
    }
}
