//! The keys of a dataset file.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use engine_task::TaskKind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::BoxKind;

/// The layout of a dataset's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// 300W-LP: folders of NAME.jpg and NAME.mat.
    #[serde(rename = "300w-lp")]
    W300Lp,
    /// AFLW2000-3D: one folder of NAME.jpg and NAME.mat.
    Aflw2000,
    /// The BIWI Kinect Head Pose Database.
    Biwi,
    /// The Pointing'04 Head Pose Image Database.
    Pointing04,
    /// A table of images and their labels.
    #[default]
    Csv,
    /// A folder of images without labels, for `data.unlabelled`. The column `folder` holds each one's subfolder.
    Images,
    /// Rendered heads, which need no files.
    Synthetic,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Where the face boxes come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Boxes {
    /// From the dataset. A row of a table that has none takes the detector's. Outside pose, a table without
    /// boxes gives whole images.
    #[default]
    Labels,
    /// From the detector. Faces that it misses are counted.
    Detector,
    /// No box is used, because each image is a ready-made crop.
    Image,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Degrees,
    Radians,
}

/// What the corners of a table's boxes are counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BoxUnit {
    Pixels,
    /// From 0 to 100 across the image.
    Percent,
    /// From 0 to 1 across the image.
    Fraction,
}

/// The factors of the rotation matrix, from left to right.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    #[default]
    PitchYawRoll,
    PitchRollYaw,
    YawPitchRoll,
    YawRollPitch,
    RollPitchYaw,
    RollYawPitch,
}

/// -1 for each angle that the table counts the other way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Signs {
    /// 1 if positive turns the nose to the image's left.
    pub yaw: Option<f32>,
    /// 1 if positive is up.
    pub pitch: Option<f32>,
    /// 1 if positive is clockwise in the image.
    pub roll: Option<f32>,
}

/// The table's own names of columns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Columns {
    /// The column that holds the image's path.
    pub image: Option<String>,
    /// The column that holds yaw.
    pub yaw: Option<String>,
    /// The column that holds pitch.
    pub pitch: Option<String>,
    /// The column that holds roll.
    pub roll: Option<String>,
    /// The column that holds the person or video.
    pub group: Option<String>,
    /// The column that holds the box's left edge.
    pub x0: Option<String>,
    /// The column that holds the box's top edge.
    pub y0: Option<String>,
    /// The column that holds the box's right edge.
    pub x1: Option<String>,
    /// The column that holds the box's bottom edge.
    pub y1: Option<String>,
}

/// A value of a column, or a list of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a text, a number or a list of them")]
pub enum Values {
    Text(String),
    Number(f64),
    List(Vec<Values>),
}

impl Values {
    /// Each value in its [`canonical`] form.
    pub(super) fn listed(&self) -> Vec<String> {
        match self {
            Self::Text(text) => vec![canonical(text)],
            Self::Number(number) => vec![number.to_string()],
            Self::List(values) => values.iter().flat_map(Self::listed).collect(),
        }
    }
}

/// The form in which two spellings of one value are equal, such as `1`, `01` and `1.0`, or `A` and `a`.
pub fn canonical(value: &str) -> String {
    match value.parse::<f64>() {
        // Beyond this, distinct whole numbers, such as long identifiers, would round to one.
        Ok(number) if number.abs() < 1e15 => number.to_string(),
        _ => value.to_lowercase(),
    }
}

/// A dataset file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DatasetSpec {
    pub format: Format,
    /// The dataset's folder, or for `csv` the table: under the data folder, or else beside this file.
    pub root: Option<PathBuf>,
    /// Where the face boxes come from. Default: `labels`.
    pub boxes: Option<Boxes>,
    /// Samples with a larger angle, in degrees either way, are skipped. Default: 99.
    pub max_angle: Option<f32>,
    /// Keeps only the samples that have one of the given values in each named column.
    pub select: Option<BTreeMap<String, Values>>,
    /// Leaves out the samples that have one of the given values in any named column.
    pub exclude: Option<BTreeMap<String, Values>>,
    /// The column whose values a split keeps together, or `none` if all samples are unrelated.
    pub group: Option<String>,
    /// Keeps a range of the groups, in a fixed random order. With `[0, 0.8]` in one file and `[0.8, 1]` in another, one
    /// table gives a training and a test set that share no group.
    pub part: Option<[f64; 2]>,

    /// `csv`: the table's own names of columns.
    pub columns: Option<Columns>,
    /// `csv`: the unit of the angles. Default: `degrees`.
    pub unit: Option<Unit>,
    /// `csv`: -1 for each angle that the table counts the other way.
    pub signs: Option<Signs>,
    /// `csv`: the factors of the rotation matrix, from left to right. Default: `pitch-yaw-roll`.
    pub order: Option<Order>,
    /// `csv`: how the boxes were drawn, where the table has no column `box_kind`. Default: `landmarks`.
    pub box_kind: Option<BoxKind>,
    /// `csv`: what the boxes' corners are counted in. Default: `pixels`.
    pub box_unit: Option<BoxUnit>,

    /// `biwi`: angles in the colour camera's frame, not in the depth camera's as in published results.
    pub calibrated: Option<bool>,

    /// `synthetic`: decides the persons' looks, the poses and the scenes. Default: 0.
    pub seed: Option<u64>,
    /// `synthetic`: the number of persons. Default: 150.
    pub persons: Option<u32>,
    /// `synthetic`: the number of the first person. Files whose numbers do not overlap share no person. Default: 1.
    pub first_person: Option<u32>,
    /// `synthetic`: the number of images of each person. Default: 20.
    pub images_per_person: Option<u32>,
}

impl DatasetSpec {
    /// Refuses values out of range.
    pub(super) fn check(&self, task: TaskKind) -> Result<()> {
        let Columns { yaw, pitch, roll, .. } = self.columns.clone().unwrap_or_default();
        let of_poses = [
            ("columns.yaw", yaw.is_some()),
            ("columns.pitch", pitch.is_some()),
            ("columns.roll", roll.is_some()),
            ("unit", self.unit.is_some()),
            ("signs", self.signs.is_some()),
            ("order", self.order.is_some()),
            ("max_angle", self.max_angle.is_some() && self.format == Format::Csv),
        ];
        if let Some((key, _)) = of_poses.iter().find(|(_, is_set)| *is_set && task != TaskKind::Pose) {
            bail!("`{key}` has no effect, because `task.kind` is {task}\nhint: use a dataset file without it");
        }
        ensure!(
            self.format != Format::Images || task != TaskKind::Pose,
            "a folder of images has no poses\nhint: name it in `data.unlabelled`, and have a `[teacher]` label it"
        );
        ensure!(self.signs().iter().all(|sign| sign.abs() == 1.0), "each of `signs` must be 1 or -1");
        let is_range = |[from, to]: [f64; 2]| 0.0 <= from && from < to && to <= 1.0;
        ensure!(self.part.is_none_or(is_range), "`part` must be two rising shares from 0 to 1, such as [0, 0.8]");
        ensure!(self.max_angle.is_none_or(|angle| angle > 0.0), "`max_angle` must be above 0");
        Ok(())
    }

    /// Whether each image is a group of its own.
    pub fn has_unrelated_images(&self) -> bool {
        self.group.as_deref().is_some_and(|column| ["none", "image"].contains(&&*column.to_lowercase()))
    }

    /// The column that the file names as that of the groups.
    pub fn group_column(&self) -> Option<&str> {
        let renamed = self.columns.as_ref().and_then(|columns| columns.group.as_deref());
        self.group.as_deref().or(renamed).filter(|_| !self.has_unrelated_images())
    }

    /// The signs of yaw, pitch and roll.
    pub(super) fn signs(&self) -> [f32; 3] {
        let Signs { yaw, pitch, roll } = self.signs.unwrap_or_default();
        [yaw, pitch, roll].map(|sign| sign.unwrap_or(1.0))
    }
}
