//! The `[backbone]` table, and the frozen network that it stands for.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use engine_faces::Normalize;
use engine_nn::backbone::{Backbone, PixelLayer, random_weights};
use engine_nn::checkpoint;
use engine_nn::infer::Precision;
use engine_nn::network::Network;
use engine_nn::onnx::{Import, Tensors};
use engine_nn::weights::Model;
use engine_runtime::hub::{self, Located, Pin};
use engine_runtime::key::Key;
use engine_runtime::memo::Memo;
use engine_runtime::store::Store;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Stands for seeded, untrained weights.
pub const RANDOM_WEIGHTS: &str = "random";
/// The input's side for an ONNX model that takes any.
const FREE_ONNX_SIZE: usize = 128;
/// The input's side for a network that starts from pixels.
const PIXEL_SIZE: usize = 64;
/// The persons of VGGFace2, by which a FaceNet file that was trained on them is known.
const VGGFACE2_PERSONS: usize = 8631;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BackboneModel {
    /// Inception-ResNet-v1, trained to recognise faces. Layers A1 to A5, B1 to B10 and C1 to C5.
    #[default]
    FaceNet,
    /// Layers layer1 to layer4, and pooled.
    ResNet18,
    /// Layers layer1 to layer4, and pooled.
    ResNet50,
    /// A vision transformer. Layers block1 to block12.
    #[serde(rename = "dinov2-small")]
    DinoV2Small,
    /// Your own convolutional network, from the ONNX file in `weights`. `engine plan` lists its layers.
    Onnx,
    /// No backbone: the search designs the whole network, which starts from pixels. Layers grey and colour.
    None,
}

impl BackboneModel {
    fn builtin(self) -> Option<Backbone> {
        match self {
            Self::FaceNet => Some(Backbone::FaceNet),
            Self::ResNet18 => Some(Backbone::ResNet18),
            Self::ResNet50 => Some(Backbone::ResNet50),
            Self::DinoV2Small => Some(Backbone::DinoV2Small),
            Self::Onnx | Self::None => None,
        }
    }

    /// The layer's name in its proper letter case. Only its file knows an ONNX model's layers.
    pub fn layer_named(self, layer: &str) -> Result<String> {
        if self == Self::None {
            return Ok(PixelLayer::named(layer)?.name().to_owned());
        }
        self.builtin().map_or(Ok(layer.to_owned()), |builtin| builtin.layer_named(layer))
    }

    pub fn layer_to_tune_from(self, layer: &str) -> Result<String> {
        ensure!(
            self != Self::None,
            "there is no backbone to fine-tune\nhint: remove `tune_from`; the whole network trains"
        );
        self.layer_named(layer)
    }

    /// FaceNet is as accurate in int8 as in f32, but int8 distorts the features of the ResNets.
    pub fn default_precision(self) -> Precision {
        if self == Self::FaceNet { Precision::Int8 } else { Precision::Bf16 }
    }

    pub fn has_layer(self, layer: &str) -> bool {
        self != Self::Onnx && self.layer_named(layer).is_ok()
    }

    /// Empty for an ONNX model, whose missing layer is reported with the list of layers at its input size.
    fn default_layer(self) -> &'static str {
        if self == Self::None { PixelLayer::Grey.name() } else { self.builtin().map_or("", Backbone::default_layer) }
    }
}

impl fmt::Display for BackboneModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The order of the colour channels that a network takes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Channels {
    #[default]
    Rgb,
    Bgr,
}

impl Channels {
    fn apply(self, import: Import) -> Result<Import> {
        if self == Self::Bgr {
            import.with_bgr_input().context("`backbone.channels` has no effect")
        } else {
            Ok(import)
        }
    }
}

/// The frozen network whose features the heads are trained on.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "BackboneSettings")]
pub struct Settings {
    /// The architecture.
    pub model: BackboneModel,
    /// The layer whose output the heads take as their features. Default: B10 of FaceNet, layer3 of a ResNet, block9 of
    /// DINOv2, and grey without a backbone.
    pub layer: Option<String>,
    /// A safetensors, PyTorch or ONNX file, or `hf://OWNER/MODEL[@REVISION]/FILE`. Default: the model's on the hub.
    /// `random` leaves the backbone untrained, as a baseline.
    pub weights: Option<String>,
    /// The order in which an ONNX model takes the colours: `bgr` for one that was trained on OpenCV's images.
    pub channels: Channels,
    /// Names an earlier layer than `layer`. The backbone's layers between the two then train together with the head, in
    /// every training. `final.tune_from` does this in the final training alone.
    pub tune_from: Option<String>,
    /// Caches the features in this many channels of one byte each, or whole if it is 0. The projection is fitted on
    /// training images and folded into the model. Default: 192 for pose on FaceNet's B layers from 140,000
    /// views on, and else 0.
    pub projection: Option<usize>,
}

impl Settings {
    pub fn resolve(self) -> Result<BackboneSpec> {
        let Self { model, layer, weights, channels, tune_from, projection } = self;
        let builtin = model.builtin();
        ensure!(
            model == BackboneModel::Onnx || channels == Channels::Rgb,
            "`backbone.channels` is for ONNX models, and `backbone.model` is {model}, which takes RGB"
        );
        let is_none = model == BackboneModel::None;
        ensure!(!is_none || weights.is_none(), "`backbone.weights` has no effect, since `backbone.model` is none");
        let weights = weights.or(builtin.map(|builtin| builtin.default_weights().into())).or(is_none.then(String::new));
        Ok(BackboneSpec {
            model,
            layer: model.layer_named(layer.as_deref().unwrap_or(model.default_layer()))?,
            weights: weights.context("an ONNX backbone needs its file\nhint: set `backbone.weights`")?,
            channels,
            tune_from: tune_from.map(|layer| model.layer_to_tune_from(&layer)).transpose()?,
            projection,
        })
    }
}

/// [`Settings`] with every default filled in.
#[derive(Debug, Clone, Serialize)]
pub struct BackboneSpec {
    pub model: BackboneModel,
    pub layer: String,
    pub weights: String,
    pub channels: Channels,
    pub tune_from: Option<String>,
    /// Its default is filled in once the data has been read.
    pub projection: Option<usize>,
}

impl BackboneSpec {
    /// The side of the input that the backbone was made for.
    pub fn default_size(&self) -> Result<u32> {
        // Each run of a sweep asks, and the file is large.
        static SIZES: LazyLock<Memo<String, usize>> = LazyLock::new(Memo::default);
        let size = match self.model.builtin() {
            Some(builtin) => builtin.default_size(),
            None if self.model == BackboneModel::None => PIXEL_SIZE,
            None => SIZES.get(self.weights.clone(), || Ok(self.import()?.default_size().unwrap_or(FREE_ONNX_SIZE)))?,
        };
        Ok(size.try_into()?)
    }

    /// How the images that the weights were trained on were scaled.
    pub fn default_normalize(&self) -> Result<Normalize> {
        match self.model {
            BackboneModel::FaceNet if self.is_from_vggface2()? => Ok(Normalize::Symmetric),
            BackboneModel::FaceNet | BackboneModel::None => Ok(Normalize::PerImage),
            BackboneModel::ResNet18 | BackboneModel::ResNet50 | BackboneModel::DinoV2Small => Ok(Normalize::Imagenet),
            BackboneModel::Onnx => bail!(
                "an ONNX file does not record how its input must be scaled\n\
                 hint: set `input.normalize` to what the network was trained with: \
                 \"imagenet\", \"symmetric\", \"unit\", \"per-image\" or \"none\""
            ),
        }
    }

    /// Whether these are FaceNet's default weights, under any name.
    fn is_from_vggface2(&self) -> Result<bool> {
        static KNOWN: LazyLock<Memo<String, bool>> = LazyLock::new(Memo::default);
        if self.weights == RANDOM_WEIGHTS || self.weights == Backbone::FaceNet.default_weights() {
            return Ok(self.weights != RANDOM_WEIGHTS);
        }
        KNOWN.get(self.weights.clone(), || {
            let tensors = checkpoint::read(&self.locate(None)?.path)?;
            Ok(tensors.iter().any(|(name, tensor)| name.ends_with("logits.bias") && tensor.dims == [VGGFACE2_PERSONS]))
        })
    }

    /// The backbone up to the layer, without weights.
    pub fn network(&self, size: u32) -> Result<Network> {
        if let Some(builtin) = self.model.builtin() {
            return builtin.network(size as usize, &[&self.layer]);
        }
        if self.model == BackboneModel::None {
            return Ok(PixelLayer::model(&[&self.layer], size as usize)?.network);
        }
        let import = self.import()?;
        let model = match self.layer.as_str() {
            "" => Err(anyhow!("an ONNX backbone has no default layer")),
            layer => import.model(size as usize, &[layer]),
        };
        match model {
            Ok(model) => Ok(model.network),
            Err(error) => bail!(
                "{error:#}\n\n{}\nhint: set `backbone.layer` to a tensor that can be tapped",
                import.tensors(size as usize)?
            ),
        }
    }

    /// What can be tapped in a backbone that the documentation cannot know.
    pub fn onnx_tensors(&self, size: u32) -> Result<Option<Tensors>> {
        (self.model == BackboneModel::Onnx).then(|| self.import()?.tensors(size as usize)).transpose()
    }

    fn import(&self) -> Result<Import> {
        let file = self.locate(None)?;
        self.channels.apply(Import::open_with(&file.path, &|name| file.fetch_beside(name, None))?)
    }

    /// Finds the weights, downloading them if need be.
    fn locate(&self, store: Option<&Store>) -> Result<Located> {
        let default = Backbone::ALL.into_iter().find(|backbone| backbone.default_weights() == self.weights);
        hub::locate(&self.weights, default.map(pin), store)
    }
}

/// What a backbone's default weights are, so that a change on the hub changes no result.
fn pin(backbone: Backbone) -> Pin {
    let (commit, sha256) = match backbone {
        Backbone::FaceNet => ("c42f4c2771b043bb5c461093664d016ff4298224", None),
        Backbone::ResNet18 => (
            "491b427b45c94c7fb0e78b5474cc919aff584bbf",
            Some("80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"),
        ),
        Backbone::ResNet50 => (
            "767268603ca0cb0bfe326fa87277f19c419566ef",
            Some("773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"),
        ),
        Backbone::DinoV2Small => (
            "ed25f3a31f01632728cabb09d1542f84ab7b0056",
            Some("ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"),
        ),
    };
    Pin { commit, sha256 }
}

/// A backbone whose weights are on this machine.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Frozen {
    pub model: BackboneModel,
    /// `None` for random weights, and without a backbone.
    pub file: Option<PathBuf>,
    /// The hash of the file, and of those beside it that hold an ONNX model's weights.
    pub weights: Key,
    pub channels: Channels,
    pub size: u32,
    pub precision: Precision,
}

impl Frozen {
    /// Finds the weights, downloading them if need be.
    pub fn locate(choice: &BackboneSpec, size: u32, precision: Precision, store: &Store) -> Result<Self> {
        let BackboneSpec { model, channels, .. } = *choice;
        if model == BackboneModel::None {
            return Ok(Self { model, weights: Key::of(&model), file: None, channels, size, precision: Precision::F32 });
        }
        if choice.weights == RANDOM_WEIGHTS {
            return Ok(Self { model, weights: Key::of(&RANDOM_WEIGHTS), file: None, channels, size, precision });
        }
        let file = std::path::absolute(choice.locate(Some(store))?.path)?;
        let weights = match model {
            BackboneModel::Onnx => hash_files(&choice.import()?, store)?,
            _ => store.hash_file(&file)?,
        };
        Ok(Self { model, weights, file: Some(file), channels, size, precision })
    }

    /// Does not depend on where the file is.
    pub fn key(&self) -> Key {
        Key::of(&(self.model, self.weights, self.channels, self.size, self.precision))
    }

    /// The network with its weights, and an output for each of `layers`.
    pub fn load(&self, layers: &[String], store: &Store) -> Result<Model> {
        let size = self.size as usize;
        if self.model == BackboneModel::None {
            return PixelLayer::model(layers, size);
        }
        let Some(file) = &self.file else {
            let builtin = self.model.builtin().context("an ONNX backbone cannot have random weights")?;
            return Ok(random_weights(builtin.network(size, layers)?, 0));
        };
        let (model, hash) = match self.model.builtin() {
            Some(builtin) => (builtin.load(file, size, layers)?, store.hash_file(file)?),
            None => {
                let import = self.channels.apply(Import::open(file)?)?;
                (import.model(size, layers)?, hash_files(&import, store)?)
            }
        };
        ensure_unchanged(file, hash == self.weights)?;
        Ok(model)
    }
}

fn hash_files(import: &Import, store: &Store) -> Result<Key> {
    Ok(Key::of(&import.files().iter().map(|file| store.hash_file(file)).collect::<Result<Vec<_>>>()?))
}

/// A file that changes after it was hashed must not leave its results under the old hash.
pub fn ensure_unchanged(file: &Path, is_unchanged: bool) -> Result<()> {
    ensure!(is_unchanged, "{} has changed since the run started\nhint: run again", file.display());
    Ok(())
}
