//! From faces in an image to their poses.

use std::path::Path;

use anyhow::{Context, Result};
use engine_faces::{BoxKind, FaceBox, Input, Pose, Region, RgbImage};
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
    /// In a video, the face's number, from 1.
    pub track: Option<u32>,
}

/// A model file, ready to estimate poses. Threads may share it.
pub struct Estimator {
    networks: Networks,
    input: Input,
    task: Task,
    is_demonstration: bool,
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
            is_demonstration: model.info.is_demonstration(),
        })
    }

    /// Whether the model was trained on rendered heads alone, and so is far less accurate on real faces.
    pub fn is_demonstration(&self) -> bool {
        self.is_demonstration
    }

    /// Every face that the detector finds, the largest first.
    pub fn faces(&self, detector: &Detector, image: &RgbImage) -> Result<Vec<Face>> {
        self.faces_at(image, &detector.detect(image)?)
    }

    /// The face of a ready-made crop, which shows it with the margin that the model was trained on.
    pub fn cropped_face(&self, crop: &RgbImage) -> Result<Face> {
        let pose = self.poses(crop, &[Region::WholeImage])?[0];
        Ok(Face { bounds: FaceBox::of_image(crop), score: None, landmarks: None, pose, track: None })
    }

    /// The pose in each region. It has no roll if the model's training data had none.
    pub fn poses(&self, image: &RgbImage, regions: &[Region]) -> Result<Vec<Pose>> {
        let pose = |answer: Answer| answer.label.pose().context("this model predicts no pose");
        self.answers(image, regions)?.into_iter().map(pose).collect()
    }

    /// What a model of any task says of each region.
    pub fn answers(&self, image: &RgbImage, regions: &[Region]) -> Result<Vec<Answer>> {
        let mut answers = Vec::with_capacity(regions.len());
        for regions in regions.chunks(CROPS_AT_ONCE) {
            let mut crops = vec![0.0; regions.len() * self.input.values()];
            for (region, crop) in regions.iter().zip(crops.chunks_exact_mut(self.input.values())) {
                self.input.crop(image, region, crop)?;
            }
            answers.extend(self.networks.outputs(&crops)?.chunks(self.task.outputs()).map(|one| self.task.decode(one)));
        }
        Ok(answers)
    }

    pub(super) fn faces_at(&self, image: &RgbImage, detections: &[Detection]) -> Result<Vec<Face>> {
        let regions = Vec::from_iter(detections.iter().map(|face| Region::Face(face.bounds, BoxKind::Detector)));
        let face = |(&Detection { bounds, score, landmarks }, pose)| Face {
            bounds,
            score: Some(score),
            landmarks: Some(landmarks),
            pose,
            track: None,
        };
        Ok(detections.iter().zip(self.poses(image, &regions)?).map(face).collect())
    }
}
