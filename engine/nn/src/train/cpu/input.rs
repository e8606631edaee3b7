//! Brings the features into the layout of all other maps, as they are or as the patches of a first convolution.
#![allow(unsafe_code)]

use std::ops::Range;

use super::maps::Scratch;
use super::pass::Pass;
use crate::network::{Shape, Window};
use crate::simd::line::{LANES, Line, prefetch, splat, transpose, widen};
use crate::simd::tile::array;
use crate::simd::words::Words;
use crate::train::program::{LayerKind, Links, Program};
use crate::workers::{Disjoint, split};

/// How many features of a sample are asked for ahead of their use.
const PREFETCH_DISTANCE: usize = 256;

pub struct Input {
    /// How many of the program's layers it computes, which is also the number of the map that it writes.
    pub layers: usize,
    shape: Shape,
    /// The positions that are copied together: a row of patches, which overlap, or else one.
    run: usize,
    /// For each run, the features that it reads.
    spans: Vec<Range<usize>>,
    /// For each position and channel, its place in the run's span, counted from one. Zero stands for padding.
    sources: Vec<u32>,
}

impl Input {
    pub fn new(program: &Program) -> Self {
        let input = program.maps[0];
        let plain = Links::new(Window::pointwise(), input);
        let (layers, links, run) = match &program.layers[0].kind {
            LayerKind::Patches(links) => (1, links, program.maps[1].width),
            _ => (0, &plain, 1),
        };
        let (shape, channels) = (program.maps[layers], input.channels);
        let runs = (0..shape.positions()).step_by(run).map(|first| links.inputs_under(first..first + run));
        let spans: Vec<_> = runs.map(|inputs| inputs.start * channels..inputs.end * channels).collect();
        let width = shape.channels.next_multiple_of(2);
        let mut sources = vec![0; shape.positions() * width];
        for link in links.by_output.iter().flatten() {
            let first = link.input * channels - spans[link.output / run].start + 1;
            let own = &mut sources[link.output * width + link.tap * channels..][..channels];
            own.iter_mut().zip(first as u32..).for_each(|(source, place)| *source = place);
        }
        Self { layers, shape, run, spans, sources }
    }

    pub fn load<L: Words>(&self, pass: &Pass<L>, y: &mut [Line]) {
        let (lanes, groups, extent, y) = (pass.workers.lanes, pass.groups, pass.extent(self.shape), Disjoint::new(y));
        let width = self.shape.channels.next_multiple_of(2);
        split!(pass.workers.units(self.spans.len(), 16 * extent.lines()), |runs| for run in runs {
            let span = self.spans[run].clone();
            let mut lines = Scratch::at_least((1 + span.len().next_multiple_of(LANES)) * groups);
            lines[..groups].fill(Line::ZERO);
            for (group, maps) in pass.features.as_chunks::<LANES>().0.iter().enumerate() {
                for first in span.clone().step_by(LANES) {
                    let samples = array(
                        splat(lanes, 0.0),
                        #[inline(always)]
                        |sample| {
                            let rest = &maps[sample][first..];
                            prefetch(rest.as_ptr(), PREFETCH_DISTANCE);
                            match rest.first_chunk() {
                                Some(halves) => widen(lanes, halves),
                                None => widen(
                                    lanes,
                                    &std::array::from_fn(|lane| rest.get(lane).copied().unwrap_or_default()),
                                ),
                            }
                        },
                    );
                    for (element, vector) in (first - span.start + 1..).zip(transpose(samples)) {
                        lines[element * groups + group].store(vector);
                    }
                }
            }
            for plane in 0..extent.planes {
                for position in run * self.run..(run + 1) * self.run {
                    let sources = &self.sources[position * width + plane * L::PER_WORD..][..L::PER_WORD];
                    let [low, high] = [sources[0], sources[L::PER_WORD - 1]].map(|source| source as usize * groups);
                    // SAFETY: a unit owns its run of positions.
                    let y = unsafe { y.slice(plane * extent.stride + position * groups, groups) };
                    for (group, y) in y.iter_mut().enumerate() {
                        y.store(lanes.pack([lines[low + group].load(lanes), lines[high + group].load(lanes)]));
                    }
                }
            }
        });
    }
}
