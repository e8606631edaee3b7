//! Translates a convolutional ONNX model into a network, as far as its operators are supported.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use prost::Message;
use prost::bytes::Bytes;

use super::{constant, proto};
use crate::checkpoint;
use crate::network::{Builder, Conv, Op, Shape, Value, Window};
use crate::weights::{Model, Tensor, Weights};

const MAX_OPERATORS: usize = 20_000;
/// Constants count each time that they are used, so that a small file cannot unfold into a huge model.
const MAX_CONSTANT_ELEMENTS: usize = 1 << 29;
const OLDEST_OPSET: i64 = 7;
/// ITU-R BT.601, as in Pillow and OpenCV.
const LUMA: [f32; 3] = [0.299, 0.587, 0.114];
const SWAP_RED_AND_BLUE: [f32; 9] = [0.0, 0.0, 1.0, 0.0, 1.0, 0.0, 1.0, 0.0, 0.0];

/// An ONNX model of one image input, to be used as a backbone.
pub struct Import {
    graph: proto::Graph,
    files: Vec<PathBuf>,
    input: Input,
}

struct Input {
    name: String,
    axes: Axes,
    is_grey: bool,
    is_bgr: bool,
    size: Option<usize>,
}

/// What an ONNX model offers at one input size.
pub struct Tensors {
    /// The tensors that can be tapped, in the graph's order.
    pub usable: Vec<(String, Shape)>,
    /// Why the others cannot.
    pub obstacles: Vec<String>,
}

impl fmt::Display for Tensors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensors that can be tapped:")?;
        for (name, shape) in &self.usable {
            write!(f, "\n  {shape:<18}{}", printable(name))?;
        }
        self.obstacles.iter().try_for_each(|obstacle| write!(f, "\nNothing can be tapped after {obstacle}"))
    }
}

/// Text from the file, without what would steer a terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

impl Import {
    pub fn open(file: &Path) -> Result<Self> {
        Self::open_with(file, &|_| Ok(()))
    }

    /// Calls `fetch` with the relative path of each file of weights before reading it.
    pub fn open_with(file: &Path, fetch: &dyn Fn(&str) -> Result<()>) -> Result<Self> {
        let attempt = || Self::parse(checkpoint::read_bytes(file)?.into(), file, fetch);
        attempt().with_context(|| format!("cannot read the ONNX model {}", file.display()))
    }

    fn parse(bytes: Bytes, file: &Path, fetch: &dyn Fn(&str) -> Result<()>) -> Result<Self> {
        let model = proto::Model::decode(bytes).map_err(|_| anyhow!("the file is damaged, or not ONNX"))?;
        let mut graph = model.graph.context("the file holds no graph")?;
        ensure!(graph.node.len() <= MAX_OPERATORS, "it has more than {MAX_OPERATORS} operators");
        if let Some(set) = model.opset_import.iter().find(|set| is_standard(&set.domain) && set.version < OLDEST_OPSET)
        {
            bail!("it uses operator set {}, and the oldest supported is {OLDEST_OPSET}", set.version);
        }
        let mut files = vec![file.to_owned()];
        files.extend(constant::load_external(&mut graph, file.parent().unwrap_or(file), fetch)?);
        Ok(Self { input: Input::of(&graph)?, graph, files })
    }

    /// For a graph that takes blue, green and red. The imported model still takes RGB, and swaps the channels itself.
    pub fn with_bgr_input(mut self) -> Result<Self> {
        ensure!(!self.input.is_grey, "{} takes grey images, which have no order of channels", self.files[0].display());
        self.input.is_bgr = true;
        Ok(self)
    }

    /// The model's file, then any that hold its weights.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The longer side of the input, unless the model leaves that free.
    pub fn default_size(&self) -> Option<usize> {
        self.input.size
    }

    pub fn tensors(&self, size: usize) -> Result<Tensors> {
        let translation = self.translate(size)?;
        let usable = |name: &String| match translation.items.get(name.as_str())? {
            Item::Map(map) => Some((name.clone(), translation.builder.shape(map.value))),
            _ => None,
        };
        let usable = self.graph.node.iter().flat_map(|node| &node.output).filter_map(usable).collect();
        Ok(Tensors { usable, obstacles: translation.obstacles })
    }

    /// The model on RGB images of `size` x `size`, with an output for each tensor in `layers`.
    pub fn model(&self, size: usize, layers: &[impl AsRef<str>]) -> Result<Model> {
        let Translation { builder, weights, items, obstacles, .. } = self.translate(size)?;
        let file = self.files[0].display();
        let tap = |layer: &str| match items.get(layer) {
            Some(Item::Map(map)) => Ok(map.value),
            Some(Item::Blocked(at)) => bail!("tensor `{layer}` of {file} cannot be tapped: {}", obstacles[*at]),
            _ => bail!("{file} has no feature map `{layer}`"),
        };
        let outputs: Vec<_> = layers.iter().map(|layer| tap(layer.as_ref())).collect::<Result<_>>()?;
        let model = Model { network: builder.finish(&[]).up_to(&outputs), weights }.without_unused_weights();
        model.validate().with_context(|| format!("cannot use {file}"))?;
        Ok(model)
    }

    fn translate(&self, size: usize) -> Result<Translation<'_>> {
        let shape = Shape::new(size, size, 3);
        shape.check()?;
        let stored = self.graph.initializer.iter().map(|tensor| (tensor.name.as_str(), Item::Stored(tensor)));
        let mut translation = Translation {
            builder: Builder::new(shape),
            weights: Weights::new(),
            items: stored.collect(),
            multiples: HashMap::new(),
            obstacles: Vec::new(),
            allowance: MAX_CONSTANT_ELEMENTS,
        };
        let mut input = Map { value: Value::INPUT, axes: self.input.axes };
        if self.input.is_grey || self.input.is_bgr {
            let mix: &[f32] = if self.input.is_grey { &LUMA } else { &SWAP_RED_AND_BLUE };
            let conv = Conv { window: Window::covering(Shape::new(1, 1, 3)), groups: 1, bias: false };
            input = translation.layer(&self.input.name, Op::Conv(conv), &[input], mix.len() / 3, vec![mix.to_vec()])?;
        }
        translation.items.insert(&self.input.name, Item::Map(input));
        self.graph.node.iter().for_each(|node| translation.add(node));
        Ok(translation)
    }
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

impl Input {
    fn of(graph: &proto::Graph) -> Result<Self> {
        // Old exporters list the weights among the inputs.
        let stored: HashSet<_> = graph.initializer.iter().map(|tensor| &tensor.name).collect();
        let inputs: Vec<_> = graph.input.iter().filter(|input| !stored.contains(&input.name)).collect();
        let [input] = inputs[..] else { bail!("it has {} inputs, and a backbone takes one image", inputs.len()) };
        let (axes, channels, sides) = match input.dims()[..] {
            [_, Some(channels @ (1 | 3)), height, width] => (Axes::ChannelsFirst, channels, [height, width]),
            [_, height, width, Some(channels @ (1 | 3))] => (Axes::ChannelsLast, channels, [height, width]),
            _ => bail!("its input `{}` is not a batch of images with one or three channels", input.name),
        };
        Ok(Self { name: input.name.clone(), axes, is_grey: channels == 1, is_bgr: false, size: sides[0].max(sides[1]) })
    }
}

/// How ONNX sees one of our maps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Axes {
    ChannelsFirst,
    ChannelsLast,
    /// `[batch, values]`, flattened from one of the above.
    Flat {
        channels_first: bool,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Map {
    pub value: Value,
    pub axes: Axes,
}

/// `factor * Erf(x / sqrt(2)) + offset`, which the engine can compute only as part of a GELU.
#[derive(Clone, Copy)]
pub(super) struct Erf {
    pub x: Map,
    pub factor: f32,
    pub offset: f32,
}

/// What is known of a named tensor.
#[derive(Clone)]
pub(super) enum Item<'a> {
    Map(Map),
    Stored(&'a proto::Tensor),
    Constant {
        values: Rc<Tensor>,
        is_whole: bool,
    },
    Erf(Erf),
    /// It depends on this one of the obstacles.
    Blocked(usize),
}

impl Item<'_> {
    pub fn is_constant(&self) -> bool {
        matches!(self, Self::Stored(_) | Self::Constant { .. })
    }

    /// Whether it has a type of whole numbers, whose quotients are rounded.
    pub fn is_whole(&self) -> bool {
        match self {
            Self::Stored(tensor) => !proto::is_float(tensor.data_type.into()),
            other => matches!(other, Self::Constant { is_whole: true, .. }),
        }
    }
}

pub(super) struct Translation<'a> {
    pub builder: Builder,
    weights: Weights,
    items: HashMap<&'a str, Item<'a>>,
    /// The maps that are another map times one number.
    pub multiples: HashMap<Value, (Map, f32)>,
    obstacles: Vec<String>,
    allowance: usize,
}

impl<'a> Translation<'a> {
    /// An operator that cannot be translated blocks only what comes after it.
    fn add(&mut self, node: &'a proto::Node) {
        let Some(name) = node.output.first() else { return };
        let blocked = |input: &String| self.items.get(input.as_str()).filter(|item| matches!(item, Item::Blocked(_)));
        let item = node.input.iter().find_map(blocked).cloned().unwrap_or_else(|| {
            let translated = if is_standard(&node.domain) { self.operator(node) } else { Err(anyhow!("it is custom")) };
            translated.unwrap_or_else(|error| {
                self.obstacles.push(printable(&format!("operator {} at `{name}`: {error:#}", node.op_type)));
                Item::Blocked(self.obstacles.len() - 1)
            })
        });
        // Further outputs of a supported operator, such as a pool's indices, stay unknown.
        let count = if matches!(item, Item::Blocked(_)) { node.output.len() } else { 1 };
        let outputs = node.output[..count].iter().filter(|name| !name.is_empty());
        self.items.extend(outputs.map(|name| (name.as_str(), item.clone())));
    }

    pub fn item(&self, node: &proto::Node, index: usize) -> Result<Item<'a>> {
        let name = node.input.get(index).context("it lacks an input")?;
        self.items.get(name.as_str()).cloned().with_context(|| format!("its input `{name}` is unknown"))
    }

    pub fn map(&self, node: &proto::Node, index: usize) -> Result<Map> {
        match self.item(node, index)? {
            Item::Map(map) => Ok(map),
            Item::Erf(_) => bail!("its input `{}` comes from Erf, which is supported only in GELU", node.input[index]),
            _ => bail!("its input `{}` is a constant, where only a feature map is supported", node.input[index]),
        }
    }

    pub fn constant(&mut self, node: &proto::Node, index: usize) -> Result<Tensor> {
        ensure!(self.allowance > 0, "the model has more than {MAX_CONSTANT_ELEMENTS} weights");
        let tensor = match self.item(node, index)? {
            Item::Stored(tensor) => constant::decode(tensor)?,
            Item::Constant { values, .. } => Tensor::clone(&values),
            _ => bail!("its input `{}` is computed, where only a constant is supported", node.input[index]),
        };
        self.allowance = self.allowance.saturating_sub(tensor.data.len());
        Ok(tensor)
    }

    /// The item for a computed constant, which counts towards the model's limit.
    pub fn new_constant(&mut self, mut values: Tensor, is_whole: bool) -> Item<'a> {
        if is_whole {
            values.data.iter_mut().for_each(|value| *value = value.trunc());
        }
        self.allowance = self.allowance.saturating_sub(values.data.len());
        Item::Constant { values: Rc::new(values), is_whole }
    }

    pub fn optional_constant(&mut self, node: &proto::Node, index: usize) -> Result<Option<Vec<f32>>> {
        let is_given = node.input.get(index).is_some_and(|name| !name.is_empty());
        is_given.then(|| Ok(self.constant(node, index)?.data)).transpose()
    }

    /// Whole numbers that older operator sets give as the attribute `name`, and newer ones as an input.
    pub fn numbers(&mut self, node: &proto::Node, name: &str, index: usize) -> Result<Vec<i64>> {
        match node.attribute(name) {
            Some(attribute) => Ok(attribute.ints.clone()),
            None => Ok(self.optional_constant(node, index)?.into_iter().flatten().map(|value| value as i64).collect()),
        }
    }

    /// Adds a node with the values of its parameters. Its axes are those of its first input.
    pub fn layer(&mut self, name: &str, op: Op, inputs: &[Map], channels: usize, own: Vec<Vec<f32>>) -> Result<Map> {
        let values: Vec<_> = inputs.iter().map(|map| map.value).collect();
        op.checked_shape(&values.iter().map(|&value| self.builder.shape(value)).collect::<Vec<_>>(), channels)?;
        let value = self.builder.node(name, op, &values, channels);
        for (parameter, data) in self.builder.last_parameters().into_iter().zip(own) {
            let input = self.builder.shape(values[0]);
            ensure!(data.len() == parameter.elements(), "its weights do not fit its input of {input}");
            self.weights.insert(parameter.name, Tensor { dims: parameter.dims, data });
        }
        Ok(Map { value, ..inputs[0] })
    }
}
