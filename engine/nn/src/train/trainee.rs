//! What is trained: a head, alone or on the last layers of its backbone.

use anyhow::{Result, bail, ensure};
use engine_task::{Criterion, Task};

use super::Settings;
use super::dropout::Dropout;
use crate::infer::Precision;
use crate::network::{Network, Node, Op, Value};
use crate::weights::Model;

/// An input of no more channels is an image.
pub(super) const PIXEL_CHANNELS: usize = 3;

/// Layers of a backbone that train together with the head. Their batch norms are frozen, and folded away.
#[derive(Clone, Debug)]
pub struct Trunk {
    model: Model,
}

impl Trunk {
    /// The layers of `backbone` between its first output and its second.
    pub fn cut(backbone: &Model) -> Result<Self> {
        let [from, to] = backbone.network.outputs[..] else { bail!("fine-tuning needs two layers of the backbone") };
        ensure!(from < to, "the layer to tune from must come before the layer that the head is on");
        let both = backbone.network.up_to(&[to, from]);
        let network = after(&both, both.outputs[1])?;
        let model = Model { network, weights: backbone.weights.clone() }.without_unused_weights().folded()?;
        let can_train = |node: &&Node| match node.op {
            Op::Conv(conv) => conv.groups == 1,
            op => matches!(op, Op::Relu | Op::Add | Op::Concat | Op::MaxPool(_)),
        };
        if let Some(node) = model.network.nodes.iter().find(|node| !can_train(node)) {
            bail!("`{}` cannot be fine-tuned: only plain convolutions, ReLU, sums, joins and max-pools can", node.name);
        }
        Ok(Self { model })
    }

    pub fn network(&self) -> &Network {
        &self.model.network
    }
}

/// The part of `network` from `start` to its first output.
pub(super) fn after(network: &Network, start: Value) -> Result<Network> {
    let renumber = |value: &Value| value.0.checked_sub(start.0).map(Value);
    let mut nodes = Vec::new();
    for node in &network.nodes[start.0..] {
        let Some(inputs) = node.inputs.iter().map(renumber).collect() else {
            bail!("`{}` reads a map from before the layer to tune from", node.name);
        };
        nodes.push(Node { inputs, ..node.clone() });
    }
    Ok(Network {
        input: network.shape(start),
        nodes,
        outputs: network.outputs[..1].iter().filter_map(renumber).collect(),
    })
}

/// All that a back end needs to know.
pub(super) struct Trainee {
    pub model: Model,
    /// The map that dropout acts on: the one that the head reads, or in a network on pixels, its first dense layer.
    pub features: Value,
    /// For each node, its share of the learning rate.
    pub rates: Vec<f32>,
    pub dropout: Option<Dropout>,
    pub criterion: Criterion,
    pub weight_decay: f64,
    pub allows_bf16: bool,
}

impl Trainee {
    pub fn new(
        trunk: Option<&Trunk>,
        head: Model,
        settings: &Settings,
        task: &Task,
        precision: Precision,
    ) -> Result<Self> {
        let mut rates = Vec::new();
        let model = match trunk {
            Some(Trunk { model: trunk }) => {
                for node in &trunk.network.nodes {
                    rates.push(settings.trunk_rate as f32 * weight_scale(trunk, node)?);
                }
                trunk.clone().then(&head)?
            }
            None => head,
        };
        let on_pixels = trunk.is_none() && model.network.input.channels <= PIXEL_CHANNELS;
        let dense = model.network.nodes.iter().find(|node| on_pixels && node.op == Op::Dense);
        let features = dense.map_or(Value(rates.len()), |dense| dense.inputs[0]);
        rates.resize(model.network.nodes.len(), 1.0);
        Ok(Self {
            model,
            features,
            rates,
            dropout: Dropout::new(settings.dropout),
            criterion: task.criterion(settings.loss, settings.huber_delta as f32, settings.geodesic as f32),
            weight_decay: settings.weight_decay,
            allows_bf16: precision != Precision::F32,
        })
    }
}

/// How much a convolution amplifies. Adam's steps have a fixed size, while folding scales the weights at will, so the
/// rate must scale with them.
fn weight_scale(model: &Model, node: &Node) -> Result<f32> {
    let squares = model.node_values(node)?.first().map_or(0.0, |weight| weight.iter().map(|value| value * value).sum());
    Ok((squares / node.shape.channels as f32).sqrt())
}
