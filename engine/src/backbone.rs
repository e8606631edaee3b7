//! The `[backbone]` table, and the frozen network that it stands for.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use engine_faces::Normalize;
use engine_nn::backbone::{Backbone, Normalization};
use engine_nn::infer::Precision;
use engine_nn::network::Network;
use engine_nn::weights::Model;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::hub;
use crate::key::Key;
use crate::store::Store;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "BackboneModel")]
pub enum Kind {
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
}

impl Kind {
    fn builtin(self) -> Backbone {
        match self {
            Self::FaceNet => Backbone::FaceNet,
            Self::ResNet18 => Backbone::ResNet18,
            Self::ResNet50 => Backbone::ResNet50,
            Self::DinoV2Small => Backbone::DinoV2Small,
        }
    }

    pub fn has_layer(self, layer: &str) -> bool {
        self.layer_named(layer).is_some()
    }

    fn layer_named(self, layer: &str) -> Option<String> {
        self.builtin().layers().into_iter().find(|name| name.eq_ignore_ascii_case(layer))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.builtin().fmt(f)
    }
}

/// The frozen network whose features the heads are trained on.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "BackboneSettings")]
pub struct Settings {
    /// The architecture.
    pub model: Kind,
    /// Where the features are taken. Default: B10 of FaceNet, layer3 of a ResNet.
    pub layer: Option<String>,
    /// A safetensors or PyTorch file, or `hf://OWNER/MODEL[@REVISION]/FILE`. Default: the model's weights on the hub.
    pub weights: Option<String>,
}

impl Settings {
    pub fn resolve(self) -> Result<Choice> {
        let builtin = self.model.builtin();
        let layer = self.layer.as_deref().unwrap_or(builtin.default_layer());
        let Some(layer) = self.model.layer_named(layer) else {
            anyhow::bail!("{builtin} has no layer `{layer}`\nhint: use one of {}", builtin.layers().join(", "));
        };
        Ok(Choice { model: self.model, layer, weights: self.weights.unwrap_or(builtin.default_weights().into()) })
    }
}

/// [`Settings`] with every default filled in.
#[derive(Debug, Clone, Serialize)]
pub struct Choice {
    pub model: Kind,
    pub layer: String,
    pub weights: String,
}

impl Choice {
    /// The size and the scaling of the input that the backbone was made for.
    pub fn default_input(&self) -> Result<(u32, Normalize)> {
        let builtin = self.model.builtin();
        let normalize = match builtin.normalization() {
            Normalization::PerImage => Normalize::PerImage,
            Normalization::Imagenet => Normalize::Imagenet,
        };
        Ok((builtin.default_size() as u32, normalize))
    }

    /// The backbone up to the layer, without weights.
    pub fn network(&self, size: u32) -> Result<Network> {
        self.model.builtin().network(size as usize, &[&self.layer])
    }
}

/// A backbone whose weights are on this machine.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Frozen {
    pub model: Kind,
    pub file: PathBuf,
    /// The hash of the file.
    pub weights: Key,
    pub size: u32,
    pub precision: Precision,
}

impl Frozen {
    /// Finds the weights, downloading them if need be.
    pub fn locate(choice: &Choice, size: u32, precision: Precision, store: &Store) -> Result<Self> {
        let file = std::path::absolute(hub::locate(&choice.weights)?)?;
        Ok(Self { model: choice.model, weights: store.hash_file(&file)?, file, size, precision })
    }

    /// Does not depend on where the file is.
    pub fn key(&self) -> Key {
        Key::of(&(self.model, self.weights, self.size, self.precision))
    }

    /// The network with its weights, and an output for each of `layers`.
    pub fn load(&self, layers: &[String], store: &Store) -> Result<Model> {
        let model = self.model.builtin().load(&self.file, self.size as usize, layers)?;
        ensure_unchanged(&self.file, store.hash_file(&self.file)? == self.weights)?;
        Ok(model)
    }
}

/// A file that changes after it was hashed must not leave its results under the old hash.
pub fn ensure_unchanged(file: &Path, is_unchanged: bool) -> Result<()> {
    ensure!(is_unchanged, "{} has changed since the run started\nhint: run again", file.display());
    Ok(())
}
