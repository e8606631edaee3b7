//! A training's forward pass in double precision, and models whose gradients are well defined on a given batch.
//!
//! ReLU, PReLU and max-pool have kinks. A value within rounding of one may fall on either side, and then two correct
//! back ends give different gradients. So the models here keep every value of their batch clear of the kinks.

use engine_nn::features::Examples;
use engine_nn::network::{Conv, Network, Node, Op, Value};
use engine_nn::train::Dropout;
use engine_nn::weights::{Model, Tensor};
use engine_task::random;
use rand::RngExt;

/// The least distance from a kink. Values are near one, and f32 computes them to about 1e-6.
const MARGIN: f64 = 1e-4;

/// One value of a network, as `[sample, position, channel]`.
type Map = Vec<f64>;

/// Random weights in which no bias is zero and no scale is one, so that a mix-up shows.
pub fn random_model(network: &Network, seed: u64) -> Model {
    let mut model = Model { network: network.clone(), weights: Default::default() };
    for node in &network.nodes {
        for (index, parameter) in network.parameters(node).into_iter().enumerate() {
            let mut rng = random::stream(seed, &parameter.name);
            let bound = (3.0 * node.shape.channels as f32 / parameter.elements() as f32).sqrt();
            let draw = |_| match (node.op, index) {
                (Op::Conv(_) | Op::Dense, 0) => rng.random_range(-bound..bound),
                (Op::BatchNorm { .. }, 0 | 3) => rng.random_range(0.7..1.3),
                // A slope near zero would make ties in the pool after it.
                (Op::PRelu, _) => rng.random_range(0.1..0.4) * if rng.random() { 1.0 } else { -1.0 },
                _ => rng.random_range(-0.3..0.3),
            };
            let data = (0..parameter.elements()).map(draw).collect();
            model.weights.insert(parameter.name, Tensor { dims: parameter.dims, data });
        }
    }
    model
}

/// A [`random_model`] that keeps `batch` clear of every kink, with this share of the input's channels dropped.
///
/// Each convolution's outputs have a deviation of one. Where they are small beside its bias, the batch norm after it
/// subtracts nearly equal numbers, and a comparison of two back ends measures only that loss of digits.
pub fn model_without_kinks(network: &Network, batch: &Examples, dropout: f64, seed: u64) -> Model {
    let (mut model, mut rng) = (random_model(network, seed), random::stream(seed, "nudges"));
    let mut maps = vec![input(batch, dropout)];
    let mut scaled_nodes = 0;
    while let Some(node) = network.nodes.get(maps.len() - 1) {
        if maps.len() > scaled_nodes && network.as_conv(node).is_some() {
            let deviation = deviation(&layer(&model, node, &maps), node.shape.channels) as f32;
            kernel(&mut model, node).iter_mut().for_each(|weight| *weight /= deviation);
            scaled_nodes = maps.len();
        }
        let channels = channels_near_a_kink(network, node, &maps[node.inputs[0].0]);
        // The features themselves are exact, so every back end puts them on the same side.
        let Some(source) = last_convolution(network, node).filter(|_| !channels.is_empty()) else {
            maps.push(layer(&model, node, &maps));
            continue;
        };
        // Nudging these channels' weights moves their values and no others.
        for row in kernel(&mut model, &network.nodes[source.0 - 1]).chunks_mut(node.shape.channels) {
            channels.iter().for_each(|&channel| row[channel] *= rng.random_range(0.95..1.05));
        }
        maps.truncate(source.0);
    }
    model
}

/// The network's last value for each sample, with batch norm on the batch's own statistics.
pub fn outputs(model: &Model, batch: &Examples) -> Map {
    let mut maps = vec![input(batch, 0.0)];
    model.network.nodes.iter().for_each(|node| maps.push(layer(model, node, &maps)));
    maps.pop().unwrap()
}

fn kernel<'a>(model: &'a mut Model, node: &Node) -> &'a mut [f32] {
    &mut model.weights.get_mut(&format!("{}.weight", node.name)).unwrap().data
}

fn last_convolution(network: &Network, node: &Node) -> Option<Value> {
    let source = &network.nodes[node.inputs[0].0.checked_sub(1)?];
    if network.as_conv(source).is_some() { Some(node.inputs[0]) } else { last_convolution(network, source) }
}

fn channels_near_a_kink(network: &Network, node: &Node, x: &[f64]) -> Vec<usize> {
    let distances: Map = match node.op {
        Op::Relu | Op::PRelu => x.iter().map(|value| value.abs()).collect(),
        // Values that tie exactly are the zeros of a ReLU, which pass no gradient on.
        Op::MaxPool(_) => pool(network, node, x, |sorted| match sorted {
            [.., second, largest] if second != largest => largest - second,
            _ => f64::INFINITY,
        }),
        _ => return Vec::new(),
    };
    let is_near = |channel: &usize| column(&distances, node.shape.channels, *channel).any(|gap| gap < MARGIN);
    (0..node.shape.channels).filter(is_near).collect()
}

fn input(batch: &Examples, dropout: f64) -> Map {
    let (channels, dropout) = (batch.shards[0].shape().channels, Dropout::new(dropout));
    let factor = |sample, at| dropout.map_or(1.0, |dropout| dropout.factor(0, sample, at % channels));
    let maps = batch.rows.iter().map(|row| batch.features(row)).enumerate();
    let values = maps.flat_map(|(sample, map)| (0..map.len()).map(move |at| map[at].to_f32() * factor(sample, at)));
    values.map(f64::from).collect()
}

fn layer(model: &Model, node: &Node, maps: &[Map]) -> Map {
    let (network, own) = (&model.network, model.node_values(node).unwrap());
    let (x, channels) = (&maps[node.inputs[0].0], node.shape.channels);
    let each = |change: &dyn Fn(f64, usize) -> f64| (0..x.len()).map(|at| change(x[at], at % channels)).collect();
    if let Some(conv) = network.as_conv(node) {
        return convolve(network, node, conv, &own, x);
    }
    match node.op {
        Op::BatchNorm { epsilon } => {
            let moments: Vec<_> = (0..channels).map(|channel| moments(x, channels, channel)).collect();
            each(&|value, channel| {
                let (mean, variance) = moments[channel];
                let standard = (value - mean) / (variance + f64::from(epsilon)).sqrt();
                standard * f64::from(own[0][channel]) + f64::from(own[1][channel])
            })
        }
        Op::PRelu => each(&|value, channel| if value > 0.0 { value } else { value * f64::from(own[0][channel]) }),
        Op::Relu => each(&|value, _| value.max(0.0)),
        Op::Scale(factor) => each(&|value, _| value * f64::from(factor)),
        Op::MaxPool(_) => pool(network, node, x, |sorted| sorted[sorted.len() - 1]),
        Op::GlobalAveragePool => {
            let maps = x.chunks(network.input_shape(node).elements());
            maps.flat_map(|map| (0..channels).map(|channel| moments(map, channels, channel).0)).collect()
        }
        Op::Add => x.iter().zip(&maps[node.inputs[1].0]).map(|(x, y)| x + y).collect(),
        Op::Concat => {
            let part = |value: &Value, row| maps[value.0].chunks(network.shape(*value).channels).nth(row).unwrap();
            let rows = 0..x.len() / network.input_shape(node).channels;
            rows.flat_map(|row| node.inputs.iter().flat_map(move |value| part(value, row))).copied().collect()
        }
        op => panic!("{op:?} cannot be trained"),
    }
}

fn convolve(network: &Network, node: &Node, conv: Conv, own: &[&[f32]], x: &[f64]) -> Map {
    let (input, outputs) = (network.input_shape(node), node.shape.channels);
    let (group_inputs, group_outputs) = (input.channels / conv.groups, outputs / conv.groups);
    let (sources, mut y) = (conv.window.sources(input), Vec::new());
    for map in x.chunks(input.elements()) {
        for window in sources.chunks(conv.window.taps()) {
            let mut sums: Map = (0..outputs).map(|output| own.get(1).map_or(0.0, |bias| bias[output].into())).collect();
            for (tap, source) in window.iter().enumerate().filter_map(|(tap, source)| Some((tap, (*source)?))) {
                for (channel, value) in map[source * input.channels..][..input.channels].iter().enumerate() {
                    let first = channel / group_inputs * group_outputs;
                    let weights = &own[0][(tap * group_inputs + channel % group_inputs) * outputs + first..];
                    for (sum, &weight) in sums[first..first + group_outputs].iter_mut().zip(weights) {
                        *sum += value * f64::from(weight);
                    }
                }
            }
            y.extend(sums);
        }
    }
    y
}

/// What `reduce` makes of each window's values, which it gets in ascending order.
fn pool(network: &Network, node: &Node, x: &[f64], reduce: impl Fn(&[f64]) -> f64) -> Map {
    let (input, window) = (network.input_shape(node), node.op.window().unwrap());
    let (sources, mut y) = (window.sources(input), Vec::new());
    for map in x.chunks(input.elements()) {
        for taps in sources.chunks(window.taps()) {
            for channel in 0..input.channels {
                let mut values: Map = taps.iter().flatten().map(|at| map[at * input.channels + channel]).collect();
                values.sort_by(f64::total_cmp);
                y.push(reduce(&values));
            }
        }
    }
    y
}

fn column(map: &[f64], channels: usize, channel: usize) -> impl Iterator<Item = f64> {
    map[channel..].iter().copied().step_by(channels)
}

/// The mean and the variance of one channel.
fn moments(map: &[f64], channels: usize, channel: usize) -> (f64, f64) {
    let count = (map.len() / channels) as f64;
    let mean = column(map, channels, channel).sum::<f64>() / count;
    (mean, column(map, channels, channel).map(|value| (value - mean).powi(2)).sum::<f64>() / count)
}

fn deviation(map: &[f64], channels: usize) -> f64 {
    ((0..channels).map(|channel| moments(map, channels, channel).1).sum::<f64>() / channels as f64).sqrt()
}
