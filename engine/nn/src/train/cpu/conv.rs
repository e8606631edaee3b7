//! Convolutions and dense layers, as sums of small matrix products over the links of each position.
//!
//! The input's gradient is the same product, with the kernel transposed and the links followed backwards.
#![allow(unsafe_code)]

use std::ops::Range;

use super::maps::Scratch;
use super::pass::{Geometry, Pass};
use crate::simd::line::{LANES, Line, prefetch, splat};
use crate::simd::tile::{BLOCK, add_outer, for_each_tile};
use crate::simd::words::Words;
use crate::workers::{Disjoint, split};

/// The lines of a kernel that stay in the second-level cache while a map streams past.
const CACHED_LINES: usize = 4096;
/// How many lines of a plane are asked for ahead of their use. There are too many planes for the processor to follow.
const PREFETCH_LINES: usize = 8;

#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub geometry: Geometry<'a>,
    pub kernel: &'a [Line],
    pub bias: Option<&'a [f32]>,
    pub backward: bool,
}

impl<'a> Product<'a> {
    /// The lines that [`Self::operand`] has for each panel and tap.
    #[inline(always)]
    fn depth<L: Words>(self) -> usize {
        let Geometry { input, output, .. } = self.geometry;
        let channels = if self.backward {
            output.channels.next_multiple_of(LANES)
        } else {
            input.channels.next_multiple_of(BLOCK)
        };
        channels / L::PER_WORD
    }

    /// The kernel as `[panel of written channels, tap, plane that is read]`. It is in `scratch`, unless it lies so already.
    #[inline(always)]
    fn operand<L: Words>(self, lanes: L, panels: Range<usize>, scratch: &'a mut [Line]) -> &'a [Line] {
        let (geometry, zero) = (self.geometry, splat(lanes, 0.0));
        if !self.backward {
            let kernel = &self.kernel[geometry.kernel_line(panels.start, 0, 0)..geometry.kernel_line(panels.end, 0, 0)];
            if L::PER_WORD == 1 {
                return kernel;
            }
            for (line, [first, second]) in scratch.iter_mut().zip(kernel.as_chunks().0) {
                line.store(lanes.pack([first.load(lanes), second.load(lanes)]));
            }
            return scratch;
        }
        let mut squares = scratch.chunks_exact_mut(LANES / L::PER_WORD);
        for first in panels.map(|panel| panel * LANES) {
            let inputs = LANES.min(geometry.input.channels.next_multiple_of(BLOCK) - first);
            for tap in 0..geometry.taps {
                for (panel, square) in (0..geometry.panels()).zip(&mut squares) {
                    let kernel = &self.kernel[geometry.kernel_line(panel, tap, first)..][..inputs];
                    let mut lines = [zero; LANES];
                    for (index, line) in lines[..LANES / L::PER_WORD].iter_mut().enumerate() {
                        if let Some(inputs) = kernel.get(index * L::PER_WORD..(index + 1) * L::PER_WORD) {
                            // The next panel of inputs lies too far ahead in time for the processor to guess.
                            (0..L::PER_WORD).for_each(|input| prefetch(inputs.as_ptr(), LANES + input));
                            *line = lanes.pack([inputs[0].load(lanes), inputs[L::PER_WORD - 1].load(lanes)]);
                        }
                    }
                    let lines = lanes.transpose(lines);
                    for index in 0..LANES / L::PER_WORD {
                        square[index].store(lines[index]);
                    }
                }
            }
        }
        scratch
    }

    /// Reads the map `x`, and writes `y` or adds to it.
    pub fn run<L: Words>(self, pass: &Pass<L>, x: &[Line], (y, adds): (&mut [Line], bool)) {
        let Geometry { input, output, links, taps } = self.geometry;
        let (read, written, links) =
            if self.backward { (output, input, &links.by_input) } else { (input, output, &links.by_output) };
        let (lanes, groups, from, to) = (pass.workers.lanes, pass.groups, pass.extent(read), pass.extent(written));
        let (depth, panels, positions) = (self.depth::<L>(), written.channels.div_ceil(LANES), written.positions());
        // A unit is a band of panels at one position. The larger of the kernel and the maps is read only once.
        let maps_outweigh_kernel = to.rows * LANES > taps * written.channels;
        let band = if maps_outweigh_kernel { (CACHED_LINES / (taps * depth)).clamp(1, panels) } else { 1 };
        let planes_to_fetch = if from.rows > 2 * PREFETCH_LINES { from.planes.div_ceil(2 * band) } else { 0 };
        let y = Disjoint::new(y);
        assert!(x.len() >= from.lines());
        split!(pass.workers.units(panels.div_ceil(band) * positions, self.geometry.cost(pass)), move |units| {
            let mut scratch = Scratch::at_least(band * taps * depth);
            for index in units.start / positions..units.end.div_ceil(positions) {
                let channels = index * band * LANES..written.channels.min((index + 1) * band * LANES);
                let kernel = self.operand(lanes, index * band..channels.end.div_ceil(LANES), &mut scratch);
                for unit in units.start.max(index * positions)..units.end.min((index + 1) * positions) {
                    let position = unit - index * positions;
                    for block in (0..channels.len()).step_by(BLOCK) {
                        for_each_tile!(L, BLOCK.min(channels.len() - block), groups, |row, group, R, V| {
                            let (first, mut sums) = (channels.start + block + row, [[splat(lanes, 0.0); V]; R]);
                            if let Some(bias) = self.bias {
                                for (sums, &bias) in sums.iter_mut().zip(&bias[first..first + R]) {
                                    *sums = [splat(lanes, bias); V];
                                }
                            }
                            let (lane, mut source) = ((first % LANES).min(LANES - R), 0);
                            for link in &links[position] {
                                source = groups * if self.backward { link.output } else { link.input } + group;
                                let kernel = &kernel[(block / LANES * taps + link.tap) * depth..][..from.planes];
                                assert!(source + V <= from.rows);
                                for (plane, weights) in kernel.iter().enumerate() {
                                    // SAFETY: both the plane and the rows are within the map, whose length was checked.
                                    let x =
                                        unsafe { x.get_unchecked(plane * from.stride + source..).get_unchecked(..V) };
                                    add_outer(lanes, &mut sums, |r| weights.0[lane + r], |v| x[v].load(lanes));
                                }
                            }
                            // Each tile fetches its share of what the next positions read.
                            let share = block / BLOCK * planes_to_fetch;
                            for plane in share..from.planes.min(share + planes_to_fetch) {
                                (0..V).for_each(|v| {
                                    prefetch(x.as_ptr(), plane * from.stride + source + v + PREFETCH_LINES)
                                });
                            }
                            // A loop of fixed length keeps the tile in registers.
                            for r in 0..R / L::PER_WORD {
                                let plane = first / L::PER_WORD + r;
                                if plane < to.planes {
                                    // SAFETY: the tile lies in this unit.
                                    let lines = unsafe { y.slice(plane * to.stride + position * groups + group, V) };
                                    let [low, high] = [sums[r * L::PER_WORD], sums[(r + 1) * L::PER_WORD - 1]];
                                    for v in 0..V {
                                        prefetch(lines.as_ptr(), v + PREFETCH_LINES);
                                        lanes.write(&mut lines[v], [low[v], high[v]], adds);
                                    }
                                }
                            }
                        });
                    }
                }
            }
        });
    }
}
