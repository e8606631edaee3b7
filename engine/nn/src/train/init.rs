//! A head before training.

use rand::distr::{Distribution, StandardUniform};

use crate::network::{Network, Node, Op, Parameter};
use crate::weights::{Model, Tensor, Weights};
use engine_task::random;

const PRELU_SLOPE: f32 = 0.1;

/// `nominal` without its dead taps, with Glorot-uniform weights of the size that its whole kernels would get.
pub fn initial_model(nominal: &Network, seed: u64) -> Model {
    let network = nominal.without_dead_taps();
    let mut weights = Weights::new();
    for (node, nominal_node) in network.nodes.iter().zip(&nominal.nodes) {
        for (index, parameter) in network.parameters(node).into_iter().enumerate() {
            let constant = |value| vec![value; parameter.elements()];
            let data = match (node.op, index) {
                (Op::Conv(_) | Op::Dense, 0) => uniform(&parameter, glorot_bound(nominal, nominal_node), seed),
                (Op::PRelu, _) => constant(PRELU_SLOPE),
                (Op::BatchNorm { .. }, 0 | 3) => constant(1.0),
                _ => constant(0.0),
            };
            weights.insert(parameter.name, Tensor { dims: parameter.dims, data });
        }
    }
    Model { network, weights }
}

fn glorot_bound(network: &Network, node: &Node) -> f32 {
    let input = network.input_shape(node);
    let fans = match node.op {
        Op::Conv(conv) => conv.window.taps() * (input.channels / conv.groups + node.shape.channels),
        _ => input.elements() + node.shape.channels,
    };
    (6.0 / fans as f32).sqrt()
}

fn uniform(parameter: &Parameter, bound: f32, seed: u64) -> Vec<f32> {
    let units = StandardUniform.sample_iter(random::stream(seed, &parameter.name));
    units.take(parameter.elements()).map(|unit: f32| bound * (2.0 * unit - 1.0)).collect()
}
