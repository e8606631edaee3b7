//! Groups a network's nodes into steps, each of which is one pass over memory.

use crate::network::{Activation, Network, Node, Op, Value};

/// A node, with the sum and the activation that follow it folded in.
#[derive(Clone, Copy)]
pub struct Fused {
    pub node: usize,
    pub residual: Option<Value>,
    /// The node of a ReLU, PReLU or clip.
    pub rectifier: Option<usize>,
    pub output: Value,
}

impl Fused {
    /// The values that the step reads before its sum.
    pub fn operands<'a>(&self, network: &'a Network) -> &'a [Value] {
        let node = &network.nodes[self.node];
        if node.op == Op::Add { &node.inputs[..1] } else { &node.inputs }
    }
}

fn is_rectifier(node: &Node) -> bool {
    matches!(node.op, Op::Relu | Op::PRelu | Op::Activation(Activation::Clip { .. }))
}

/// Whether `node` runs as a weighted sum, whose kernel can add a residual and rectify.
pub fn is_weighted_sum(node: &Node) -> bool {
    is_rectifier(node) || matches!(node.op, Op::Conv(_) | Op::Dense | Op::BatchNorm { .. } | Op::Scale(_) | Op::Add)
}

/// The steps, in an order in which they can run.
pub fn fuse(network: &Network) -> Vec<Fused> {
    let uses = network.uses();
    // Indexed by the value that each step puts out, which also puts them in order.
    let mut steps: Vec<Option<Fused>> = vec![None];
    for (index, (output, node)) in network.values().enumerate() {
        let can_absorb = |input: &Value| {
            steps[input.0].as_ref().is_some_and(|step| {
                let has_space = step.rectifier.is_none() && (is_rectifier(node) || step.residual.is_none());
                uses[input.0] == 1 && has_space && is_weighted_sum(&network.nodes[step.node])
            })
        };
        let is_absorbable = node.op == Op::Add || is_rectifier(node);
        let host = node.inputs.iter().copied().filter(|input| is_absorbable && can_absorb(input)).max();
        let alone = Fused { node: index, residual: None, rectifier: None, output };
        let mut step = host.and_then(|host| steps[host.0].take()).unwrap_or(alone);
        if node.op == Op::Add {
            step.residual = Some(node.inputs[usize::from(host != Some(node.inputs[1]))]);
        } else if is_rectifier(node) {
            step.rectifier = Some(index);
        }
        steps.push(Some(Fused { output, ..step }));
    }
    steps.into_iter().flatten().collect()
}
