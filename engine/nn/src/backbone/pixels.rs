//! What stands in for a backbone when a network starts from pixels: the crop as it is, or its brightness.

use anyhow::{Result, bail};
use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::network::{Builder, Conv, Padding, Shape, Value, Window};
use crate::weights::{Model, Tensor};

/// The shares of red, green and blue in brightness, by ITU-R BT.601.
const LUMA: [f32; 3] = [0.299, 0.587, 0.114];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PixelLayer {
    Grey,
    Colour,
}

impl PixelLayer {
    pub const ALL: [Self; 2] = [Self::Grey, Self::Colour];

    pub fn name(self) -> &'static str {
        if self == Self::Grey { "grey" } else { "colour" }
    }

    pub fn named(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "grey" | "gray" => Ok(Self::Grey),
            "colour" | "color" | "rgb" => Ok(Self::Colour),
            _ => bail!(
                "there is no layer `{name}` without a backbone\nhint: the network takes `grey` or `colour` pixels"
            ),
        }
    }

    /// The fixed network from a crop to each of `layers`. That of colour alone has no node.
    pub fn model(layers: &[impl AsRef<str>], size: usize) -> Result<Model> {
        let input = Shape::new(size, size, LUMA.len());
        let mut builder = Builder::new(input);
        let conv = Conv { window: Window::new(input, [1, 1], 1, Padding::NONE), groups: 1, bias: false };
        let grey = builder.conv("grey", Value::INPUT, 1, conv);
        let weight = builder.last_parameters().remove(0);
        let weights = [(weight.name, Tensor { dims: weight.dims, data: LUMA.to_vec() })].into();
        let output = |name: &str| Ok(if Self::named(name)? == Self::Grey { grey } else { Value::INPUT });
        let outputs = layers.iter().map(|name| output(name.as_ref())).collect::<Result<Vec<_>>>()?;
        Ok(Model { network: builder.finish(&outputs).up_to(&outputs), weights }.without_unused_weights())
    }

    /// What [`Self::model`] makes of a crop, which this overwrites, rounded as cached features are.
    pub fn write(self, crop: &mut [f32], map: &mut [f16]) {
        if self == Self::Grey {
            for at in 0..map.len() {
                crop[at] = crop[3 * at] * LUMA[0] + crop[3 * at + 1] * LUMA[1] + crop[3 * at + 2] * LUMA[2];
            }
        }
        map.convert_from_f32_slice(&crop[..map.len()]);
    }
}
