//! The layers of the uncertainty: what they read of a head, and how they are joined to it.

use anyhow::Result;
use engine_nn::network::{Activation, Builder, Conv, Network, Node, Op, Padding, Shape, Value, Window};
use engine_nn::weights::{Model, Tensor};
use engine_task::UNCERTAINTY;

/// How many of a head's maps are read, each at a resolution of its own.
const MAPS: usize = 3;
/// Twice as many rank the errors no better.
const HIDDEN_UNITS: usize = 16;
pub(super) const HIDDEN: &str = "hidden";
pub(super) const LOGITS: &str = "logits";

/// The layers that the uncertainty adds to `head`, for `width` numbers. They take its [`summarised`] activations.
pub fn branch(head: &Network, width: usize) -> Network {
    let read = taps(head).into_iter().chain([head.outputs[0]]);
    let logits = regression(read.map(|value| head.shape(value).channels).sum(), width);
    logits.then(&bound(width), "").expect("the two have one width")
}

/// The part that is trained. Its outputs are close to the logarithms of the errors.
pub(super) fn regression(inputs: usize, width: usize) -> Network {
    let mut builder = Builder::new(Shape::new(1, 1, inputs));
    let hidden = builder.dense(HIDDEN, Value::INPUT, HIDDEN_UNITS);
    let hidden = builder.map("prelu", hidden, Op::PRelu);
    let logits = builder.dense(LOGITS, hidden, width);
    builder.finish(&[logits])
}

/// A sigmoid and a factor for each output, which keep an expected error above zero and below a ceiling.
fn bound(width: usize) -> Network {
    let shape = Shape::new(1, 1, width);
    let (mut builder, window) = (Builder::new(shape), Window::new(shape, [1, 1], 1, Padding::NONE));
    let shares = builder.map("shares", Value::INPUT, Op::Activation(Activation::Sigmoid));
    let errors = builder.conv("ceilings", shares, width, Conv { window, groups: width, bias: false });
    builder.finish(&[errors])
}

/// A head's last map at each of its last resolutions, and its last hidden layer.
fn taps(head: &Network) -> Vec<Value> {
    // Any fine-tuned layers of the backbone come before those that are named `head.`.
    let first = head.nodes.iter().position(|node| node.name.starts_with("head.")).unwrap_or(0);
    let own = || head.nodes[first..].iter().filter(|node| node.inputs[0].0 > first);
    let shrinking = own().filter(|node| node.shape.positions() < head.input_shape(node).positions());
    let mut taps = Vec::from_iter(shrinking.rev().take(MAPS).map(|node| node.inputs[0]));
    taps.extend(own().rfind(|node| node.op == Op::Dense).map(|node| node.inputs[0]));
    taps
}

/// `head` with a new first output: the means of some of its late maps, and then its answer. `member` is the head itself,
/// or the first of an ensemble.
pub fn summarised(mut head: Model, member: &Network) -> Model {
    let network = &mut head.network;
    let add = |network: &mut Network, name: &str, op, inputs: Vec<Value>| {
        let shape = Shape::new(1, 1, inputs.iter().map(|&input| network.shape(input).channels).sum());
        network.nodes.push(Node { name: format!("{UNCERTAINTY}.{name}"), op, inputs, shape });
        Value(network.nodes.len())
    };
    let mut parts = taps(member);
    for (number, part) in (1..).zip(&mut parts) {
        if network.shape(*part).positions() > 1 {
            *part = add(network, &format!("mean{number}"), Op::GlobalAveragePool, vec![*part]);
        }
    }
    parts.push(network.outputs[0]);
    let summary = add(network, "summary", Op::Concat, parts);
    network.outputs.insert(0, summary);
    head
}

/// The head with its answer as the first output, and its expected errors as the second.
pub(super) fn joined(summarised: Model, regression: Model, ceilings: Vec<f32>) -> Result<Model> {
    let (Model { network, mut weights }, bound) = (summarised, bound(ceilings.len()));
    let factors = bound.all_parameters().map(|own| (own.name, Tensor { dims: own.dims, data: ceilings.clone() }));
    let prefix = format!("{UNCERTAINTY}.");
    weights.extend(regression.weights.into_iter().chain(factors).map(|(name, own)| (format!("{prefix}{name}"), own)));
    let mut network = network.then(&regression.network.then(&bound, "")?, &prefix)?;
    network.outputs.reverse();
    Ok(Model { network, weights })
}
