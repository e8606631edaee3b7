//! ResNet-18 and ResNet-50, as torchvision and timm lay them out.

use anyhow::{Result, bail};

use super::{Backbone, BackboneBuilder};
use crate::network::{Op, Value};
use crate::weights::Weights;

const NORM_EPSILON: f32 = 1e-5;

fn stage_depths(backbone: Backbone) -> [usize; 4] {
    if backbone == Backbone::ResNet50 { [3, 4, 6, 3] } else { [2; 4] }
}

pub(super) fn build(net: &mut BackboneBuilder, backbone: Backbone) {
    let mut x = normalized_conv(net, ["conv1", "bn1"], Value::INPUT, (64, 7, 2));
    x = net.relu("bn1", x);
    let window = net.window(x, [3, 3], 2, [1, 1]);
    x = net.builder.max_pool("maxpool", x, window);
    for (stage, depth) in stage_depths(backbone).into_iter().enumerate() {
        let (name, width) = (format!("layer{}", stage + 1), 64 << stage);
        for index in 0..depth {
            let stride = if stage > 0 && index == 0 { 2 } else { 1 };
            let bottleneck = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)];
            let basic = [(width, 3, stride), (width, 3, 1)];
            let convs: &[_] = if backbone == Backbone::ResNet50 { &bottleneck } else { &basic };
            x = block(net, &format!("{name}.{index}"), x, convs, stride);
        }
        net.taps.push((name, x));
    }
    let pooled = net.builder.global_average_pool("global_pool", x);
    net.taps.push(("pooled".to_owned(), pooled));
}

/// A deeper ResNet has every tensor of a shallower one, so its file would load and give the wrong features.
pub(super) fn refuse_deeper(backbone: Backbone, tensors: &Weights) -> Result<()> {
    let extra = format!("layer3.{}.conv1.weight", stage_depths(backbone)[2]);
    match tensors.keys().find(|name| name.ends_with(&extra)) {
        Some(name) => bail!("its tensor `{name}` belongs to a deeper ResNet"),
        None => Ok(()),
    }
}

/// Output channels, kernel side and stride.
type Geometry = (usize, usize, usize);

fn block(net: &mut BackboneBuilder, scope: &str, input: Value, convs: &[Geometry], stride: usize) -> Value {
    let channels = convs[convs.len() - 1].0;
    let mut skip = input;
    if stride > 1 || net.builder.shape(input).channels != channels {
        let names = [0, 1].map(|index| format!("{scope}.downsample.{index}"));
        skip = normalized_conv(net, [&names[0], &names[1]], input, (channels, 1, stride));
    }
    let mut x = input;
    for (number, &geometry) in (1..).zip(convs) {
        let norm = format!("{scope}.bn{number}");
        x = normalized_conv(net, [&format!("{scope}.conv{number}"), &norm], x, geometry);
        if number < convs.len() {
            x = net.relu(&norm, x);
        }
    }
    let sum = net.builder.add(&format!("{scope}.add"), x, skip);
    net.relu(scope, sum)
}

fn normalized_conv(net: &mut BackboneBuilder, [conv, norm]: [&str; 2], x: Value, geometry: Geometry) -> Value {
    let (channels, kernel, stride) = geometry;
    let window = net.window(x, [kernel; 2], stride, [kernel / 2; 2]);
    let x = net.conv(conv, x, channels, window, false);
    net.builder.map(norm, x, Op::BatchNorm { epsilon: NORM_EPSILON })
}
