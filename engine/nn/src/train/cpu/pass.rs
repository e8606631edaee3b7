//! What the kernels know about the batch and the layer at hand.
#![allow(unsafe_code)]

use std::ops::Range;

use std::borrow::Cow;

use half::f16;

use crate::features::{Example, Examples};
use crate::network::Shape;
use crate::simd::lanes::Lanes;
use crate::simd::line::{LANES, Line, prefetch};
use crate::simd::tile::BLOCK;
use crate::train::batches::Step;
use crate::train::program::{Layer, Links};
use crate::workers::{Disjoint, Workers};

/// The lines of each map that a run of layers works on at once. They stay in the first-level cache.
pub const CACHED_ROWS: usize = 128;

/// One batch on its way through the network.
pub struct Pass<'a, L> {
    pub workers: Workers<'a, L>,
    /// `None` outside training.
    pub step: Option<&'a Step>,
    pub samples: usize,
    pub groups: usize,
    /// For each group, 1 in the lanes that hold a sample and 0 in those that only fill it up.
    pub masks: Vec<Line>,
    /// The features for every lane. Spare lanes repeat a sample, so that they stay finite.
    pub features: Vec<Cow<'a, [f16]>>,
}

impl<'a, L: Lanes> Pass<'a, L> {
    pub fn new(workers: Workers<'a, L>, groups: usize, examples: &'a Examples, batch: &[Example]) -> Self {
        let samples = batch.len();
        let mask = |group| Line(std::array::from_fn(|lane| f32::from(group * LANES + lane < samples)));
        let features = (0..groups * LANES).map(|lane| examples.features(&batch[lane.min(samples - 1)]));
        let masks = (0..groups).map(mask).collect();
        Self { workers, step: None, samples, groups, masks, features: features.collect() }
    }

    #[inline(always)]
    pub fn extent(&self, shape: Shape) -> Extent {
        Extent::new::<L>(shape, self.groups)
    }
}

/// How a map lies in memory.
#[derive(Clone, Copy)]
pub struct Extent {
    pub planes: usize,
    /// The lines in a plane: one for each position and group.
    pub rows: usize,
    /// The distance between planes. It is no multiple of four, or they would compete for a few sets of the cache.
    pub stride: usize,
}

impl Extent {
    #[inline(always)]
    pub fn new<L: Lanes>(shape: Shape, groups: usize) -> Self {
        let rows = shape.positions() * groups;
        let stride = if rows >= 16 && rows.is_multiple_of(4) { rows + 2 } else { rows };
        Self { planes: shape.channels.div_ceil(L::PER_WORD), rows, stride }
    }

    pub fn lines(self) -> usize {
        self.planes * self.stride
    }

    #[inline(always)]
    pub fn plane(self, index: usize) -> Range<usize> {
        index * self.stride..index * self.stride + self.rows
    }
}

/// Asks for the line that the next plane has at this one's place, so that a pass in the cache hides the next one's reads.
#[inline(always)]
pub fn fetch_ahead(line: &Line, rows: usize) {
    prefetch(line, rows.max(CACHED_ROWS));
}

/// One thread's planes of a layer that treats each channel alone. The maps that go with it start at the first of them.
pub struct Planes<'a, L> {
    pub pass: &'a Pass<'a, L>,
    pub layer: &'a Layer,
    pub range: Range<usize>,
    pub weights: &'a [f32],
    pub gradients: &'a Disjoint<'a, f32>,
}

impl<L: Lanes> Planes<'_, L> {
    /// Each plane's first channel, and its lines in the input and in the output.
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = (usize, Range<usize>, Range<usize>)> + use<L> {
        let (input, output) = (self.pass.extent(self.layer.input), self.pass.extent(self.layer.output));
        let planes = self.range.clone().enumerate();
        planes.map(move |(index, plane)| (plane * L::PER_WORD, input.plane(index), output.plane(index)))
    }
}

/// What indexes a convolution's maps and its kernel: `[panel, tap, padded input channel]`.
#[derive(Clone, Copy)]
pub struct Geometry<'a> {
    pub input: Shape,
    pub output: Shape,
    pub links: &'a Links,
    pub taps: usize,
}

impl<'a> Geometry<'a> {
    pub fn new(layer: &Layer, links: &'a Links) -> Self {
        Self { input: layer.input, output: layer.output, links, taps: links.by_tap.len() }
    }

    #[inline(always)]
    pub fn panels(&self) -> usize {
        self.output.channels.div_ceil(LANES)
    }

    #[inline(always)]
    pub fn kernel_line(&self, panel: usize, tap: usize, input: usize) -> usize {
        (panel * self.taps + tap) * self.input.channels.next_multiple_of(BLOCK) + input
    }

    #[inline(always)]
    pub fn kernel_lines(&self) -> usize {
        self.kernel_line(self.panels(), 0, 0)
    }

    /// The vector operations of one of a convolution's three products.
    pub fn cost<L: Lanes>(&self, pass: &Pass<L>) -> usize {
        self.links.count * pass.groups * self.input.channels * self.output.channels / L::PER_WORD
    }
}
