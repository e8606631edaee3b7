//! What the kernels know about the batch and the layer at hand.

use std::borrow::Cow;

use half::f16;

use crate::features::{Example, Examples};
use crate::network::Shape;
use crate::simd::line::{LANES, Line};
use crate::simd::tile::BLOCK;
use crate::train::batches::Step;
use crate::train::program::{Layer, Links};
use crate::workers::Workers;

/// One batch on its way through the head.
pub struct Pass<'a, L> {
    pub workers: Workers<'a, L>,
    /// `None` outside training.
    pub step: Option<&'a Step>,
    pub samples: usize,
    /// For each group, 1 in the lanes that hold a sample and 0 in those that only fill it up.
    pub masks: Vec<Line>,
    /// The features for every lane. Spare lanes repeat a sample, so that they stay finite.
    pub features: Vec<Cow<'a, [f16]>>,
}

impl<'a, L> Pass<'a, L> {
    pub fn new(workers: Workers<'a, L>, groups: usize, examples: &'a Examples, batch: &[Example]) -> Self {
        let samples = batch.len();
        let mask = |group| Line(std::array::from_fn(|lane| f32::from(group * LANES + lane < samples)));
        let features = (0..groups * LANES).map(|lane| examples.features(&batch[lane.min(samples - 1)]));
        Self { workers, step: None, samples, masks: (0..groups).map(mask).collect(), features: features.collect() }
    }
}

/// What indexes a window's maps, and a convolution's kernel: `[panel, tap, padded input channel]`.
#[derive(Clone, Copy)]
pub struct Geometry<'a> {
    pub input: Shape,
    pub output: Shape,
    pub links: &'a Links,
    pub taps: usize,
    pub groups: usize,
}

impl<'a> Geometry<'a> {
    pub fn new(layer: &Layer, links: &'a Links, groups: usize) -> Self {
        Self { input: layer.input, output: layer.output, links, taps: links.by_tap.len(), groups }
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
    pub fn input_line(&self, group: usize, position: usize, channel: usize) -> usize {
        (group * self.input.positions() + position) * self.input.channels + channel
    }

    #[inline(always)]
    pub fn output_line(&self, group: usize, position: usize, channel: usize) -> usize {
        (group * self.output.positions() + position) * self.output.channels + channel
    }

    /// The vector operations of one of a convolution's three products.
    pub fn cost(&self) -> usize {
        self.links.count * self.groups * self.input.channels * self.output.channels
    }
}
