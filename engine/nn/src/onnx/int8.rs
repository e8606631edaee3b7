//! Rounds the weights of convolutions and dense layers to bytes, with one scale for each output channel.
//!
//! Each weight is rounded so as to cancel what those before it have added to the error of the layer's output, as in GPTQ
//! (Frantar et al. 2023). That needs the products of the layer's inputs with each other, which sample inputs give.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use nalgebra::{DMatrix, DVector};
use rayon::prelude::*;

use crate::Device;
use crate::infer::{Precision, Runner};
use crate::network::{Conv, Network, Node, Shape};
use crate::weights::{Model, Tensor};

const LARGEST: f32 = i8::MAX as f32;
/// The smallest layers, such as the first and the last, matter most for their size. Up to this share of all weights, they
/// stay in f32.
const SHARE_IN_F32: f64 = 0.005;
/// Errors cancel within runs of this many inputs, which bounds the time and memory.
const BLOCK: usize = 256;
const WINDOWS_PER_SAMPLE: usize = 32;
const SAMPLES_AT_ONCE: usize = 8;
/// This share of the inputs' mean square is taken to be noise, since real inputs differ from the samples.
const DAMPING: f32 = 0.01;
/// A prime, whose multiples visit each position of a map once.
const SCATTER: usize = 7919;

/// A weight in ONNX's order, `[outputs, inputs, height, width]`, which is `values` times each output's scale.
pub struct Rounded {
    pub values: Vec<i8>,
    pub scales: Vec<f32>,
}

/// That of a convolution or a dense layer, in ONNX's order.
pub fn weight_of(model: &Model, node: &Node) -> Result<Tensor> {
    let parameter = model.network.parameters(node).swap_remove(0);
    Ok(Tensor { data: model.values(&parameter)?.to_vec(), dims: parameter.dims }.to_outputs_first())
}

/// The rounded weights of a folded model, by the names of their layers. `samples` lie back to back, channels-last.
pub fn round(model: &Model, samples: &[f32]) -> Result<HashMap<String, Rounded>> {
    let network = &model.network;
    let mut layers = layers_to_round(model)?;
    if layers.is_empty() {
        return Ok(HashMap::new());
    }
    let outputs = Vec::from_iter(BTreeSet::from_iter(layers.iter().map(|layer| layer.node.inputs[0])));
    let tapped = Model { network: Network { outputs: outputs.clone(), ..network.clone() }, ..model.clone() };
    let runner = Runner::new(&tapped, &Device::open("cpu")?[0], Precision::F32)?;
    for samples in samples.chunks(SAMPLES_AT_ONCE * network.input.elements()) {
        let maps: HashMap<_, _> = outputs.iter().zip(runner.run(samples)?).collect();
        layers.par_iter_mut().for_each(|layer| layer.observe(&maps[&layer.node.inputs[0]]));
    }
    Ok(layers.into_par_iter().map(|layer| (layer.node.name.clone(), layer.round())).collect())
}

/// Those that only a further output needs, such as an uncertainty, are small and stay in f32.
fn layers_to_round(model: &Model) -> Result<Vec<Layer<'_>>> {
    let network = &model.network;
    let needed = BTreeSet::from_iter(network.up_to(&network.outputs[..1]).nodes.into_iter().map(|node| node.name));
    let mut layers = Vec::new();
    for node in network.nodes.iter().filter(|node| needed.contains(&node.name)) {
        let Some(conv) = network.as_conv(node) else { continue };
        let (input, weight) = (network.input_shape(node), weight_of(model, node)?);
        layers.push(Layer { node, conv, input, weight, products: Vec::new(), windows: 0 });
    }
    layers.sort_by_key(|layer| layer.weight.data.len());
    let mut spare = SHARE_IN_F32 * layers.iter().map(|layer| layer.weight.data.len()).sum::<usize>() as f64;
    layers.retain(|layer| {
        spare -= layer.weight.data.len() as f64;
        spare < 0.0
    });
    Ok(layers)
}

struct Layer<'a> {
    node: &'a Node,
    conv: Conv,
    input: Shape,
    /// In ONNX's order.
    weight: Tensor,
    /// For each group and then each block of its inputs, the sum over the windows so far of each input times each other.
    products: Vec<DMatrix<f32>>,
    windows: usize,
}

impl Layer<'_> {
    /// How many inputs one output has.
    fn fan_in(&self) -> usize {
        self.weight.data.len() / self.node.shape.channels
    }

    fn observe(&mut self, maps: &[f32]) {
        let (fan_in, positions) = (self.fan_in(), self.node.shape.positions());
        let mut values = Vec::new();
        for map in maps.chunks(self.input.elements()) {
            for _ in 0..WINDOWS_PER_SAMPLE.min(positions) {
                values.extend(self.window(map, self.windows * SCATTER % positions));
                self.windows += 1;
            }
        }
        let inputs = fan_in * self.conv.groups;
        let windows = DMatrix::from_vec(inputs, values.len() / inputs, values);
        let starts = (0..fan_in).step_by(BLOCK);
        let blocks = (0..self.conv.groups).flat_map(|group| starts.clone().map(move |start| (group, start)));
        for (index, (group, start)) in blocks.enumerate() {
            let block = windows.rows(group * fan_in + start, BLOCK.min(fan_in - start));
            let products = block * block.transpose();
            match self.products.get_mut(index) {
                Some(sum) => *sum += products,
                None => self.products.push(products),
            }
        }
    }

    /// What the kernel sees for one position of the output, channels first.
    fn window(&self, map: &[f32], position: usize) -> impl Iterator<Item = f32> {
        let (Shape { height, width, channels }, window) = (self.input, self.conv.window);
        let place = [position / self.node.shape.width, position % self.node.shape.width];
        let start_of = |tap: usize| {
            let offsets = [tap / window.kernel[1], tap % window.kernel[1]];
            let [y, x] =
                [0, 1].map(|at| (place[at] * window.stride[at] + offsets[at]).checked_sub(window.pad_before[at]));
            Some((y.filter(|&y| y < height)? * width + x.filter(|&x| x < width)?) * channels)
        };
        let starts = Vec::from_iter((0..window.taps()).map(start_of));
        (0..channels * starts.len())
            .map(move |at| starts[at % starts.len()].map_or(0.0, |start| map[start + at / starts.len()]))
    }

    fn round(self) -> Rounded {
        let (fan_in, outputs_per_group) = (self.fan_in(), self.node.shape.channels / self.conv.groups);
        let factors = Vec::from_iter(self.products.into_iter().map(cholesky_factor));
        let mut rounded = Rounded { values: Vec::new(), scales: Vec::new() };
        for (output, weights) in self.weight.data.chunks(fan_in).enumerate() {
            let largest = weights.iter().fold(0.0_f32, |largest, weight| largest.max(weight.abs()));
            let scale = (largest / LARGEST).max(f32::MIN_POSITIVE);
            let factors = &factors[output / outputs_per_group * fan_in.div_ceil(BLOCK)..];
            for (weights, factor) in weights.chunks(BLOCK).zip(factors) {
                rounded.values.extend(round_block(&(DVector::from_column_slice(weights) / scale), factor));
            }
            rounded.scales.push(scale);
        }
        rounded
    }
}

/// Inputs that were always zero, or that overflowed, give the identity, and so plain rounding.
fn cholesky_factor(products: DMatrix<f32>) -> DMatrix<f32> {
    let identity = DMatrix::identity(products.nrows(), products.nrows());
    let damped = &products / products.diagonal().mean() + DAMPING * &identity;
    let factor = damped.cholesky().map(|cholesky| cholesky.unpack());
    factor.filter(|factor| factor.iter().all(|value| value.is_finite())).unwrap_or(identity)
}

/// Keeps the errors' product with each column of the lower triangle `factor` small, from the last column to the first.
fn round_block(weights: &DVector<f32>, factor: &DMatrix<f32>) -> Vec<i8> {
    let (mut values, mut errors) = (vec![0; weights.len()], DVector::zeros(weights.len()));
    for at in (0..weights.len()).rev() {
        let so_far = factor.column(at).rows_range(at..).dot(&errors.rows_range(at..));
        let value = (weights[at] - so_far / factor[(at, at)]).round().clamp(-LARGEST, LARGEST);
        (values[at], errors[at]) = (value as i8, value - weights[at]);
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backbone::random_weights;
    use crate::network::{Builder, Padding, Value, Window};

    #[test]
    fn errors_cancel_on_inputs_that_are_like_the_samples() {
        for (channels, groups) in [(40, 1), (40, 40), (6, 2)] {
            let input = Shape::new(7, 9, channels);
            let mut builder = Builder::new(input);
            let window = Window::new(input, [3, 5], 2, Padding::Same);
            let output = builder.conv("conv", Value::INPUT, 40, Conv { window, groups, bias: false });
            let model = random_weights(builder.finish(&[output]), 0);
            let wave = |at: usize| (0.3 * (at / channels) as f32 + (at % channels) as f32).sin() + 1.0;
            let waves = Vec::from_iter((0..24 * input.elements()).map(wave));
            let (samples, others) = waves.split_at(20 * input.elements());

            let run = |model| Runner::new(model, &Device::open("cpu").unwrap()[0], Precision::F32).unwrap().run(others);
            let exact = run(&model).unwrap().remove(0);
            let models = [samples, &vec![0.0; samples.len()]].map(|samples| {
                let Rounded { values, scales } = &round(&model, samples).unwrap()["conv"];
                let scaled = |(at, &value): (usize, &i8)| f32::from(value) * scales[at * 40 / values.len()];
                let weight = Vec::from_iter(values.iter().enumerate().map(scaled));
                let weight = Tensor::from_outputs_first(&weight, [40, channels / groups, 3, 5]);
                Model { weights: [("conv.weight".into(), weight)].into(), ..model.clone() }
            });
            let [careful, plain] = models.each_ref().map(|model| {
                run(model).unwrap()[0].iter().zip(&exact).map(|(own, exact)| (own - exact).abs()).sum::<f32>()
            });
            let size: f32 = exact.iter().map(|value| value.abs()).sum();
            assert!(careful < 0.8 * plain && plain < 0.02 * size, "{groups} groups: {careful}, {plain} of {size}");
        }
    }
}
