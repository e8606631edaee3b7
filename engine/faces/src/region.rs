//! Where a face is in its image.

use std::str::FromStr;

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ImageRef;

/// A rectangle in pixels of the upright image, whose top left corner is (0, 0).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "[f32; 4]", into = "[f32; 4]")]
pub struct FaceBox {
    pub x0: f32,
    pub y0: f32,
    pub x1: f32,
    pub y1: f32,
}

impl From<[f32; 4]> for FaceBox {
    fn from([x0, y0, x1, y1]: [f32; 4]) -> Self {
        Self { x0, y0, x1, y1 }
    }
}

impl From<FaceBox> for [f32; 4] {
    fn from(bounds: FaceBox) -> Self {
        [bounds.x0, bounds.y0, bounds.x1, bounds.y1]
    }
}

impl FaceBox {
    pub fn around([x, y]: [f32; 2], width: f32, height: f32) -> Self {
        Self { x0: x - width / 2.0, y0: y - height / 2.0, x1: x + width / 2.0, y1: y + height / 2.0 }
    }

    pub fn of_image<'a>(image: impl Into<ImageRef<'a>>) -> Self {
        let image = image.into();
        Self { x0: 0.0, y0: 0.0, x1: image.width() as f32, y1: image.height() as f32 }
    }

    /// The smallest box that holds the points. It is not valid if there are none.
    pub fn of_points(points: impl IntoIterator<Item = [f32; 2]>) -> Self {
        let nothing = Self { x0: f32::INFINITY, y0: f32::INFINITY, x1: f32::NEG_INFINITY, y1: f32::NEG_INFINITY };
        points.into_iter().fold(nothing, |b, [x, y]| Self {
            x0: b.x0.min(x),
            y0: b.y0.min(y),
            x1: b.x1.max(x),
            y1: b.y1.max(y),
        })
    }

    pub fn width(&self) -> f32 {
        self.x1 - self.x0
    }

    pub fn height(&self) -> f32 {
        self.y1 - self.y0
    }

    pub fn longer_side(&self) -> f32 {
        self.width().max(self.height())
    }

    pub fn centre(&self) -> [f32; 2] {
        [(self.x0 + self.x1) / 2.0, (self.y0 + self.y1) / 2.0]
    }

    pub fn area(&self) -> f32 {
        self.width().max(0.0) * self.height().max(0.0)
    }

    /// Whether the box is finite and not empty.
    pub fn is_valid(&self) -> bool {
        self.area() > 0.0 && self.area().is_finite()
    }

    /// The part that both boxes cover, which may be empty.
    pub fn intersection(&self, other: &Self) -> Self {
        Self {
            x0: self.x0.max(other.x0),
            y0: self.y0.max(other.y0),
            x1: self.x1.min(other.x1),
            y1: self.y1.min(other.y1),
        }
    }

    /// Intersection over union.
    pub fn iou(&self, other: &Self) -> f32 {
        let shared = self.intersection(other).area();
        shared / (self.area() + other.area() - shared)
    }
}

/// How a box was drawn around its face. Crops map each kind to `Landmarks`, so a model sees faces framed alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BoxKind {
    /// From the eyebrows to the chin, as the box of a face's landmarks.
    #[default]
    Landmarks,
    /// From the hairline to the chin, as MTCNN and most other face detectors draw it.
    Detector,
    /// As drawn in Pointing'04.
    Pointing04,
}

impl BoxKind {
    pub const ALL: [Self; 3] = [Self::Landmarks, Self::Detector, Self::Pointing04];

    /// Its name in dataset files and tables.
    pub fn name(self) -> &'static str {
        match self {
            Self::Landmarks => "landmarks",
            Self::Detector => "detector",
            Self::Pointing04 => "pointing04",
        }
    }

    /// By what share of its height the landmark box is lower, and the factors of its width and height.
    /// `docs/predict.md` says how they were fitted.
    pub fn factors(self) -> Option<[f32; 3]> {
        match self {
            Self::Landmarks => None,
            Self::Detector => Some([0.135, 1.12, 0.79]),
            Self::Pointing04 => Some([0.15, 1.33, 1.14]),
        }
    }

    /// The landmark box of a face that has `bounds` of this kind.
    pub fn to_landmarks(self, bounds: &FaceBox) -> FaceBox {
        let Some([lower, width, height]) = self.factors() else { return *bounds };
        let [x, y] = bounds.centre();
        FaceBox::around([x, y + lower * bounds.height()], width * bounds.width(), height * bounds.height())
    }
}

impl FromStr for BoxKind {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let names = || Self::ALL.map(Self::name).join(", ");
        let kind = Self::ALL.into_iter().find(|kind| kind.name() == name);
        kind.with_context(|| format!("`{name}` is no kind of box\nhint: the kinds are {}", names()))
    }
}

/// The part of an image that a pose belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Region {
    Face(FaceBox, BoxKind),
    /// The image is a ready-made crop.
    WholeImage,
    /// A detector has yet to find the face: the one at this box, or else the largest.
    Undetected(Option<FaceBox>),
}

impl Region {
    pub fn face_box(&self) -> Option<FaceBox> {
        match self {
            Self::Face(bounds, _) => Some(*bounds),
            Self::WholeImage | Self::Undetected(_) => None,
        }
    }
}
