//! Writes a model as an ONNX graph with a free batch size.

use anyhow::{Result, ensure};
use prost::Message;

use super::crop::Cropping;
use super::int8::{self, Rounded, weight_of};
use super::proto::{self, Attribute, ValueInfo};
use super::writer::Writer;
use crate::fold::Affine;
use crate::network::{Activation, Conv, Node, Op, Shape, Value, Window};
use crate::weights::{Model, Tensor};

/// The first with `LayerNormalization`. ONNX Runtime has read it since version 1.12.
const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;

/// What the graph does to its input before the model sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Scaling {
    #[default]
    None,
    /// `(value - mean) / deviation` on each of three channels.
    Fixed { mean: [f32; 3], deviation: [f32; 3] },
    /// By each sample's own mean and deviation, the latter at least one over the root of the number of values.
    PerSample,
}

/// What the graph does to the model's output.
#[derive(Clone, Debug, PartialEq)]
pub enum Decoding {
    None,
    /// Keeps this many channels, as degrees from -180 to 180.
    Angles(usize),
    /// `factor * value + offset` on each channel.
    Affine {
        factors: Vec<f32>,
        offsets: Vec<f32>,
    },
    /// Turns the channels' logits into probabilities.
    Softmax,
}

/// What a graph has around its model.
#[derive(Clone, Debug, Default)]
pub struct Form<'a> {
    /// The name of the input, which is `[batch, channels, height, width]` unless the graph crops.
    pub input: &'a str,
    pub cropping: Option<Cropping>,
    pub scaling: Scaling,
    /// For each of the model's first outputs. One of one position is `[batch, channels]`, and any other is channels-first.
    pub outputs: Vec<(&'a str, Decoding)>,
    /// With these typical inputs of the model, its weights are stored as bytes.
    pub int8_samples: Option<&'a [f32]>,
    pub metadata: Vec<(&'a str, String)>,
}

impl<'a> Form<'a> {
    /// The model's first output, and nothing more.
    pub fn plain(input: &'a str, output: &'a str) -> Self {
        Self { input, outputs: vec![(output, Decoding::None)], ..Self::default() }
    }
}

/// The bytes of an ONNX file.
pub fn export(model: &Model, form: &Form) -> Result<Vec<u8>> {
    model.validate()?;
    let model = model.folded()?;
    let rounded = form.int8_samples.map(|samples| int8::round(&model, samples)).transpose()?.unwrap_or_default();
    let (network, mut writer) = (&model.network, Writer::default());
    form.input.clone_into(&mut writer.scope);
    let (samples, faults) = match &form.cropping {
        Some(cropping) => {
            let [crops, faults] = cropping.write(&mut writer, form.input, network.input.width);
            (crops, Some(faults))
        }
        None => {
            writer.graph.input.push(ValueInfo::batch(form.input, &channels_first(network.input)));
            (form.input.to_owned(), None)
        }
    };
    let mut values = vec![writer.scale(&samples, network.input, form.scaling)];
    for node in &network.nodes {
        writer.scope.clone_from(&node.name);
        let inputs: Vec<_> = node.inputs.iter().map(|&Value(input)| values[input].as_str()).collect();
        let own = model.node_values(node)?;
        let output = match network.as_conv(node) {
            Some(conv) => {
                let weight = writer.weight(&weight_of(&model, node)?, rounded.get(&node.name));
                writer.conv(inputs[0], conv, &weight, own.get(1).copied())
            }
            None => writer.layer(node, &inputs, &own),
        };
        values.push(output);
    }
    for (&output, (name, decoding)) in network.outputs.iter().zip(&form.outputs) {
        let mut dims = channels_first(network.shape(output));
        let mut decoded = writer.decode(&values[output.0], decoding);
        if let Decoding::Angles(count) = *decoding {
            dims[0] = count;
        }
        if let Some(faults) = &faults {
            decoded = writer.plain("Add", &[&decoded, faults]);
        }
        let (last, dims) = if dims[1..] == [1, 1] { ("Flatten", &dims[..1]) } else { ("Identity", &dims[..]) };
        writer.push(last, &[&decoded], Vec::new(), &[name]);
        writer.graph.output.push(ValueInfo::batch(name, dims));
    }

    let entry = |(key, value): &(&str, String)| proto::Entry { key: (*key).to_owned(), value: value.clone() };
    let file = proto::Model {
        ir_version: IR_VERSION,
        producer_name: "engine".to_owned(),
        producer_version: env!("CARGO_PKG_VERSION").to_owned(),
        graph: Some(proto::Graph { name: form.outputs[0].0.to_owned(), ..writer.graph }),
        opset_import: vec![proto::OperatorSet { domain: String::new(), version: OPSET }],
        metadata_props: form.metadata.iter().map(entry).collect(),
    };
    ensure!(i32::try_from(file.encoded_len()).is_ok(), "the model is larger than the 2 GiB that an ONNX file holds");
    Ok(file.encode_to_vec())
}

fn channels_first(shape: Shape) -> [usize; 3] {
    [shape.channels, shape.height, shape.width]
}

fn window_attributes(window: Window, more: Option<Attribute>) -> Vec<Attribute> {
    let pads = Attribute::ints("pads", &[window.pad_before, window.pad_after].concat());
    let common = [Attribute::ints("kernel_shape", &window.kernel), Attribute::ints("strides", &window.stride), pads];
    common.into_iter().chain(more).collect()
}

impl Writer {
    fn scale(&mut self, x: &str, shape: Shape, scaling: Scaling) -> String {
        match scaling {
            Scaling::None => x.to_owned(),
            Scaling::Fixed { mean, deviation } => {
                let centred = self.with_channels("Sub", x, &mean);
                self.with_channels("Div", &centred, &deviation)
            }
            Scaling::PerSample => {
                let mean = self.sample_mean(x);
                let centred = self.plain("Sub", &[x, &mean]);
                let squares = self.plain("Mul", &[&centred, &centred]);
                let variance = self.sample_mean(&squares);
                let variance = self.with_scalar("Max", &variance, 1.0 / shape.elements() as f32);
                let deviation = self.plain("Sqrt", &[&variance]);
                self.plain("Div", &[&centred, &deviation])
            }
        }
    }

    fn decode(&mut self, x: &str, decoding: &Decoding) -> String {
        match decoding {
            Decoding::None => x.to_owned(),
            Decoding::Angles(count) => {
                let angles = self.slice(x, 1, 0..*count);
                let turns = self.with_scalar("Div", &angles, 360.0);
                let turns = self.plain("Round", &[&turns]);
                let excess = self.with_scalar("Mul", &turns, 360.0);
                self.plain("Sub", &[&angles, &excess])
            }
            Decoding::Affine { factors, offsets } => self.affine(x, factors, offsets),
            Decoding::Softmax => self.op("Softmax", &[x], vec![Attribute::int("axis", 1)]),
        }
    }

    fn affine(&mut self, x: &str, factors: &[f32], offsets: &[f32]) -> String {
        let scaled = self.with_channels("Mul", x, factors);
        self.with_channels("Add", &scaled, offsets)
    }

    /// One axis at a time, since a single long sum in f32 loses digits.
    fn sample_mean(&mut self, x: &str) -> String {
        let along = |x: String, axis| self.op("ReduceMean", &[&x], vec![Attribute::ints("axes", &[axis])]);
        [3, 2, 1].into_iter().fold(x.to_owned(), along)
    }

    /// ONNX Runtime works a `Cast` and a `Mul` of constants out when it loads the file, but a `DequantizeLinear` in each call.
    fn weight(&mut self, weight: &Tensor, rounded: Option<&Rounded>) -> String {
        let Some(Rounded { values, scales }) = rounded else { return self.floats(&weight.dims, &weight.data) };
        let bytes = self.constant(&weight.dims, proto::INT8, bytemuck::cast_slice(values).to_vec());
        let floats = self.op("Cast", &[&bytes], vec![Attribute::int("to", proto::FLOAT as usize)]);
        let scales = self.floats(&[scales.len(), 1, 1, 1], scales);
        self.plain("Mul", &[&floats, &scales])
    }

    fn conv(&mut self, x: &str, conv: Conv, weight: &str, bias: Option<&[f32]>) -> String {
        let bias = bias.map(|bias| self.floats(&[bias.len()], bias));
        let inputs = Vec::from_iter([x, weight].into_iter().chain(bias.as_deref()));
        self.op("Conv", &inputs, window_attributes(conv.window, Some(Attribute::int("group", conv.groups))))
    }

    fn layer(&mut self, node: &Node, inputs: &[&str], own: &[&[f32]]) -> String {
        let (x, channels) = (inputs[0], node.shape.channels);
        if let Some(affine) = Affine::of(node, own) {
            return self.affine(x, &affine.factors, &affine.offsets);
        }
        match node.op {
            Op::Conv(_) | Op::Dense | Op::BatchNorm { .. } | Op::Scale(_) => {
                unreachable!("written as a convolution or above")
            }
            Op::PRelu => self.with_channels("PRelu", x, own[0]),
            Op::Relu => self.plain("Relu", inputs),
            Op::MaxPool(window) => self.op("MaxPool", inputs, window_attributes(window, None)),
            Op::AveragePool { window, counts_padding } => {
                let counting = Attribute::int("count_include_pad", counts_padding.into());
                self.op("AveragePool", inputs, window_attributes(window, Some(counting)))
            }
            Op::GlobalAveragePool => self.plain("GlobalAveragePool", inputs),
            Op::Add => self.plain("Add", inputs),
            Op::Mul => self.plain("Mul", inputs),
            Op::Concat => self.op("Concat", inputs, vec![Attribute::int("axis", 1)]),
            Op::Activation(activation) => self.activation(x, activation),
            Op::LayerNorm { epsilon } => {
                let (weight, bias) = (self.floats(&[channels], own[0]), self.floats(&[channels], own[1]));
                let last = self.transpose(x, &[0, 2, 3, 1]);
                let done =
                    self.op("LayerNormalization", &[&last, &weight, &bias], vec![Attribute::float("epsilon", epsilon)]);
                self.transpose(&done, &[0, 3, 1, 2])
            }
            Op::Attention { heads } => self.attention(x, heads, node.shape),
            Op::Tokens => {
                let tokens = node.shape.positions();
                let row = self.reshape(x, &[channels, 1, tokens - 1]);
                let pads = self.ints(&[0, 0, 0, 1, 0, 0, 0, 0]);
                let padded = self.plain("Pad", &[&row, &pads]);
                let embeddings =
                    Tensor { dims: vec![1, tokens, 1, channels], data: own[0].to_vec() }.to_outputs_first();
                let embeddings = self.floats(&embeddings.dims[..], &embeddings.data);
                let embeddings = self.transpose(&embeddings, &[1, 0, 2, 3]);
                self.plain("Add", &[&padded, &embeddings])
            }
            Op::Patches { .. } => {
                let tokens = node.shape.positions() + 1;
                let row = self.reshape(x, &[channels, tokens]);
                let patches = self.slice(&row, 2, 1..tokens);
                self.reshape(&patches, &channels_first(node.shape))
            }
        }
    }

    fn activation(&mut self, x: &str, activation: Activation) -> String {
        match activation {
            Activation::Clip { min, max } => {
                let (min, max) = (self.floats(&[], &[min]), self.floats(&[], &[max]));
                self.plain("Clip", &[x, &min, &max])
            }
            Activation::Sigmoid => self.plain("Sigmoid", &[x]),
            Activation::HardSigmoid { slope, offset } => {
                self.op("HardSigmoid", &[x], vec![Attribute::float("alpha", slope), Attribute::float("beta", offset)])
            }
            Activation::HardSwish => self.plain("HardSwish", &[x]),
            Activation::Gelu => {
                let scaled = self.with_scalar("Div", x, std::f32::consts::SQRT_2);
                let error = self.plain("Erf", &[&scaled]);
                let gate = self.with_scalar("Add", &error, 1.0);
                let doubled = self.plain("Mul", &[x, &gate]);
                self.with_scalar("Mul", &doubled, 0.5)
            }
        }
    }

    fn attention(&mut self, x: &str, heads: usize, output: Shape) -> String {
        let width = output.channels / heads;
        let split = self.reshape(x, &[3 * heads, width, output.positions()]);
        let [queries, keys, values] = [0, 1, 2].map(|part| self.slice(&split, 1, part * heads..(part + 1) * heads));
        let queries = self.transpose(&queries, &[0, 1, 3, 2]);
        let scores = self.plain("MatMul", &[&queries, &keys]);
        let scores = self.with_scalar("Div", &scores, (width as f32).sqrt());
        let shares = self.plain("Softmax", &[&scores]);
        let shares = self.transpose(&shares, &[0, 1, 3, 2]);
        let mixed = self.plain("MatMul", &[&values, &shares]);
        self.reshape(&mixed, &channels_first(output))
    }
}
