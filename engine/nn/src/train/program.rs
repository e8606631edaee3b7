//! Lowers a head to the few fused layers that the tuned back ends supply.

use anyhow::{Result, bail, ensure};

use super::layout::{Layout, Slot};
use crate::head::DEPTHWISE_MULTIPLIER;
use crate::network::{Conv, Network, Node, Op, Shape, Value, Window};

/// What a back end's kernels want.
#[derive(Clone, Copy)]
pub(super) struct Target {
    /// Output channels in a panel of a convolution's kernel.
    pub panel_width: usize,
    /// Whether it has [`Convolution::expansion`].
    pub folds_expansions: bool,
}

/// A chain of layers, each of which reads the output of the one before. Map 0 is the input, and map `i + 1` is the
/// output of layer `i`.
pub(super) struct Program {
    pub input: Shape,
    pub layers: Vec<Layer>,
    pub output_scale: f32,
    pub layout: Layout,
}

pub(super) struct Layer {
    pub input: Shape,
    pub output: Shape,
    pub input_gradient: InputGradient,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum InputGradient {
    /// The input is the features.
    Unused,
    Write,
    /// A skip connection has already written its share.
    Add,
}

pub(super) enum Kind {
    Convolution(Convolution),
    /// Its weight is plain: `[tap, input channel, multiplier]`.
    Depthwise {
        links: Links,
        weight: Slot,
    },
    Channelwise(Channelwise),
    /// Each input position is in one window.
    MaxPool(Links),
}

pub(super) struct Convolution {
    pub links: Links,
    /// In panels.
    pub weight: Slot,
    pub bias: Option<Slot>,
    /// The weights of a one-tap depthwise layer before it. The two are one linear map with a sixth of the arithmetic.
    pub expansion: Option<Slot>,
}

/// Batch norm, a skip connection and PReLU, in that order, each where present.
#[derive(Default)]
pub(super) struct Channelwise {
    pub norm: Option<Norm>,
    /// The map that is added.
    pub skip: Option<usize>,
    pub slope: Option<Slot>,
    /// A ReLU stands in the PReLU's place.
    pub rectifies: bool,
}

impl Channelwise {
    /// The slope below zero, where none is learned.
    pub fn fixed_slope(&self) -> f32 {
        if self.rectifies { 0.0 } else { 1.0 }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Norm {
    pub epsilon: f32,
    pub weight: Slot,
    pub bias: Slot,
    pub running_mean: Slot,
    pub running_variance: Slot,
}

/// A tap that joins an input position to an output position. Taps on padding have no link, and so cost nothing.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub tap: usize,
    pub input: usize,
    pub output: usize,
}

/// The links of a window, grouped for the forward pass, the input gradient and the weight gradient.
pub(super) struct Links {
    pub by_output: Vec<Vec<Link>>,
    pub by_input: Vec<Vec<Link>>,
    pub by_tap: Vec<Vec<Link>>,
    pub count: usize,
}

impl Links {
    fn new(window: Window, input: Shape) -> Self {
        let (sources, taps) = (window.sources(input), window.taps());
        let link = |(index, source): (usize, &Option<usize>)| {
            Some(Link { tap: index % taps, input: (*source)?, output: index / taps })
        };
        let links: Vec<_> = sources.iter().enumerate().filter_map(link).collect();
        let grouped = |groups: usize, key: fn(&Link) -> usize| {
            let mut grouped = vec![Vec::new(); groups];
            links.iter().for_each(|link| grouped[key(link)].push(*link));
            grouped
        };
        Self {
            by_output: grouped(sources.len() / taps, |link| link.output),
            by_input: grouped(input.positions(), |link| link.input),
            by_tap: grouped(taps, |link| link.tap),
            count: links.len(),
        }
    }

    /// Whether each position leads to itself alone, as in a 1 x 1 convolution.
    pub fn is_pointwise(&self) -> bool {
        self.by_tap.len() == 1 && self.count == self.by_input.len() && self.count == self.by_output.len()
    }
}

impl Program {
    pub fn new(network: &Network, target: Target) -> Result<Self> {
        let program = Self {
            input: network.input,
            layers: Vec::new(),
            output_scale: 1.0,
            layout: Layout::new(target.panel_width),
        };
        let mut lowering = Lowering { network, target, program, maps: vec![Some(0)] };
        while let Some(node) = lowering.peek() {
            lowering.lower(node)?;
        }
        Ok(lowering.program)
    }

    /// The tensors that are not in panels but are trained. Their gradients are stored, and Adam runs on them last.
    pub fn plain_trainable(&self) -> Vec<Slot> {
        let slots = self.layers.iter().flat_map(|layer| match &layer.kind {
            Kind::Convolution(conv) => [conv.bias, conv.expansion, None],
            Kind::Depthwise { weight, .. } => [Some(*weight), None, None],
            Kind::Channelwise(Channelwise { norm, slope, .. }) => {
                [norm.map(|norm| norm.weight), norm.map(|norm| norm.bias), *slope]
            }
            Kind::MaxPool(_) => [None; 3],
        });
        slots.flatten().collect()
    }
}

struct Lowering<'a> {
    network: &'a Network,
    target: Target,
    program: Program,
    /// For each value of the network so far, the map that holds it, unless it was fused away.
    maps: Vec<Option<usize>>,
}

impl<'a> Lowering<'a> {
    fn lower(&mut self, node: &'a Node) -> Result<()> {
        let (input, done) = (self.network.input_shape(node), self.maps.len());
        ensure!(self.peek_if(|_| true).is_some(), "`{}` does not follow the layer before it", node.name);
        let kind = match (node.op, self.network.as_conv(node)) {
            (_, Some(conv)) if conv.groups == 1 => Some(self.convolution(Links::new(conv.window, input), None)),
            (_, Some(conv)) => Some(self.depthwise(node, conv)?),
            (Op::BatchNorm { .. } | Op::Add | Op::PRelu | Op::Relu, _) => Some(self.channelwise()?),
            (Op::MaxPool(window), _) => {
                self.advance();
                let links = Links::new(window, input);
                ensure!(
                    links.by_input.iter().all(|windows| windows.len() == 1),
                    "the windows of `{}` overlap",
                    node.name
                );
                (input != node.shape).then_some(Kind::MaxPool(links))
            }
            (Op::Scale(scale), _) if done == self.network.nodes.len() => {
                self.advance();
                self.program.output_scale = scale;
                None
            }
            _ => bail!("`{}` is a kind of layer that heads cannot have", node.name),
        };
        let last = self.maps.len() - 1;
        if let Some(kind) = kind {
            let input_gradient =
                if self.program.layers.is_empty() { InputGradient::Unused } else { InputGradient::Write };
            self.program.layers.push(Layer { input, output: self.network.shape(Value(last)), input_gradient, kind });
        }
        self.maps[last] = Some(self.program.layers.len());
        Ok(())
    }

    fn convolution(&mut self, links: Links, expansion: Option<Slot>) -> Kind {
        let node = self.advance();
        let parameters = self.network.parameters(node);
        let weight = self.program.layout.panels(&parameters[0]);
        let bias = parameters.get(1).map(|bias| self.program.layout.plain(bias));
        Kind::Convolution(Convolution { links, weight, bias, expansion })
    }

    fn depthwise(&mut self, node: &Node, conv: Conv) -> Result<Kind> {
        let input = self.network.input_shape(node);
        let supported =
            conv.groups == input.channels && node.shape.channels == DEPTHWISE_MULTIPLIER * conv.groups && !conv.bias;
        ensure!(supported, "`{}` is not depthwise with a multiplier of {DEPTHWISE_MULTIPLIER} and no bias", node.name);
        let (links, [weight]) = (Links::new(conv.window, input), self.advance_with_tensors());
        let is_pointwise =
            |op| matches!(op, Op::Conv(next) if next.groups == 1 && Links::new(next.window, node.shape).is_pointwise());
        if self.target.folds_expansions && conv.window.taps() == 1 && self.peek_if(is_pointwise).is_some() {
            return Ok(self.convolution(links, Some(weight)));
        }
        Ok(Kind::Depthwise { links, weight })
    }

    fn channelwise(&mut self) -> Result<Kind> {
        let mut layer = Channelwise::default();
        if let Some(Op::BatchNorm { epsilon }) = self.peek().map(|node| node.op) {
            let [weight, bias, running_mean, running_variance] = self.advance_with_tensors();
            layer.norm = Some(Norm { epsilon, weight, bias, running_mean, running_variance });
        }
        if let Some(node) = self.peek_if(|op| op == Op::Add) {
            self.advance();
            let skip = self.maps[node.inputs[1].0];
            let reader = skip.and_then(|skip| self.program.layers.get_mut(skip));
            let Some(reader) = reader.filter(|reader| reader.input_gradient == InputGradient::Write) else {
                bail!("`{}` adds a map that cannot take a skip connection", node.name);
            };
            reader.input_gradient = InputGradient::Add;
            layer.skip = skip;
        }
        if self.peek_if(|op| op == Op::PRelu).is_some() {
            let [slope] = self.advance_with_tensors();
            layer.slope = Some(slope);
        } else if self.peek_if(|op| op == Op::Relu).is_some() {
            self.advance();
            layer.rectifies = true;
        }
        Ok(Kind::Channelwise(layer))
    }

    fn peek(&self) -> Option<&'a Node> {
        self.network.nodes.get(self.maps.len() - 1)
    }

    /// The next node, if it reads the latest value and its operation is `wanted`.
    fn peek_if(&self, wanted: impl Fn(Op) -> bool) -> Option<&'a Node> {
        self.peek().filter(|node| node.inputs[0] == Value(self.maps.len() - 1) && wanted(node.op))
    }

    fn advance(&mut self) -> &'a Node {
        self.maps.push(None);
        &self.network.nodes[self.maps.len() - 2]
    }

    fn advance_with_tensors<const N: usize>(&mut self) -> [Slot; N] {
        let node = self.advance();
        let parameters = self.network.parameters(node);
        std::array::from_fn(|index| self.program.layout.plain(&parameters[index]))
    }
}
