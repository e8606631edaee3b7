//! Pretrained networks whose inner feature maps the heads are trained on.

mod dinov2;
mod facenet;
mod pixels;
mod random;
mod resnet;

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::checkpoint;
use crate::network::{Builder, Conv, Network, Op, Padding, Shape, Value, Window};
use crate::weights::Model;
pub use pixels::PixelLayer;
pub use random::random_weights;

const MAX_INPUT_SIZE: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backbone {
    /// Inception-ResNet-v1, with the tensor names of facenet-pytorch.
    FaceNet,
    /// With the tensor names of torchvision and timm.
    ResNet18,
    ResNet50,
    /// With the tensor names of the `transformers` library.
    #[serde(rename = "dinov2-small")]
    DinoV2Small,
}

impl Backbone {
    pub const ALL: [Self; 4] = [Self::FaceNet, Self::ResNet18, Self::ResNet50, Self::DinoV2Small];

    pub fn default_layer(self) -> &'static str {
        match self {
            Self::FaceNet => "B10",
            Self::ResNet18 | Self::ResNet50 => "layer3",
            Self::DinoV2Small => "block9",
        }
    }

    pub fn default_weights(self) -> &'static str {
        match self {
            Self::FaceNet => "hf://py-feat/facenet/facenet_20180402_114759_vggface2.pth",
            Self::ResNet18 => "hf://timm/resnet18.a1_in1k/model.safetensors",
            Self::ResNet50 => "hf://timm/resnet50.a1_in1k/model.safetensors",
            Self::DinoV2Small => "hf://facebook/dinov2-small/model.safetensors",
        }
    }

    /// The side of the square input at which the default layer is a map of 8 x 8.
    pub fn default_size(self) -> usize {
        match self {
            Self::FaceNet => 160,
            Self::ResNet18 | Self::ResNet50 => 128,
            Self::DinoV2Small => 112,
        }
    }

    /// The layers that can be tapped, from the first to the last.
    pub fn layers(self) -> Vec<String> {
        self.build(self.default_size()).taps.into_iter().map(|(name, _)| name).collect()
    }

    /// The proper spelling of `layer`, in whatever letter case it was written.
    pub fn layer_named(self, layer: &str) -> Result<String> {
        let layers = self.layers();
        let found = layers.iter().find(|name| name.eq_ignore_ascii_case(layer.trim())).cloned();
        found.with_context(|| format!("{self} has no layer `{layer}`\nhint: use one of {}", layers.join(", ")))
    }

    /// The network on RGB images of `size` x `size`, with one output for each of `layers`, in their order.
    pub fn network(self, size: usize, layers: &[impl AsRef<str>]) -> Result<Network> {
        ensure!((1..=MAX_INPUT_SIZE).contains(&size), "the input size must be 1 to {MAX_INPUT_SIZE}, not {size}");
        let BackboneBuilder { builder, taps } = self.build(size);
        let taps = HashMap::<_, _>::from_iter(taps);
        let outputs =
            layers.iter().map(|layer| Ok(taps[&self.layer_named(layer.as_ref())?])).collect::<Result<Vec<_>>>()?;
        let network = builder.finish(&[]).up_to(&outputs);
        network.validate().with_context(|| format!("{self} cannot run on images of {size} x {size}"))?;
        Ok(network)
    }

    /// [`Backbone::network`] with its weights, from a safetensors or PyTorch file.
    pub fn load(self, file: &Path, size: usize, layers: &[impl AsRef<str>]) -> Result<Model> {
        let network = self.network(size, layers)?;
        let mut tensors = checkpoint::read(file)?;
        let prepared = match self {
            Self::FaceNet => Ok(()),
            Self::ResNet18 | Self::ResNet50 => resnet::refuse_deeper(self, &tensors),
            Self::DinoV2Small => dinov2::from_checkpoint(&mut tensors, &network),
        };
        let model = prepared.and_then(|()| checkpoint::model(network, &tensors));
        model.with_context(|| format!("{} does not hold the weights of {self}", file.display()))
    }

    /// Writes a safetensors file that [`Backbone::load`] reads for any layer: for tests and benchmarks.
    pub fn write_random_weights(self, file: &Path, seed: u64) -> Result<()> {
        let network = self.network(self.default_size(), &self.layers())?;
        let mut tensors = checkpoint::state_dict(&random_weights(network, seed));
        if self == Self::DinoV2Small {
            dinov2::to_checkpoint(&mut tensors);
        }
        checkpoint::write(file, &tensors)
    }

    fn build(self, size: usize) -> BackboneBuilder {
        let mut net = BackboneBuilder { builder: Builder::new(Shape::new(size, size, 3)), taps: Vec::new() };
        match self {
            Self::FaceNet => facenet::build(&mut net),
            Self::ResNet18 | Self::ResNet50 => resnet::build(&mut net, self),
            Self::DinoV2Small => dinov2::build(&mut net),
        }
        net
    }
}

impl fmt::Display for Backbone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A whole backbone as it is being built, and the values that users may tap.
struct BackboneBuilder {
    builder: Builder,
    taps: Vec<(String, Value)>,
}

impl BackboneBuilder {
    fn window(&self, x: Value, kernel: [usize; 2], stride: usize, padding: [usize; 2]) -> Window {
        Window::new(self.builder.shape(x), kernel, stride, Padding::Around(padding))
    }

    fn conv(&mut self, name: &str, x: Value, channels: usize, window: Window, bias: bool) -> Value {
        self.builder.conv(name, x, channels, Conv { window, groups: 1, bias })
    }

    /// A 1 x 1 convolution with a bias.
    fn linear(&mut self, name: &str, x: Value, channels: usize) -> Value {
        self.conv(name, x, channels, self.window(x, [1, 1], 1, [0, 0]), true)
    }

    fn relu(&mut self, scope: &str, x: Value) -> Value {
        self.builder.map(&format!("{scope}.relu"), x, Op::Relu)
    }
}
