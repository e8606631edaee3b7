//! Merges batch norms and scales into the convolutions before them.

use anyhow::Result;

use crate::network::{Conv, Network, Node, Op, Value};
use crate::weights::{Model, Tensor, Weights};

/// A factor and an offset for each channel.
pub(crate) struct Affine {
    pub factors: Vec<f32>,
    pub offsets: Vec<f32>,
}

impl Model {
    /// The same function in fewer layers, for inference. Layers that no output needs are dropped too.
    pub fn folded(&self) -> Result<Self> {
        let network = self.network.up_to(&self.network.outputs);
        let uses = network.uses();
        let mut folded = Network { input: network.input, nodes: Vec::new(), outputs: Vec::new() };
        let mut tensors: Vec<Vec<Vec<f32>>> = Vec::new();
        let mut renamed = vec![Value::INPUT];
        for node in &network.nodes {
            let own = network.parameters(node).iter().map(|own| self.values(own)).collect::<Result<Vec<_>>>()?;
            let source = renamed[node.inputs[0].0];
            if let Some(affine) = Affine::of(node, &own)
                && let Some(index) = source.0.checked_sub(1).filter(|_| uses[node.inputs[0].0] == 1)
                && let Some(conv) = folded.as_conv(&folded.nodes[index])
            {
                affine.apply(&mut tensors[index]);
                if folded.nodes[index].op != Op::Dense {
                    folded.nodes[index].op = Op::Conv(Conv { bias: true, ..conv });
                }
                renamed.push(source);
                continue;
            }
            let inputs = node.inputs.iter().map(|input| renamed[input.0]).collect();
            folded.nodes.push(Node { inputs, ..node.clone() });
            tensors.push(own.into_iter().map(<[f32]>::to_vec).collect());
            renamed.push(Value(folded.nodes.len()));
        }
        folded.outputs = network.outputs.iter().map(|output| renamed[output.0]).collect();
        let named = folded.all_parameters().zip(tensors.into_iter().flatten());
        let weights: Weights = named.map(|(own, data)| (own.name, Tensor { dims: own.dims, data })).collect();
        Ok(Self { network: folded, weights })
    }
}

impl Affine {
    /// What `node` does, if it is a batch norm or a scale. `own` holds the node's weights.
    pub(crate) fn of(node: &Node, own: &[&[f32]]) -> Option<Self> {
        let channels = node.shape.channels;
        match (node.op, own) {
            (Op::Scale(factor), _) => Some(Self { factors: vec![factor; channels], offsets: vec![0.0; channels] }),
            (Op::BatchNorm { epsilon }, [weight, bias, mean, variance]) => {
                let factors: Vec<_> = (0..channels).map(|at| weight[at] / (variance[at] + epsilon).sqrt()).collect();
                let offsets = (0..channels).map(|at| bias[at] - mean[at] * factors[at]).collect();
                Some(Self { factors, offsets })
            }
            _ => None,
        }
    }

    /// Changes a convolution's weight and bias, and gives it a bias if it has none.
    fn apply(&self, tensors: &mut Vec<Vec<f32>>) {
        tensors.resize(2, vec![0.0; self.factors.len()]);
        for row in tensors.iter_mut().flat_map(|tensor| tensor.chunks_mut(self.factors.len())) {
            row.iter_mut().zip(&self.factors).for_each(|(value, factor)| *value *= factor);
        }
        tensors[1].iter_mut().zip(&self.offsets).for_each(|(bias, offset)| *bias += offset);
    }
}
