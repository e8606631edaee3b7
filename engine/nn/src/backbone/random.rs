//! Seeded weights that stand in for trained ones in tests and benchmarks.

use rand::RngExt;

use crate::network::{Network, Op};
use crate::weights::{Model, Tensor, Weights};
use engine_task::random::stream;

/// Weights that keep the maps near unit size at any depth. No bias is zero and no batch norm is the identity.
pub fn random_weights(network: Network, seed: u64) -> Model {
    let mut ends_branch = vec![false; network.nodes.len() + 1];
    for sum in network.nodes.iter().filter(|node| node.op == Op::Add) {
        ends_branch[sum.inputs[0].0] = true;
    }
    let mut weights = Weights::new();
    for (value, node) in network.values() {
        for (index, parameter) in network.parameters(node).into_iter().enumerate() {
            let range = match (node.op, index) {
                (Op::Conv(_) | Op::Dense, 0) => {
                    let bound = (6.0 * node.shape.channels as f32 / parameter.elements() as f32).sqrt();
                    -bound..bound
                }
                (Op::BatchNorm { .. }, 0) if ends_branch[value.0] => 0.1..0.3,
                (Op::BatchNorm { .. } | Op::LayerNorm { .. }, 0 | 3) => 0.7..1.3,
                _ => -0.2..0.2,
            };
            let mut random = stream(seed, &parameter.name);
            let data = (0..parameter.elements()).map(|_| random.random_range(range.clone())).collect();
            weights.insert(parameter.name, Tensor { dims: parameter.dims, data });
        }
    }
    Model { network, weights }
}
