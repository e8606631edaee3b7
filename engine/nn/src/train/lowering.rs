//! Turns a network into a [`Program`].

use anyhow::{Context, Result, bail, ensure};

use super::layout::{ParameterLayout, Slot};
use super::program::{Channelwise, Convolution, InputGradient, Layer, LayerKind, Links, Norm, Program, Source};
use super::trainee::{PIXEL_CHANNELS, Trainee};
use crate::network::{Conv, DEPTHWISE_MULTIPLIER, Network, Node, Op, Shape, Value, Window};

/// What a back end's kernels want.
#[derive(Clone, Copy)]
pub(super) struct Target {
    /// Output channels in a panel of a convolution's kernel.
    pub panel_width: usize,
    /// Whether it has [`Convolution::expansion`].
    pub folds_expansions: bool,
}

pub(super) fn lower(trainee: &Trainee, target: Target) -> Result<Program> {
    let network = &trainee.model.network;
    let layout = ParameterLayout::new(target.panel_width);
    let program = Program { maps: vec![network.input], layers: Vec::new(), output_scale: 1.0, layout };
    let mut lowering = Lowering { trainee, network, uses: network.uses(), target, program, maps: vec![0] };
    while let Some(node) = network.nodes.get(lowering.latest().0) {
        if let Some(dropout) = trainee.dropout.filter(|_| lowering.latest() == trainee.features) {
            let source = lowering.maps[trainee.features.0];
            lowering.maps[trainee.features.0] = lowering.new_map(network.shape(trainee.features));
            lowering.push(source, 1.0, LayerKind::Dropout(dropout));
        }
        lowering.lower(node).with_context(|| format!("layer `{}` cannot be trained", node.name))?;
    }
    route_gradients(&mut lowering.program);
    Ok(lowering.program)
}

struct Lowering<'a> {
    trainee: &'a Trainee,
    network: &'a Network,
    uses: Vec<usize>,
    target: Target,
    program: Program,
    /// For each value of the network so far, the map that holds it. A value that was fused away has no other reader.
    maps: Vec<usize>,
}

impl<'a> Lowering<'a> {
    fn lower(&mut self, node: &'a Node) -> Result<()> {
        let (input, mut source) = (self.network.input_shape(node), self.maps[node.inputs[0].0]);
        let rate = self.trainee.rates[self.latest().0];
        // Patches take the input's place, so nothing else may need it.
        let reads_pixels_alone = source == 0 && self.uses[0] == 1 && input.channels <= PIXEL_CHANNELS;
        self.maps.push(source);
        let kind = match (node.op, self.network.as_conv(node)) {
            (_, Some(conv)) if conv.groups == 1 && reads_pixels_alone => {
                let patches = Shape { channels: conv.window.taps() * input.channels, ..node.shape };
                source = self.new_map(patches);
                self.push(0, rate, LayerKind::Patches(Links::new(conv.window, input)));
                self.convolution(node, Links::new(Window::pointwise(), patches), None)
            }
            (_, Some(conv)) if conv.groups == 1 => self.convolution(node, Links::new(conv.window, input), None),
            (_, Some(conv)) => self.depthwise(node, conv)?,
            (Op::BatchNorm { epsilon }, _) => {
                let [weight, bias, running_mean, running_variance] = self.tensors(node);
                let norm = Some(Norm { epsilon, weight, bias, running_mean, running_variance });
                let skip = self.fuse(|op| op == Op::Add).map(|add| self.skip(add));
                let slope = self.fuse(|op| op == Op::PRelu).map(|prelu| self.tensors::<1>(prelu)[0]);
                let rectifies = slope.is_none() && self.fuse(|op| op == Op::Relu).is_some();
                LayerKind::Channelwise(Channelwise { norm, skip, slope, rectifies })
            }
            (Op::PRelu, _) => {
                let slope = Some(self.tensors::<1>(node)[0]);
                LayerKind::Channelwise(Channelwise { norm: None, skip: None, slope, rectifies: false })
            }
            (Op::Add, _) => LayerKind::Elementwise {
                skip: Some(self.skip(node)),
                rectifies: self.fuse(|op| op == Op::Relu).is_some(),
            },
            (Op::Relu, _) => LayerKind::Elementwise { skip: None, rectifies: true },
            (Op::MaxPool(_), _) if input.positions() == 1 && node.shape == input => return Ok(()),
            (Op::MaxPool(window), _) => LayerKind::MaxPool(Links::new(window, input)),
            (Op::GlobalAveragePool, _) => LayerKind::GlobalAveragePool,
            (Op::Concat, _) => {
                self.finish_value();
                let mut first = 0;
                for part in &node.inputs {
                    self.push(self.maps[part.0], rate, LayerKind::Join(first));
                    first += self.network.shape(*part).channels;
                }
                return Ok(());
            }
            (Op::Scale(scale), _) if self.latest().0 == self.network.nodes.len() => {
                self.program.output_scale = scale;
                return Ok(());
            }
            _ => bail!("the training kernels have no such operation"),
        };
        ensure!(kind.skip().is_none_or(|skip| skip.map != source), "it adds a map to itself");
        self.finish_value();
        self.push(source, rate, kind);
        Ok(())
    }

    fn convolution(&mut self, node: &Node, links: Links, expansion: Option<Slot>) -> LayerKind {
        let parameters = self.network.parameters(node);
        let weight = self.program.layout.panels(&parameters[0], links.by_tap.len());
        let bias = parameters.get(1).map(|bias| self.program.layout.plain(bias));
        LayerKind::Convolution(Convolution { links, weight, bias, expansion })
    }

    fn depthwise(&mut self, node: &Node, conv: Conv) -> Result<LayerKind> {
        let input = self.network.input_shape(node);
        let expands = conv.groups == input.channels && node.shape.channels == DEPTHWISE_MULTIPLIER * conv.groups;
        let keeps = conv.groups == input.channels && node.shape.channels == conv.groups;
        ensure!(
            (expands || keeps) && !conv.bias,
            "it is not depthwise with a multiplier of 1 or {DEPTHWISE_MULTIPLIER} and no bias"
        );
        let (links, [weight]) = (Links::new(conv.window, input), self.tensors(node));
        let folds = expands && self.target.folds_expansions && conv.window.taps() == 1;
        let is_pointwise = |next: Conv| next.groups == 1 && Links::new(next.window, node.shape).is_pointwise();
        Ok(match self.fuse(|op| folds && matches!(op, Op::Conv(next) if is_pointwise(next))) {
            Some(pointwise) => self.convolution(pointwise, links, Some(weight)),
            None => LayerKind::Depthwise { links, weight },
        })
    }

    fn latest(&self) -> Value {
        Value(self.maps.len() - 1)
    }

    /// Takes the next node into the current layer, if its operation is `wanted` and nothing else reads the latest value.
    fn fuse(&mut self, wanted: impl Fn(Op) -> bool) -> Option<&'a Node> {
        let latest = self.latest();
        let is_private = self.uses[latest.0] == 1 && latest != self.trainee.features;
        let node = self
            .network
            .nodes
            .get(latest.0)
            .filter(|node| is_private && node.inputs[0] == latest && wanted(node.op))?;
        self.maps.push(self.maps[latest.0]);
        Some(node)
    }

    fn skip(&self, add: &Node) -> Source {
        Source { map: self.maps[add.inputs[1].0], gradient: InputGradient::Unused }
    }

    fn tensors<const N: usize>(&mut self, node: &Node) -> [Slot; N] {
        let parameters = self.network.parameters(node);
        std::array::from_fn(|index| self.program.layout.plain(&parameters[index]))
    }

    fn new_map(&mut self, shape: Shape) -> usize {
        self.program.maps.push(shape);
        self.program.maps.len() - 1
    }

    /// Gives the latest value a map of its own.
    fn finish_value(&mut self) {
        let latest = self.latest();
        self.maps[latest.0] = self.new_map(self.network.shape(latest));
    }

    /// Adds a layer that writes the newest map.
    fn push(&mut self, map: usize, rate: f32, kind: LayerKind) {
        let Program { maps, layers, .. } = &mut self.program;
        let (source, target) = (Source { map, gradient: InputGradient::Unused }, maps.len() - 1);
        layers.push(Layer { source, target, input: maps[map], output: maps[target], rate, kind });
    }
}

/// Decides for each reader of a map whether it writes the map's gradient, adds to it, or need not compute it.
fn route_gradients(program: &mut Program) {
    let mut next = vec![InputGradient::Unused; program.maps.len()];
    for layer in &program.layers {
        let trains = matches!(layer.kind, LayerKind::Convolution(_)) || layer.kind.plain_trainable().next().is_some();
        let mut sources = [layer.source].into_iter().chain(layer.kind.skip());
        if trains || sources.any(|source| next[source.map] != InputGradient::Unused) {
            next[layer.target] = InputGradient::Write;
        }
    }
    for layer in program.layers.iter_mut().rev() {
        let skip = match &mut layer.kind {
            LayerKind::Channelwise(Channelwise { skip, .. }) | LayerKind::Elementwise { skip, .. } => skip.as_mut(),
            _ => None,
        };
        for source in skip.into_iter().chain([&mut layer.source]) {
            source.gradient = next[source.map];
            if source.gradient == InputGradient::Write {
                next[source.map] = InputGradient::Add;
            }
        }
    }
}
