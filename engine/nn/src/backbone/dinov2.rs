//! DINOv2-small, a vision transformer, as the `transformers` library lays it out.

use anyhow::{Context, Result, ensure};

use super::BackboneBuilder;
use crate::network::{Activation, Network, Op, Value};
use crate::weights::{Tensor, Weights};

const PATCH: usize = 14;
const WIDTH: usize = 384;
const HEADS: usize = 6;
const BLOCKS: usize = 12;
const NORM: Op = Op::LayerNorm { epsilon: 1e-6 };
const TOKENS: &str = "embeddings.weight";
const CLASS_TOKEN: &str = "embeddings.cls_token";
const POSITIONS: &str = "embeddings.position_embeddings";

pub(super) fn build(net: &mut BackboneBuilder) {
    let window = net.window(Value::INPUT, [PATCH; 2], PATCH, [0, 0]);
    let patches = net.conv("embeddings.patch_embeddings.projection", Value::INPUT, WIDTH, window, true);
    let grid = Op::Patches { width: net.builder.shape(patches).width.max(1) };
    let mut x = net.builder.map("embeddings", patches, Op::Tokens);
    for block in 0..BLOCKS {
        let name = |layer: &str| format!("encoder.layer.{block}.{layer}");
        let y = net.builder.map(&name("norm1"), x, NORM);
        let parts = ["query", "key", "value"].map(|part| name(&format!("attention.attention.{part}")));
        let parts = parts.map(|part| net.linear(&part, y, WIDTH));
        let y = net.builder.concat(&name("attention.parts"), &parts);
        let y = net.builder.map(&name("attention"), y, Op::Attention { heads: HEADS });
        let y = net.linear(&name("attention.output.dense"), y, WIDTH);
        x = net.builder.add(&name("add1"), y, x);

        let y = net.builder.map(&name("norm2"), x, NORM);
        let y = net.linear(&name("mlp.fc1"), y, 4 * WIDTH);
        let y = net.builder.map(&name("mlp.gelu"), y, Op::Activation(Activation::Gelu));
        let y = net.linear(&name("mlp.fc2"), y, WIDTH);
        x = net.builder.add(&name("add2"), y, x);
        let map = net.builder.map(&name("patches"), x, grid);
        net.taps.push((format!("block{}", block + 1), map));
    }
}

/// Each layer scale's tensor, with the layer that it scales.
fn layer_scales() -> impl Iterator<Item = [String; 2]> {
    let pairs = [["layer_scale1.lambda1", "attention.output.dense"], ["layer_scale2.lambda1", "mlp.fc2"]];
    (0..BLOCKS).flat_map(move |block| pairs.map(|pair| pair.map(|name| format!("encoder.layer.{block}.{name}"))))
}

/// Fits a checkpoint to `network`: layer scales go into their layers, and the position embeddings are resized.
pub(super) fn from_checkpoint(tensors: &mut Weights, network: &Network) -> Result<()> {
    let mut take = |name: &str| tensors.remove(name).with_context(|| format!("it has no tensor `{name}`"));
    let (class_token, positions) = (take(CLASS_TOKEN)?.data, take(POSITIONS)?.data);
    let scales: Vec<_> = layer_scales().map(|[scale, layer]| Ok((take(&scale)?.data, layer))).collect::<Result<_>>()?;
    let side = (positions.len() / WIDTH).saturating_sub(1).isqrt();
    let fits = class_token.len() == WIDTH && side > 0 && positions.len() == (side * side + 1) * WIDTH;
    ensure!(fits && scales.iter().all(|(scale, _)| scale.len() == WIDTH), "its tokens do not have {WIDTH} channels");

    let mut data: Vec<_> = class_token.iter().zip(&positions).map(|(token, position)| token + position).collect();
    data.extend(resize_bicubic(&positions[WIDTH..], side, network.input.width / PATCH));
    tensors.insert(TOKENS.to_owned(), Tensor { dims: vec![data.len() / WIDTH, WIDTH], data });
    for (scale, layer) in scales {
        for part in ["weight", "bias"] {
            let Some(Tensor { data, .. }) = tensors.get_mut(&format!("{layer}.{part}")) else { continue };
            let row_length = (data.len() / WIDTH).max(1);
            for (row, factor) in data.chunks_mut(row_length).zip(&scale) {
                row.iter_mut().for_each(|value| *value *= factor);
            }
        }
    }
    Ok(())
}

/// The inverse of [`from_checkpoint`], with layer scales of one.
pub(super) fn to_checkpoint(tensors: &mut Weights) {
    let filled = |value| Tensor { dims: vec![WIDTH], data: vec![value; WIDTH] };
    let positions = tensors.remove(TOKENS).map(|tokens| (POSITIONS.to_owned(), tokens));
    tensors.extend(positions.into_iter().chain([(CLASS_TOKEN.to_owned(), filled(0.0))]));
    tensors.extend(layer_scales().map(|[scale, _]| (scale, filled(1.0))));
}

/// PyTorch's bicubic `interpolate` without aligned corners, on a square grid of tokens.
fn resize_bicubic(grid: &[f32], from: usize, to: usize) -> Vec<f32> {
    const A: f32 = -0.75;
    let taps = |at: usize| {
        let centre = (at as f32 + 0.5) * from as f32 / to as f32 - 0.5;
        [-1.0, 0.0, 1.0, 2.0].map(|step| {
            let source = centre.floor() + step;
            let weight = match (centre - source).abs() {
                x if x <= 1.0 => ((A + 2.0) * x - (A + 3.0)) * x * x + 1.0,
                x => (((x - 5.0) * x + 8.0) * x - 4.0) * A,
            };
            (source.clamp(0.0, (from - 1) as f32) as usize, weight)
        })
    };
    let mut resized = vec![0.0; to * to * WIDTH];
    for (position, token) in resized.chunks_mut(WIDTH).enumerate() {
        for (row, row_weight) in taps(position / to) {
            for (column, column_weight) in taps(position % to) {
                let source = &grid[(row * from + column) * WIDTH..];
                token.iter_mut().zip(source).for_each(|(sum, value)| *sum += row_weight * column_weight * value);
            }
        }
    }
    resized
}
