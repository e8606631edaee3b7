//! What a network takes as input: the size, the framing and the scale of the values.

use anyhow::{Result, bail, ensure};
use image::RgbImage;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::normalize::Normalize;
use super::patch::{Patch, Window};
use super::pixels::Pixels;
use crate::{FaceBox, ImageRef, Region};

const MARGINS: std::ops::RangeInclusive<f32> = -0.25..=2.0;
/// The thesis resizes to 190 pixels and takes 160 of them.
pub(super) const THESIS_ZOOM: f32 = 160.0 / 190.0;

/// How the input is cut around a face's box.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Crop {
    /// A square on the box's longer side, plus the margin. Outside the image, its edge pixels repeat.
    #[default]
    Square,
    /// The box plus the margin, clamped to the image and stretched to a square, of which the middle 160/190 is taken.
    Thesis,
}

/// How faces are cut out for the backbone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InputSettings {
    /// The side of the input, in pixels. The default follows the backbone.
    pub size: Option<u32>,
    /// The shape of the cut. Default: `square`.
    pub crop: Option<Crop>,
    /// What is added on each side of the box, as a share of its size. Default: 0.25, or 0.4 for the thesis' crop.
    pub margin: Option<f32>,
    /// How pixel values are scaled. The default follows the backbone.
    pub normalize: Option<Normalize>,
}

impl InputSettings {
    pub fn resolve(&self, default_size: u32, default_normalize: Normalize) -> Result<Input> {
        let crop = self.crop.unwrap_or_default();
        let input = Input {
            size: self.size.unwrap_or(default_size),
            crop,
            margin: self.margin.unwrap_or(if crop == Crop::Thesis { 0.4 } else { 0.25 }),
            normalize: self.normalize.unwrap_or(default_normalize),
        };
        input.check()?;
        Ok(input)
    }
}

/// [`InputSettings`] with every default filled in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub size: u32,
    pub crop: Crop,
    pub margin: f32,
    pub normalize: Normalize,
}

impl Input {
    pub const SIZES: std::ops::RangeInclusive<u32> = 16..=1024;

    pub fn check(&self) -> Result<()> {
        let (Self { size, margin, .. }, sizes) = (self, Self::SIZES);
        ensure!(sizes.contains(size), "input.size is {size}, but must be from {} to {}", sizes.start(), sizes.end());
        ensure!(
            MARGINS.contains(margin),
            "input.margin is {margin}, but must be from {} to {}\nhint: it is a share of the box's size, not pixels",
            MARGINS.start(),
            MARGINS.end()
        );
        Ok(())
    }

    /// The length of one input: height x width x 3 channels, in that order.
    pub fn values(&self) -> usize {
        (self.size as usize).pow(2) * 3
    }

    /// Writes the normalised crop to `out`, which holds [`Self::values`] numbers.
    pub fn crop<'a>(&self, image: impl Into<ImageRef<'a>>, region: &Region, out: &mut [f32]) -> Result<()> {
        self.pixels(image.into(), region)?.write(1.0, self.normalize, out);
        Ok(())
    }

    /// The crop as a picture.
    pub fn picture(&self, image: &RgbImage, region: &Region) -> Result<RgbImage> {
        Ok(self.pixels(image.into(), region)?.to_image())
    }

    /// Mirrors a written crop left to right.
    pub fn mirror(&self, crop: &mut [f32]) {
        crop.as_chunks_mut::<3>().0.chunks_mut(self.size as usize).for_each(<[_]>::reverse);
    }

    fn pixels(&self, image: ImageRef, region: &Region) -> Result<Pixels> {
        let frame = self.frame(image, region)?;
        Ok(Patch::new(image, region, &frame, &frame, self.size).sample(&Window::upright(&frame), self.size))
    }

    /// The factor that adds the margin.
    pub fn growth(&self) -> f32 {
        1.0 + 2.0 * self.margin
    }

    /// The share of the clamped box that the thesis' crop shows.
    pub fn zoom(&self) -> Option<f32> {
        (self.crop == Crop::Thesis).then_some(THESIS_ZOOM)
    }

    /// The rectangle of the image that the plain crop shows.
    pub(super) fn frame<'a>(&self, image: impl Into<ImageRef<'a>>, region: &Region) -> Result<FaceBox> {
        let whole = FaceBox::of_image(image);
        let face = match region {
            Region::Face(bounds, kind) => kind.to_landmarks(bounds),
            Region::WholeImage => whole,
            Region::Undetected(_) => bail!("the image has no face box, and the detector has not been run on it"),
        };
        ensure!(
            face.is_valid() && face.intersection(&whole).is_valid() && face.longer_side() <= 4.0 * whole.longer_side(),
            "the face box {:?} does not lie on the image of {} x {} pixels",
            <[f32; 4]>::from(region.face_box().unwrap_or(face)),
            whole.width(),
            whole.height()
        );
        let grown = self.growth();
        Ok(match (region, self.crop) {
            (Region::WholeImage, _) | (_, Crop::Square) => {
                let side = face.longer_side() * if *region == Region::WholeImage { 1.0 } else { grown };
                FaceBox::around(face.centre(), side, side)
            }
            (_, Crop::Thesis) => {
                let wide = FaceBox::around(face.centre(), face.width() * grown, face.height() * grown);
                let clamped = wide.intersection(&whole);
                FaceBox::around(clamped.centre(), clamped.width() * THESIS_ZOOM, clamped.height() * THESIS_ZOOM)
            }
        })
    }
}
