//! Inception-ResNet-v1, as facenet-pytorch lays it out.

use super::BackboneBuilder;
use crate::network::{Op, Value};

const NORM_EPSILON: f32 = 1e-3;

/// A convolution with batch norm and ReLU.
#[derive(Clone, Copy)]
struct Unit {
    channels: usize,
    kernel: [usize; 2],
    stride: usize,
    is_padded: bool,
}

const fn same(channels: usize, kernel: [usize; 2]) -> Unit {
    Unit { channels, kernel, stride: 1, is_padded: true }
}

const fn pointwise(channels: usize) -> Unit {
    same(channels, [1, 1])
}

const fn unpadded(channels: usize, stride: usize) -> Unit {
    Unit { channels, kernel: [3, 3], stride, is_padded: false }
}

type Branches = &'static [&'static [Unit]];

const BLOCK_A: Branches =
    &[&[pointwise(32)], &[pointwise(32), same(32, [3, 3])], &[pointwise(32), same(32, [3, 3]), same(32, [3, 3])]];
const BLOCK_B: Branches = &[&[pointwise(128)], &[pointwise(128), same(128, [1, 7]), same(128, [7, 1])]];
const BLOCK_C: Branches = &[&[pointwise(192)], &[pointwise(192), same(192, [1, 3]), same(192, [3, 1])]];
const REDUCTION_A: Branches = &[&[unpadded(384, 2)], &[pointwise(192), same(192, [3, 3]), unpadded(256, 2)]];
const REDUCTION_B: Branches = &[
    &[pointwise(256), unpadded(384, 2)],
    &[pointwise(256), unpadded(256, 2)],
    &[pointwise(256), same(256, [3, 3]), unpadded(256, 2)],
];

pub(super) fn build(net: &mut BackboneBuilder) {
    let mut x = unit(net, "conv2d_1a", Value::INPUT, unpadded(32, 2));
    x = unit(net, "conv2d_2a", x, unpadded(32, 1));
    x = unit(net, "conv2d_2b", x, same(64, [3, 3]));
    x = pool(net, "maxpool_3a", x);
    x = unit(net, "conv2d_3b", x, pointwise(80));
    x = unit(net, "conv2d_4a", x, unpadded(192, 1));
    x = unit(net, "conv2d_4b", x, unpadded(256, 2));
    x = stage(net, ("repeat_1", 'A'), x, 5, BLOCK_A, 0.17);
    x = reduction(net, "mixed_6a", x, REDUCTION_A);
    x = stage(net, ("repeat_2", 'B'), x, 10, BLOCK_B, 0.1);
    x = reduction(net, "mixed_7a", x, REDUCTION_B);
    stage(net, ("repeat_3", 'C'), x, 5, BLOCK_C, 0.2);
}

/// Residual blocks, each of which can be tapped by the stage's letter and its number.
fn stage(
    net: &mut BackboneBuilder,
    names: (&str, char),
    mut x: Value,
    blocks: usize,
    units: Branches,
    scale: f32,
) -> Value {
    let (stage, letter) = names;
    for block in 0..blocks {
        let scope = format!("{stage}.{block}");
        let parts = branches(net, &scope, x, units);
        let joined = net.builder.concat(&format!("{scope}.concat"), &parts);
        let widened = net.linear(&format!("{scope}.conv2d"), joined, net.builder.shape(x).channels);
        let scaled = net.builder.map(&format!("{scope}.scale"), widened, Op::Scale(scale));
        let sum = net.builder.add(&format!("{scope}.add"), scaled, x);
        x = net.relu(&scope, sum);
        net.taps.push((format!("{letter}{}", block + 1), x));
    }
    x
}

fn reduction(net: &mut BackboneBuilder, scope: &str, x: Value, units: Branches) -> Value {
    let mut parts = branches(net, scope, x, units);
    parts.push(pool(net, &format!("{scope}.pool"), x));
    net.builder.concat(&format!("{scope}.concat"), &parts)
}

fn branches(net: &mut BackboneBuilder, scope: &str, x: Value, branches: Branches) -> Vec<Value> {
    let branch = |(index, units): (usize, &&[Unit])| match units {
        [only] => unit(net, &format!("{scope}.branch{index}"), x, *only),
        _ => (0..).zip(*units).fold(x, |x, (at, &next)| unit(net, &format!("{scope}.branch{index}.{at}"), x, next)),
    };
    branches.iter().enumerate().map(branch).collect()
}

fn unit(net: &mut BackboneBuilder, scope: &str, x: Value, unit: Unit) -> Value {
    let padding = unit.kernel.map(|side| if unit.is_padded { side / 2 } else { 0 });
    let window = net.window(x, unit.kernel, unit.stride, padding);
    let x = net.conv(&format!("{scope}.conv"), x, unit.channels, window, false);
    let x = net.builder.map(&format!("{scope}.bn"), x, Op::BatchNorm { epsilon: NORM_EPSILON });
    net.relu(scope, x)
}

fn pool(net: &mut BackboneBuilder, name: &str, x: Value) -> Value {
    let window = net.window(x, [3, 3], 2, [0, 0]);
    net.builder.max_pool(name, x, window)
}
