//! The few fused layers that the tuned back ends supply.

use std::ops::Range;

use super::dropout::Dropout;
use super::layout::{ParameterLayout, Slot};
use crate::network::{Shape, Window};

/// Layers in the order of the forward pass. They read and write numbered maps, of which the first is the input and the
/// last holds the outputs. A layer's target has a higher number than any map that it reads.
pub(super) struct Program {
    pub maps: Vec<Shape>,
    pub layers: Vec<Layer>,
    pub output_scale: f32,
    pub layout: ParameterLayout,
}

pub(super) struct Layer {
    pub source: Source,
    pub target: usize,
    pub input: Shape,
    pub output: Shape,
    /// Its share of the learning rate.
    pub rate: f32,
    pub kind: LayerKind,
}

impl Layer {
    /// Whether it has a gradient to pass on, or one of its own plain tensors to compute.
    pub fn has_backward_pass(&self) -> bool {
        let mut sources = [self.source].into_iter().chain(self.kind.skip());
        self.kind.plain_trainable().next().is_some() || sources.any(|source| source.gradient != InputGradient::Unused)
    }
}

/// A map that a layer reads, and what the backward pass does with its gradient.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub map: usize,
    pub gradient: InputGradient,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum InputGradient {
    /// Nothing that is trained lies before the map.
    Unused,
    Write,
    /// A later reader has already written its share.
    Add,
}

pub(super) enum LayerKind {
    Convolution(Convolution),
    /// Its weight is plain: `[tap, input channel, multiplier]`.
    Depthwise {
        links: Links,
        weight: Slot,
    },
    Channelwise(Channelwise),
    /// A skip connection and ReLU, in that order, each where present.
    Elementwise {
        skip: Option<Source>,
        rectifies: bool,
    },
    MaxPool(Links),
    GlobalAveragePool,
    /// Lines up what each window sees as `[tap, channel]`, so that a convolution of few channels becomes a 1 x 1 of
    /// many. It reads the input, and so has no backward pass.
    Patches(Links),
    /// One part of a concatenation: fills the target's channels from this one on.
    Join(usize),
    Dropout(Dropout),
}

impl LayerKind {
    pub fn skip(&self) -> Option<Source> {
        match self {
            Self::Channelwise(Channelwise { skip, .. }) | Self::Elementwise { skip, .. } => *skip,
            _ => None,
        }
    }

    /// The tensors that are trained, other than a convolution's kernel and bias.
    pub fn plain_trainable(&self) -> impl Iterator<Item = Slot> + use<> {
        let slots = match self {
            Self::Convolution(conv) => [conv.expansion, None, None],
            Self::Depthwise { weight, .. } => [Some(*weight), None, None],
            Self::Channelwise(Channelwise { norm, slope, .. }) => {
                [norm.map(|norm| norm.weight), norm.map(|norm| norm.bias), *slope]
            }
            _ => [None; 3],
        };
        slots.into_iter().flatten()
    }
}

pub(super) struct Convolution {
    pub links: Links,
    /// In panels.
    pub weight: Slot,
    /// Follows the weight directly.
    pub bias: Option<Slot>,
    /// The weights of a one-tap depthwise layer before it. The two are one linear map with a sixth of the arithmetic.
    pub expansion: Option<Slot>,
}

/// Batch norm, a skip connection and PReLU or ReLU, in that order, each where present.
#[derive(Clone, Copy)]
pub(super) struct Channelwise {
    pub norm: Option<Norm>,
    pub skip: Option<Source>,
    pub slope: Option<Slot>,
    pub rectifies: bool,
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
    pub fn new(window: Window, input: Shape) -> Self {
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

    /// The span of input positions that `outputs` read.
    pub fn inputs_under(&self, outputs: Range<usize>) -> Range<usize> {
        let windows = &self.by_output[outputs];
        let first = windows.iter().filter_map(|links| links.first()).map(|link| link.input).min();
        let last = windows.iter().filter_map(|links| links.last()).map(|link| link.input).max();
        first.zip(last).map_or(0..0, |(first, last)| first..last + 1)
    }

    /// Whether each position leads to itself alone, as in a 1 x 1 convolution.
    pub fn is_pointwise(&self) -> bool {
        self.by_tap.len() == 1 && self.count == self.by_input.len() && self.count == self.by_output.len()
    }
}

impl Program {
    pub fn outputs(&self) -> usize {
        self.maps[self.maps.len() - 1].channels
    }
}
