//! MTCNN's three networks, under the names that facenet-pytorch's weights have.

use anyhow::{Context, Result};
use engine_nn::infer::{Precision, Runner};
use engine_nn::network::{Builder, Conv, Network, Op, Padding, Shape, Value, Window};
use engine_nn::weights::{Model, Weights};
use engine_nn::{Device, checkpoint};

use super::weights::FILES;

/// The side of what one output of P-Net sees, and the distance between two outputs.
pub(super) const PROPOSAL_SIDE: usize = 12;
pub(super) const PROPOSAL_STRIDE: usize = 2;
pub(super) const REFINE_SIDE: usize = 24;
pub(super) const OUTPUT_SIDE: usize = 48;
/// P-Net runs at any size, on kernels that are chosen for this one.
const TYPICAL_LEVEL_SIDE: usize = 200;

/// Each puts out two logits (background, face) and four offsets of the box. O-Net adds five x and five y.
pub(super) struct Networks {
    pub proposal: Runner,
    pub refine: Runner,
    pub output: Runner,
}

impl Networks {
    pub fn new(weights: &[Weights; 3], device: &Device) -> Result<Self> {
        let runner = |index: usize, network| {
            let model = checkpoint::model(network, &weights[index]);
            let mut model = model.with_context(|| format!("{} does not hold MTCNN's weights", FILES[index]))?;
            transpose_dense_inputs(&mut model, &weights[index]);
            Runner::new(&model, device, Precision::F32)
        };
        Ok(Self { proposal: runner(0, p_net())?, refine: runner(1, r_net())?, output: runner(2, o_net())? })
    }
}

fn p_net() -> Network {
    let (mut builder, x) = convolutions(TYPICAL_LEVEL_SIDE, &[(10, 3, Some(2)), (16, 3, None), (32, 3, None)]);
    let outputs = [("conv4_1", 2), ("conv4_2", 4)].map(|(name, channels)| conv(&mut builder, name, x, channels, 1));
    builder.finish(&outputs)
}

fn r_net() -> Network {
    classifier(REFINE_SIDE, &[(28, 3, Some(3)), (48, 3, Some(3)), (64, 2, None)], 128, &[2, 4])
}

fn o_net() -> Network {
    classifier(OUTPUT_SIDE, &[(32, 3, Some(3)), (64, 3, Some(3)), (64, 3, Some(2)), (128, 2, None)], 256, &[2, 4, 10])
}

/// Channels, the kernel's side, and the side of the pool that follows.
type ConvSizes = (usize, usize, Option<usize>);

fn convolutions(side: usize, layers: &[ConvSizes]) -> (Builder, Value) {
    let mut builder = Builder::new(Shape::new(side, side, 3));
    let mut x = Value::INPUT;
    for (number, &(channels, kernel, pool)) in (1..).zip(layers) {
        x = conv(&mut builder, &format!("conv{number}"), x, channels, kernel);
        x = builder.map(&format!("prelu{number}"), x, Op::PRelu);
        if let Some(pool) = pool {
            x = builder.max_pool(&format!("pool{number}"), x, Window::overhanging(pool, 2));
        }
    }
    (builder, x)
}

fn classifier(side: usize, layers: &[ConvSizes], hidden: usize, outputs: &[usize]) -> Network {
    let (mut builder, x) = convolutions(side, layers);
    let number = layers.len() + 1;
    let x = builder.dense(&format!("dense{number}"), x, hidden);
    let x = builder.map(&format!("prelu{number}"), x, Op::PRelu);
    let output = |(part, &channels): (usize, _)| builder.dense(&format!("dense{}_{part}", number + 1), x, channels);
    let outputs: Vec<_> = (1..).zip(outputs).map(output).collect();
    builder.finish(&outputs)
}

fn conv(builder: &mut Builder, name: &str, x: Value, channels: usize, kernel: usize) -> Value {
    let window = Window::new(builder.shape(x), [kernel; 2], 1, Padding::NONE);
    builder.conv(name, x, channels, Conv { window, groups: 1, bias: true })
}

/// MTCNN flattens a map by column, then row, then channel, where PyTorch's own order starts with the channel.
fn transpose_dense_inputs(model: &mut Model, original: &Weights) {
    for node in model.network.nodes.iter().filter(|node| node.op == Op::Dense) {
        let name = format!("{}.weight", node.name);
        let (Some(from), Some(to)) = (original.get(&name), model.weights.get_mut(&name)) else { continue };
        let Shape { height, width, channels } = model.network.input_shape(node);
        for (input, weights) in to.data.chunks_exact_mut(node.shape.channels).enumerate() {
            let (position, channel) = (input / channels, input % channels);
            let source = (position % width * height + position / width) * channels + channel;
            for (weight, &value) in
                weights.iter_mut().zip(from.data[source..].iter().step_by(height * width * channels))
            {
                *weight = value;
            }
        }
    }
}
