//! Heads that end in a learner: building one, and taking its learner out and putting it back.

use anyhow::{Context, Result, ensure};

use super::{Batch, DenseLayer, Learner, Matrix};
use crate::network::{Builder, Conv, Network, Op, Padding, Shape, Value, Window};
use crate::simd::Isa;
use crate::weights::Model;

const NORM_EPSILON: f32 = 1e-5;

/// A head on `input`: convolutions of these widths, dense layers of these widths with ReLU, and the three angles.
///
/// The first convolution is 1 x 1 and the others are 3 x 3 with stride 2, each with batch norm and PReLU.
pub fn network(input: Shape, convolutions: &[usize], dense: &[usize]) -> Network {
    let (mut builder, mut x) = (Builder::new(input), Value::INPUT);
    for (number, &channels) in (1..).zip(convolutions) {
        let (kernel, stride) = if number == 1 { (1, 1) } else { (3, 2) };
        let window = Window::new(builder.shape(x), [kernel; 2], stride, Padding::Same);
        x = builder.conv(&format!("block{number}.conv"), x, channels, Conv { window, groups: 1, bias: false });
        x = builder.map(&format!("block{number}.norm"), x, Op::BatchNorm { epsilon: NORM_EPSILON });
        x = builder.map(&format!("block{number}.prelu"), x, Op::PRelu);
    }
    for (number, &units) in (1..).zip(dense) {
        x = builder.dense(&format!("hidden{number}.dense"), x, units);
        x = builder.map(&format!("hidden{number}.relu"), x, Op::Relu);
    }
    let angles = builder.dense("output.dense", x, 3);
    builder.finish(&[angles])
}

/// A trained head, cut where its last dense layers begin.
#[derive(Clone)]
pub struct Cut {
    head: Model,
    /// The learner's nodes, from its first to its last.
    dense_nodes: Vec<usize>,
    /// Degrees for one unit of the learner's outputs.
    pub scale: f32,
}

impl Cut {
    /// Fails unless `head` ends in `layers` dense layers with a ReLU between each two.
    pub fn new(head: &Model, layers: usize) -> Result<Self> {
        let nodes = &head.network.nodes;
        let source = |value: Value| value.0.checked_sub(1).map(|index| (index, &nodes[index]));
        let (mut value, mut scale) = (head.network.outputs[0], 1.0);
        if let Some((_, node)) = source(value)
            && let Op::Scale(factor) = node.op
        {
            (value, scale) = (node.inputs[0], factor);
        }
        let mut step_back = |op: Op| {
            let (index, node) = source(value).filter(|(_, node)| node.op == op)?;
            value = node.inputs[0];
            Some(index)
        };
        let dense = |layer| if layer == 0 { Some(0) } else { step_back(Op::Relu) }.and_then(|_| step_back(Op::Dense));
        let found: Option<Vec<_>> = (0..layers).map(dense).collect();
        let mut dense_nodes = found.with_context(|| format!("the head does not end in {layers} dense layers"))?;
        ensure!(layers > 0 && scale.is_normal(), "the head has no layer that can adapt");
        dense_nodes.reverse();
        Ok(Self { head: head.clone(), dense_nodes, scale })
    }

    /// The layers before the learner. They put out the latent features.
    pub fn encoder(&self) -> Model {
        let network = self.head.network.up_to(&self.head.network.nodes[self.dense_nodes[0]].inputs);
        Model { network, weights: self.head.weights.clone() }.without_unused_weights()
    }

    pub fn learner(&self, isa: Isa) -> Result<Learner> {
        let layer = |&index: &usize| {
            let node = &self.head.network.nodes[index];
            let (values, units) = (self.head.node_values(node)?, node.shape.channels);
            let [weight, bias] = [0, 1].map(|tensor| Matrix::from_rows(units, values[tensor].chunks(units)));
            Ok(DenseLayer { weight, bias })
        };
        Ok(Learner::new(isa, self.dense_nodes.iter().map(layer).collect::<Result<_>>()?))
    }

    /// Latent features with their angles in degrees, as the learner takes them.
    pub fn batch<'a>(&self, rows: impl ExactSizeIterator<Item = (&'a [f32], [f32; 3])> + Clone) -> Batch {
        let network = &self.head.network;
        let width = network.input_shape(&network.nodes[self.dense_nodes[0]]).elements();
        Batch {
            inputs: Matrix::from_rows(width, rows.clone().map(|(latent, _)| latent)),
            targets: Matrix::from_rows(3, rows.map(|(_, angles)| angles.map(|angle| angle / self.scale))),
        }
    }

    /// The learner's outputs in degrees.
    pub fn angles(&self, outputs: &Matrix) -> Vec<[f32; 3]> {
        outputs.iter().map(|row| std::array::from_fn(|angle| self.scale * row[angle])).collect()
    }

    /// The head with `learner` in place of its own.
    pub fn joined(&self, learner: &Learner) -> Model {
        let Model { network, mut weights } = self.head.clone();
        for (&index, layer) in self.dense_nodes.iter().zip(learner.layers()) {
            for (parameter, values) in
                network.parameters(&network.nodes[index]).iter().zip([&layer.weight, &layer.bias])
            {
                weights.entry(parameter.name.clone()).and_modify(|tensor| tensor.data = values.to_vec());
            }
        }
        Model { network, weights }
    }
}
