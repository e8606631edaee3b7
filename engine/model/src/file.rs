//! The model file: one safetensors file that holds a backbone, a head, the crop, and what they were trained on.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use engine_faces::Input;
use engine_nn::infer::{Precision, Runner};
use engine_nn::network::{Network, Shape};
use engine_nn::weights::{self, Weights};
use engine_nn::{Device, checkpoint};
use engine_runtime::key::Key;
use engine_runtime::{outputs, units};
use engine_task::{Answer, Pose, Task, UNCERTAINTY, angle_between};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Calibration;

/// Format 2 added the task and the uncertainty.
const FORMAT: u32 = 2;
/// The one entry of the file's metadata. It holds JSON.
const METADATA_KEY: &str = "engine";
const IMAGES_SAMPLED: usize = 128;
const MAX_FILE_BYTES: u64 = 2 << 30;
pub const ANGLES: &str = "yaw, pitch, roll in degrees. Positive yaw turns the nose to the image's left, positive pitch is \
                      up, positive roll is clockwise. With y down, R = Rx(-pitch) Ry(yaw) Rz(roll).";

/// Crops go through `backbone` and then `head`, whose first output the task decodes. A second output is the answer's
/// uncertainty.
#[derive(Debug, Clone, PartialEq)]
pub struct Model {
    pub backbone: weights::Model,
    pub head: weights::Model,
    pub info: Info,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Info {
    #[serde(default)]
    pub task: Task,
    /// Whether it was trained on whole images and not on faces, and so needs no detector.
    #[serde(default)]
    pub whole_images: bool,
    /// How a face is cut out and scaled.
    pub input: Input,
    /// The arithmetic that the backbone had in training.
    pub precision: Precision,
    /// As in `[backbone]`.
    pub backbone: String,
    pub layer: String,
    pub genome: String,
    pub trained_on: Vec<TrainingData>,
    /// How `engine adapt` calibrates it, if a few-shot run chose that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calibration: Option<Calibration>,
    /// What `engine adapt` has calibrated it to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adapted_to: Vec<TrainingData>,
    /// What the teacher that labelled some of its data had learnt from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub teacher_learnt_from: Vec<TrainingData>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TrainingData {
    pub dataset: String,
    pub images: usize,
    /// Whether the images are the engine's own rendered heads.
    pub rendered: bool,
    pub has_roll: bool,
    #[serde(default)]
    pub labelled_by_teacher: bool,
    /// A part of the hash of some of the images, so that a test set can be recognised among them.
    #[serde(default)]
    pub sample_of_images: Vec<u64>,
}

impl TrainingData {
    /// From the hash of each image. Those with the lowest hashes are as good as drawn at random.
    pub fn sample(images: impl Iterator<Item = Key>) -> Vec<u64> {
        BTreeSet::from_iter(images).into_iter().take(IMAGES_SAMPLED).map(short_hash).collect()
    }

    /// False also for an image that it has, but that is not in the sample.
    pub fn has_image(&self, image: Key) -> bool {
        self.sample_of_images.contains(&short_hash(image))
    }
}

/// The last 48 bits, which every reader of JSON keeps exact.
fn short_hash(image: Key) -> u64 {
    image.as_bytes()[26..].iter().fold(0, |hash, &byte| hash << 8 | u64::from(byte))
}

impl Info {
    /// Whether the model has seen no real face, and too few rendered ones to work on photos.
    pub fn is_demonstration(&self) -> bool {
        const ENOUGH_RENDERED: usize = 5000;
        let images: usize = self.trained_on.iter().map(|data| data.images).sum();
        images < ENOUGH_RENDERED && self.trained_on.iter().all(|data| data.rendered)
    }
}

#[derive(Serialize, Deserialize)]
struct Description {
    /// The convention of a pose model.
    #[serde(skip_serializing_if = "Option::is_none")]
    angles: Option<String>,
    #[serde(flatten)]
    info: Info,
    networks: [Network; 2],
}

impl Model {
    pub fn load(path: &Path) -> Result<Self> {
        outputs::protect(path);
        let attempt = || -> Result<Self> {
            let mut file = File::open(path)?;
            let limit = units::bytes(MAX_FILE_BYTES);
            let metadata = file.metadata()?;
            ensure!(metadata.is_file(), "it is not a file\nhint: a result folder's model is best.safetensors in it");
            ensure!(metadata.len() <= MAX_FILE_BYTES, "it is larger than the limit of {limit}");
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            Self::from_bytes(&bytes)
        };
        attempt().with_context(|| format!("cannot load the model {}", path.display()))
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        outputs::write_file(path, Self::encode(&self.backbone, &self.head, &self.info)?)
    }

    /// The file's content, from borrowed parts.
    pub fn encode(backbone: &weights::Model, head: &weights::Model, info: &Info) -> Result<Vec<u8>> {
        let networks = [backbone.network.clone(), head.network.clone()];
        let angles = matches!(info.task, Task::Pose { .. }).then(|| ANGLES.to_owned());
        let description = Description { angles, info: info.clone(), networks };
        encode(&description, &[("backbone.", &backbone.weights), ("head.", &head.weights)])
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (Versioned { format, content: Description { mut info, networks: [backbone, head], .. } }, mut tensors) =
            decode(bytes)?;
        if format == 1 {
            info.task = Task::Pose { roll: info.trained_on.iter().any(|data| data.has_roll) };
        }
        let backbone = take_model(backbone, "backbone.", &mut tensors)?;
        let head = take_model(head, "head.", &mut tensors)?;
        info.input.check()?;
        let shapes = |network: &Network| Vec::from_iter(network.outputs.iter().map(|&output| network.shape(output)));
        let outputs = [info.task.outputs(), info.task.uncertainty_names().len()].map(|count| Shape::new(1, 1, count));
        let size = info.input.size as usize;
        ensure!(
            backbone.network.input == Shape::new(size, size, 3)
                && shapes(&backbone.network) == [head.network.input]
                && outputs.starts_with(&shapes(&head.network)),
            "its crop, backbone and head do not fit together"
        );
        Ok(Self { backbone, head, info })
    }

    pub fn has_uncertainty(&self) -> bool {
        self.head.network.outputs.len() > 1
    }

    pub fn size(&self) -> Size {
        Size::of(&self.backbone.network, &self.head.network)
    }

    /// Makes the model ready to run, with its backbone in `precision` if the device has that.
    pub fn on(&self, device: &Device, precision: Precision) -> Result<Networks> {
        Ok(Networks {
            backbone: Runner::new(&self.backbone, device, precision)?,
            head: Runner::new(&self.head, device, Precision::F32)?,
        })
    }
}

/// A model on a device. Threads may share it.
pub struct Networks {
    backbone: Runner,
    head: Runner,
}

impl Networks {
    /// The head's outputs for any number of crops, which lie back to back as [`Input::crop`] writes them.
    pub fn outputs(&self, crops: &[f32]) -> Result<Outputs> {
        Outputs::of_head(&self.head, &self.backbone.run(crops)?[0])
    }

    /// The poses of the crops, each averaged with what its mirror image gives.
    pub fn outputs_with_mirror(&self, input: &Input, mut crops: Vec<f32>) -> Result<Outputs> {
        let mut outputs = self.outputs(&crops)?;
        crops.chunks_mut(input.values()).for_each(|crop| input.mirror(crop));
        let mirrored = self.outputs(&crops)?;
        let others =
            mirrored.answers.as_chunks().0.iter().flat_map(|&angles| Pose::from_array(angles).mirrored().to_array());
        outputs.answers.iter_mut().zip(others).for_each(|(angle, other)| *angle += angle_between(other, *angle) / 2.0);
        outputs
            .uncertainties
            .iter_mut()
            .zip(&mirrored.uncertainties)
            .for_each(|(own, other)| *own = own.midpoint(*other));
        Ok(outputs)
    }
}

/// What a head puts out for some images, back to back.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Outputs {
    pub answers: Vec<f32>,
    /// Empty if the model gives none.
    pub uncertainties: Vec<f32>,
}

impl Outputs {
    pub fn of_head(head: &Runner, features: &[f32]) -> Result<Self> {
        let mut outputs = head.run(features)?.into_iter();
        Ok(Self { answers: outputs.next().unwrap_or_default(), uncertainties: outputs.next().unwrap_or_default() })
    }

    /// The answer for each image.
    pub fn decode(&self, task: &Task) -> Vec<Answer> {
        let images = self.answers.chunks(task.outputs());
        let width = self.uncertainties.len() / images.len().max(1);
        let answer = |(image, outputs)| Answer {
            uncertainty: self.uncertainties[image * width..][..width].to_vec(),
            ..task.decode(outputs)
        };
        images.enumerate().map(answer).collect()
    }
}

impl FromIterator<Self> for Outputs {
    fn from_iter<I: IntoIterator<Item = Self>>(batches: I) -> Self {
        let (answers, uncertainties): (Vec<_>, Vec<_>) =
            batches.into_iter().map(|batch| (batch.answers, batch.uncertainties)).unzip();
        Self { answers: answers.concat(), uncertainties: uncertainties.concat() }
    }
}

/// A whole model's size, as it is stored and as it is executed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Size {
    /// Without any fine-tuned layers of the backbone.
    pub head_weights: u64,
    pub head_mb: f64,
    pub total_weights: u64,
    pub total_mb: f64,
    /// For one image, without multiplications by padding.
    pub total_mflops: f64,
}

impl Size {
    pub fn of(backbone: &Network, head: &Network) -> Self {
        let (head_weights, total_weights) = (Stored::of(head).own, stored_weights(backbone) + stored_weights(head));
        let [head_mb, total_mb] = [head_weights, total_weights].map(|count| (4 * count) as f64 / 1e6);
        let total_mflops = (backbone.executed_flops() + head.executed_flops()) as f64 / 1e6;
        Self { head_weights, head_mb, total_weights, total_mb, total_mflops }
    }
}

/// How many numbers a network stores.
pub fn stored_weights(network: &Network) -> u64 {
    network.all_parameters().map(|parameter| parameter.elements() as u64).sum()
}

/// How many numbers a trained head stores.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Stored {
    pub own: u64,
    /// In the fine-tuned layers of the backbone that it starts with.
    pub tuned: u64,
}

impl Stored {
    /// After fine-tuned layers, the head's own have names that start with `head.`, or with `memberN.head.`. Those of
    /// its uncertainty start with `uncertainty.`.
    pub fn of(head: &Network) -> Self {
        let named = |wanted: &str| -> u64 {
            let own = head.all_parameters().filter(|own| own.name.split('.').take(2).any(|part| part == wanted));
            own.map(|parameter| parameter.elements() as u64).sum()
        };
        match (named("head"), named(UNCERTAINTY), stored_weights(head)) {
            (0, _, all) => Self { own: all, tuned: 0 },
            (own, branch, all) => Self { own: own + branch, tuned: all.saturating_sub(own + branch) },
        }
    }
}

/// A head by itself, as the cache keeps it.
pub fn encode_head(head: &weights::Model) -> Result<Vec<u8>> {
    encode(&head.network, &[("", &head.weights)])
}

pub fn decode_head(bytes: &[u8]) -> Result<weights::Model> {
    let (Versioned { content: network, .. }, mut tensors) = decode(bytes)?;
    take_model(network, "", &mut tensors)
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

fn encode(description: &impl Serialize, parts: &[(&str, &Weights)]) -> Result<Vec<u8>> {
    let mut views = Vec::new();
    for (prefix, weights) in parts {
        for (name, tensor) in *weights {
            let view = TensorView::new(Dtype::F32, tensor.dims.clone(), bytemuck::cast_slice(&tensor.data))?;
            views.push((format!("{prefix}{name}"), view));
        }
    }
    let json = serde_json::to_string(&Versioned { format: FORMAT, content: description })?;
    Ok(safetensors::serialize(views, Some(HashMap::from([(METADATA_KEY.to_owned(), json)])))?)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<(Versioned<T>, Weights)> {
    let (_, header) = SafeTensors::read_metadata(bytes).context("it is not a whole safetensors file")?;
    let json = header.metadata().as_ref().and_then(|metadata| metadata.get(METADATA_KEY)).context(
        "it holds weights, but not a model of this engine\nhint: `engine run` writes one as best.safetensors in its results",
    )?;
    let Versioned { format, content: serde::de::IgnoredAny } = serde_json::from_str(json)?;
    ensure!((1..=FORMAT).contains(&format), "it has format {format}, and this engine reads formats 1 to {FORMAT}");
    Ok((serde_json::from_str(json)?, checkpoint::parse(bytes)?))
}

fn take_model(network: Network, prefix: &str, tensors: &mut Weights) -> Result<weights::Model> {
    let own = tensors.extract_if(.., |name, _| name.starts_with(prefix));
    let model =
        weights::Model { network, weights: own.map(|(name, tensor)| (name[prefix.len()..].into(), tensor)).collect() };
    model.validate()?;
    Ok(model)
}
