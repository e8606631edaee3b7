//! The ONNX operators that compute something.

use anyhow::{Context, Result, bail, ensure};

use super::constant;
use super::import::{Axes, Item, Map, Translation};
use super::proto::{self, Node};
use crate::network::{Activation, Conv, Op, Padding, Shape, Window};
use crate::weights::Tensor;

/// Larger than any real kernel, stride or padding, and too small to overflow.
const MAX_GEOMETRY: i64 = 1 << 14;

impl<'a> Translation<'a> {
    pub(super) fn operator(&mut self, node: &Node) -> Result<Item<'a>> {
        let inputs = (0..node.input.len()).filter(|&index| !node.input[index].is_empty());
        let inputs = inputs.map(|index| self.item(node, index)).collect::<Result<Vec<_>>>()?;
        let map = match node.op_type.as_str() {
            "Identity" | "Dropout" => return self.item(node, 0),
            "Shape" => return self.shape_of(node),
            _ if inputs.iter().all(Item::is_constant) => return self.constant_operator(node),
            "Cast" | "Concat" | "Flatten" | "Reshape" | "Squeeze" | "Unsqueeze" | "Transpose" => {
                self.rearrangement(node)?
            }
            "Erf" => return self.erf(node),
            "Conv" => self.conv(node)?,
            "Gemm" | "MatMul" => self.dense(node)?,
            "BatchNormalization" => {
                ensure!(node.int("training_mode", 0) == 0, "it was exported in training mode");
                let own = (1..5).map(|index| Ok(self.constant(node, index)?.data)).collect::<Result<_>>()?;
                let x = self.map(node, 0)?;
                ensure!(x.axes != Axes::ChannelsLast, "its input has the channels last");
                self.unary(node, x, Op::BatchNorm { epsilon: node.float("epsilon", 1e-5) }, own)?
            }
            "Add" | "Sub" | "Mul" | "Div" => match inputs[..] {
                [Item::Erf(erf), _] => return self.with_erf(node, erf, 1),
                [_, Item::Erf(erf)] => return self.with_erf(node, erf, 0),
                _ => self.arithmetic(node)?,
            },
            "PRelu" => {
                let (x, slopes) = (self.map(node, 0)?, self.constant(node, 1)?);
                self.unary(node, x, Op::PRelu, vec![self.for_each_channel(x, slopes)?])?
            }
            "LeakyRelu" => {
                let x = self.map(node, 0)?;
                self.unary(node, x, Op::PRelu, vec![vec![node.float("alpha", 0.01); self.shape(x).channels]])?
            }
            "Relu" => self.element_wise(node, Op::Relu)?,
            "Sigmoid" => self.element_wise(node, Op::Activation(Activation::Sigmoid))?,
            "HardSwish" => self.element_wise(node, Op::Activation(Activation::HardSwish))?,
            "Gelu" if node.text("approximate") != b"tanh" => {
                self.element_wise(node, Op::Activation(Activation::Gelu))?
            }
            "HardSigmoid" => {
                let (slope, offset) = (node.float("alpha", 0.2), node.float("beta", 0.5));
                self.element_wise(node, Op::Activation(Activation::HardSigmoid { slope, offset }))?
            }
            "Clip" => {
                let (min, max) = self.clip_bounds(node)?;
                self.element_wise(node, Op::Activation(Activation::Clip { min, max }))?
            }
            "MaxPool" | "AveragePool" => self.pool(node)?,
            "GlobalAveragePool" => self.unary(node, self.image(node)?, Op::GlobalAveragePool, Vec::new())?,
            "GlobalMaxPool" => {
                let x = self.image(node)?;
                self.unary(node, x, Op::MaxPool(Window::covering(self.shape(x))), Vec::new())?
            }
            "ReduceMean" => self.mean(node)?,
            "Pad" => self.pad(node)?,
            _ => bail!("it is not supported"),
        };
        Ok(Item::Map(map))
    }

    fn constant_operator(&mut self, node: &Node) -> Result<Item<'a>> {
        let value = node.attribute.first();
        let is_whole = match node.op_type.as_str() {
            "Constant" | "ConstantOfShape" => value.is_some_and(|value| match &value.t {
                Some(tensor) => !proto::is_float(tensor.data_type.into()),
                None => value.name.starts_with("value_int"),
            }),
            "Cast" => !proto::is_float(node.int("to", 0)),
            "Where" => self.item(node, 1)?.is_whole(),
            _ => self.item(node, 0)?.is_whole(),
        };
        let values = match node.op_type.as_str() {
            "Constant" => constant::of_attribute(value.context("it has no value")?)?,
            _ => self.fold(node)?,
        };
        Ok(self.new_constant(values, is_whole))
    }

    pub(super) fn clip_bounds(&mut self, node: &Node) -> Result<(f32, f32)> {
        let mut bound = |name, index, default| -> Result<f32> {
            let given = self.optional_constant(node, index)?.and_then(|values| values.first().copied());
            Ok(given.unwrap_or(node.float(name, default)).clamp(f32::MIN, f32::MAX))
        };
        Ok((bound("min", 1, f32::MIN)?, bound("max", 2, f32::MAX)?))
    }

    pub(super) fn shape(&self, map: Map) -> Shape {
        self.builder.shape(map.value)
    }

    /// The first input of an operator that slides over it.
    fn image(&self, node: &Node) -> Result<Map> {
        let x = self.map(node, 0)?;
        ensure!(x.axes == Axes::ChannelsFirst, "its input is not an image with the channels first");
        Ok(x)
    }

    fn unary(&mut self, node: &Node, x: Map, op: Op, own: Vec<Vec<f32>>) -> Result<Map> {
        self.layer(&node.output[0], op, &[x], 0, own)
    }

    fn element_wise(&mut self, node: &Node, op: Op) -> Result<Map> {
        self.unary(node, self.map(node, 0)?, op, Vec::new())
    }

    fn conv(&mut self, node: &Node) -> Result<Map> {
        let (x, weight, bias) = (self.image(node)?, self.constant(node, 1)?, self.optional_constant(node, 2)?);
        let dims: [usize; 4] =
            weight.dims[..].try_into().ok().filter(|_| !weight.data.is_empty()).context("it is not 2-D")?;
        let groups = node.int("group", 1).try_into()?;
        let conv = Conv { window: window(node, self.shape(x), [dims[2], dims[3]])?, groups, bias: bias.is_some() };
        let own = [Tensor::from_outputs_first(&weight.data, dims).data].into_iter().chain(bias).collect();
        self.layer(&node.output[0], Op::Conv(conv), &[x], dims[0], own)
    }

    fn dense(&mut self, node: &Node) -> Result<Map> {
        let (x, weight) = (self.map(node, 0)?, self.constant(node, 1)?);
        let (Axes::Flat { channels_first }, &[rows, columns], 0) = (x.axes, &weight.dims[..], node.int("transA", 0))
        else {
            bail!("it is supported only as a dense layer on a flattened map");
        };
        let (shape, is_transposed) = (self.shape(x), node.int("transB", 0) != 0);
        let [inputs, outputs] = if is_transposed { [columns, rows] } else { [rows, columns] };
        ensure!(inputs == shape.elements(), "it takes {inputs} values, not a map of {shape}");
        let (alpha, beta) = (node.float("alpha", 1.0), node.float("beta", 1.0));
        let value = |at: usize| {
            let (ours, output) = (at / outputs, at % outputs);
            let input =
                if channels_first { ours % shape.channels * shape.positions() + ours / shape.channels } else { ours };
            alpha * weight.data[if is_transposed { output * inputs + input } else { input * outputs + output }]
        };
        let bias = self.optional_constant(node, 2)?.unwrap_or(vec![0.0; outputs]);
        let own = vec![(0..weight.data.len()).map(value).collect(), bias.iter().map(|bias| beta * bias).collect()];
        self.layer(&node.output[0], Op::Dense, &[x], outputs, own)
    }

    fn arithmetic(&mut self, node: &Node) -> Result<Map> {
        let operator = node.op_type.as_str();
        let (x, constant_index) = match (self.item(node, 0)?, self.item(node, 1)?) {
            (Item::Map(x), Item::Map(y)) => {
                ensure!(x.axes == y.axes, "its inputs have different axes");
                let inputs = if self.shape(x).positions() < self.shape(y).positions() { [y, x] } else { [x, y] };
                let op = match operator {
                    "Add" => Op::Add,
                    "Mul" => Op::Mul,
                    _ => bail!("it is supported only with a constant"),
                };
                return self.layer(&node.output[0], op, &inputs, 0, Vec::new());
            }
            (Item::Map(x), _) => (x, 1),
            _ => (self.map(node, 1)?, 0),
        };
        let constant = self.constant(node, constant_index)?;
        let values = self.for_each_channel(x, constant)?;
        let each = |function: fn(f32) -> f32| values.iter().copied().map(function).collect::<Vec<_>>();
        let (zeros, ones) = (each(|_| 0.0), each(|_| 1.0));
        let (factors, offsets) = match (operator, constant_index) {
            ("Add", _) => (ones, values),
            ("Mul", _) => (values, zeros),
            ("Sub", 0) => (each(|_| -1.0), values),
            ("Sub", _) => (ones, each(|value| -value)),
            (_, 1) => (each(f32::recip), zeros),
            _ => bail!("it divides by a feature map"),
        };
        self.affine(node, x, factors, offsets)
    }

    /// Scales and shifts each channel. Factors that cancel, as in a GELU that is spelt out, leave no layer.
    pub(super) fn affine(&mut self, node: &Node, x: Map, factors: Vec<f32>, offsets: Vec<f32>) -> Result<Map> {
        let (zeros, ones) = (vec![0.0; factors.len()], vec![1.0; factors.len()]);
        let multiple = Some(factors[0]).filter(|first| offsets == zeros && factors.iter().all(|own| own == first));
        match (multiple, self.multiples.get(&x.value)) {
            (Some(1.0), _) => return Ok(x),
            (Some(factor), Some((of, earlier))) if factor * earlier == 1.0 => return Ok(Map { value: of.value, ..x }),
            _ => {}
        }
        let map = self.unary(node, x, Op::BatchNorm { epsilon: 0.0 }, vec![factors, offsets, zeros, ones])?;
        self.multiples.extend(multiple.map(|factor| (map.value, (x, factor))));
        Ok(map)
    }

    /// A constant that is broadcast over `x`, as one value for each channel.
    fn for_each_channel(&self, x: Map, constant: Tensor) -> Result<Vec<f32>> {
        let channels = self.shape(x).channels;
        if let [value] = constant.data[..] {
            return Ok(vec![value; channels]);
        }
        let channel_axis = constant.dims.iter().nth_back(if x.axes == Axes::ChannelsFirst { 2 } else { 0 });
        ensure!(
            channel_axis == Some(&channels) && constant.data.len() == channels,
            "its constant is not one for each channel"
        );
        Ok(constant.data)
    }

    fn pool(&mut self, node: &Node) -> Result<Map> {
        let x = self.image(node)?;
        let shape = self.shape(x);
        let declared = window(node, shape, geometry(node, "kernel_shape", 0)?)?;
        let mut window = declared;
        for (axis, side) in [shape.height, shape.width].into_iter().enumerate() {
            // With `ceil_mode` a last window may hang over the edge, if it starts before the padding after the map.
            let (stride, reach) = (window.stride[axis], side + window.pad_before[axis]);
            let slack = (reach + window.pad_after[axis]).saturating_sub(window.kernel[axis]);
            if node.int("ceil_mode", 0) != 0 && slack.next_multiple_of(stride) < reach {
                window.pad_after[axis] += slack.next_multiple_of(stride) - slack;
            }
        }
        if node.op_type == "MaxPool" {
            return self.unary(node, x, Op::MaxPool(window), Vec::new());
        }
        let is_padded = [declared.pad_before, declared.pad_after] != [[0; 2]; 2];
        let counts_padding = is_padded && node.int("count_include_pad", 0) != 0;
        ensure!(!counts_padding || window == declared, "`ceil_mode` with `count_include_pad` is not supported");
        self.unary(node, x, Op::AveragePool { window, counts_padding }, Vec::new())
    }

    fn mean(&mut self, node: &Node) -> Result<Map> {
        let x = self.map(node, 0)?;
        let mut axes: Vec<_> = self.numbers(node, "axes", 1)?.iter().map(|axis| axis.rem_euclid(4)).collect();
        axes.sort_unstable();
        let is_spatial = matches!((x.axes, &axes[..]), (Axes::ChannelsFirst, [2, 3]) | (Axes::ChannelsLast, [1, 2]));
        ensure!(is_spatial, "it is supported only over height and width");
        let mean = self.unary(node, x, Op::GlobalAveragePool, Vec::new())?;
        Ok(if node.int("keepdims", 1) == 0 { Map { axes: Axes::Flat { channels_first: true }, ..mean } } else { mean })
    }

    /// Zero padding runs as a depthwise convolution that changes nothing else.
    fn pad(&mut self, node: &Node) -> Result<Map> {
        let (x, pads) = (self.map(node, 0)?, self.numbers(node, "pads", 1)?);
        let fill = self.optional_constant(node, 2)?.unwrap_or(vec![node.float("value", 0.0)]);
        let is_plain = matches!(node.text("mode"), b"" | b"constant") && fill == [0.0] && node.input.len() < 4;
        let (pad_before, pad_after) = match (x.axes, sizes(&pads)?.as_slice()) {
            (Axes::ChannelsFirst, &[0, 0, top, left, 0, 0, bottom, right])
            | (Axes::ChannelsLast, &[0, top, left, 0, 0, bottom, right, 0])
                if is_plain =>
            {
                ([top, left], [bottom, right])
            }
            _ => bail!("it is supported only with zeros around height and width"),
        };
        let (window, channels) =
            (Window { kernel: [1; 2], stride: [1; 2], pad_before, pad_after }, self.shape(x).channels);
        let conv = Conv { window, groups: channels, bias: false };
        self.layer(&node.output[0], Op::Conv(conv), &[x], channels, vec![vec![1.0; channels]])
    }
}

fn sizes(values: &[i64]) -> Result<Vec<usize>> {
    ensure!(values.iter().all(|value| (0..=MAX_GEOMETRY).contains(value)), "its sizes are out of range");
    Ok(values.iter().map(|&value| value as usize).collect())
}

fn geometry<const N: usize>(node: &Node, name: &str, default: usize) -> Result<[usize; N]> {
    let Some(attribute) = node.attribute(name) else { return Ok([default; N]) };
    sizes(&attribute.ints)?.try_into().ok().context("it is not 2-D")
}

fn window(node: &Node, input: Shape, kernel: [usize; 2]) -> Result<Window> {
    ensure!(geometry(node, "dilations", 1)? == [1, 1], "dilation is not supported");
    let (stride, [top, left, bottom, right]) = (geometry(node, "strides", 1)?, geometry(node, "pads", 0)?);
    ensure!(!stride.contains(&0), "its stride is zero");
    let [vertical, horizontal] = stride.map(|stride| Window::new(input, kernel, stride, Padding::Same));
    let smaller = [vertical.pad_before[0], horizontal.pad_before[1]];
    let larger = [vertical.pad_after[0], horizontal.pad_after[1]];
    let (pad_before, pad_after) = match node.text("auto_pad") {
        b"SAME_UPPER" => (smaller, larger),
        b"SAME_LOWER" => (larger, smaller),
        _ => ([top, left], [bottom, right]),
    };
    Ok(Window { kernel, stride, pad_before, pad_after })
}
