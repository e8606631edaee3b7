//! From an image to what a model says of it, or of the faces in it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use engine_faces::{BoxKind, FaceBox, ImageRef, Input, Pose, Region, RgbImage, draw};
use engine_nn::Device;
use engine_nn::infer::Precision;
use engine_task::{Answer, Task};

use super::{Detection, Detector};
use crate::file::{Model, Networks};

/// Crops that are held at once, so that a crowd takes little memory.
const CROPS_AT_ONCE: usize = 32;

/// A face and its pose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Face {
    /// The detector's box, or the whole of a ready-made crop.
    pub bounds: FaceBox,
    /// As in [`Detection`]. A ready-made crop has none.
    pub score: Option<f32>,
    /// As in [`Detection`]. A ready-made crop has none.
    pub landmarks: Option<[[f32; 2]; 5]>,
    pub pose: Pose,
    /// The expected error of its angles, as their mean in degrees, if the model gives that.
    pub uncertainty: Option<f32>,
    /// In a video, the face's number, from 1.
    pub track: Option<u32>,
}

/// Like [`Face`], for a model of any task.
#[derive(Clone, Debug, PartialEq)]
pub struct Prediction {
    pub bounds: FaceBox,
    pub score: Option<f32>,
    pub landmarks: Option<[[f32; 2]; 5]>,
    pub answer: Answer,
    pub track: Option<u32>,
}

impl TryFrom<Prediction> for Face {
    type Error = anyhow::Error;

    fn try_from(Prediction { bounds, score, landmarks, answer, track }: Prediction) -> Result<Self> {
        let uncertainty = answer.uncertainty.first().copied();
        Ok(Self { bounds, score, landmarks, pose: pose_in(answer)?, uncertainty, track })
    }
}

fn pose_in(answer: Answer) -> Result<Pose> {
    answer.label.pose().context("this model predicts no pose\nhint: call `Estimator::predict`")
}

/// A model file, ready to predict. Threads may share it.
pub struct Estimator {
    networks: Networks,
    input: Input,
    task: Task,
    whole_images: bool,
    is_demonstration: bool,
    has_uncertainty: bool,
}

impl Estimator {
    /// Loads a model to run on the CPU.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_on(path, &Device::open("cpu")?[0], None)
    }

    /// Without a `precision`, the backbone has the one that it had in training, if the device has that.
    pub fn load_on(path: impl AsRef<Path>, device: &Device, precision: Option<Precision>) -> Result<Self> {
        let model = Model::load(path.as_ref())?;
        Ok(Self {
            networks: model.on(device, precision.unwrap_or(model.info.precision))?,
            input: model.info.input,
            task: model.info.task.clone(),
            whole_images: model.info.whole_images,
            is_demonstration: model.info.is_demonstration(),
            has_uncertainty: model.has_uncertainty(),
        })
    }

    /// Whether the model was trained on a few rendered heads alone, and so may be far off on real faces.
    pub fn is_demonstration(&self) -> bool {
        self.is_demonstration
    }

    /// Whether each answer has its expected error.
    pub fn has_uncertainty(&self) -> bool {
        self.has_uncertainty
    }

    pub fn task(&self) -> &Task {
        &self.task
    }

    /// Whether the model was trained on whole images and not on faces, and so needs no detector.
    pub fn takes_whole_images(&self) -> bool {
        self.whole_images
    }

    /// What the model says of every face that the detector finds, the largest first, or without one of the whole image.
    pub fn predict<'a>(&self, detector: Option<&Detector>, image: impl Into<ImageRef<'a>>) -> Result<Vec<Prediction>> {
        let image = image.into();
        let Some(detector) = detector else {
            return self.predict_in_regions(image, &[Region::WholeImage]);
        };
        self.predict_at(image, &detector.detect(image)?)
    }

    /// What the model says of the face in each of one's own boxes.
    pub fn predict_in<'a>(
        &self,
        image: impl Into<ImageRef<'a>>,
        boxes: &[FaceBox],
        kind: BoxKind,
    ) -> Result<Vec<Prediction>> {
        ensure!(
            !self.whole_images,
            "boxes are for faces, and this model was trained on whole images\nhint: leave them out"
        );
        self.predict_in_regions(image.into(), &Vec::from_iter(boxes.iter().map(|&bounds| Region::Face(bounds, kind))))
    }

    /// Every face that the detector finds, the largest first.
    pub fn faces(&self, detector: &Detector, image: &RgbImage) -> Result<Vec<Face>> {
        self.predict(Some(detector), image)?.into_iter().map(Face::try_from).collect()
    }

    /// The face of a ready-made crop, which shows it with the margin that the model was trained on.
    pub fn cropped_face(&self, crop: &RgbImage) -> Result<Face> {
        self.predict(None, crop)?.remove(0).try_into()
    }

    /// Draws each box, with the axes of its pose or with its answer in words.
    pub fn draw(&self, image: &mut RgbImage, predictions: &[Prediction]) {
        for Prediction { bounds, answer, track, .. } in predictions {
            draw::face_box(image, bounds, track.map_or(0, |track| track as usize - 1));
            match answer.label.pose() {
                Some(pose) => draw::axes(image, bounds.centre(), bounds.longer_side() / 2.0, pose),
                None => draw::caption(image, bounds, &self.task.in_words(&answer.label)),
            }
        }
    }

    /// The pose in each region. It has no roll if the model's training data had none.
    pub fn poses(&self, image: &RgbImage, regions: &[Region]) -> Result<Vec<Pose>> {
        self.answers(image, regions)?.into_iter().map(pose_in).collect()
    }

    /// What a model of any task says of each region.
    pub fn answers<'a>(&self, image: impl Into<ImageRef<'a>>, regions: &[Region]) -> Result<Vec<Answer>> {
        let (image, mut answers) = (image.into(), Vec::with_capacity(regions.len()));
        for regions in regions.chunks(CROPS_AT_ONCE) {
            let mut crops = vec![0.0; regions.len() * self.input.values()];
            for (region, crop) in regions.iter().zip(crops.chunks_exact_mut(self.input.values())) {
                self.input.crop(image, region, crop)?;
            }
            answers.extend(self.networks.outputs(&crops)?.decode(&self.task));
        }
        Ok(answers)
    }

    fn predict_in_regions(&self, image: ImageRef, regions: &[Region]) -> Result<Vec<Prediction>> {
        let prediction = |(region, answer): (&Region, _)| {
            let bounds = region.face_box().unwrap_or(FaceBox::of_image(image));
            Prediction { bounds, score: None, landmarks: None, answer, track: None }
        };
        Ok(regions.iter().zip(self.answers(image, regions)?).map(prediction).collect())
    }

    pub(super) fn predict_at(&self, image: ImageRef, detections: &[Detection]) -> Result<Vec<Prediction>> {
        let regions = Vec::from_iter(detections.iter().map(|face| Region::Face(face.bounds, BoxKind::Detector)));
        let face = |(&Detection { bounds, score, landmarks }, answer)| Prediction {
            bounds,
            score: Some(score),
            landmarks: Some(landmarks),
            answer,
            track: None,
        };
        Ok(detections.iter().zip(self.answers(image, &regions)?).map(face).collect())
    }
}
