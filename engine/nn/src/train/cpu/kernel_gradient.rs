//! The gradient of a convolution's kernel and bias, whose lines follow each other among the parameters.
//!
//! The sum runs over the samples, so each thread first copies its operands into a layout with samples in the words.
#![allow(unsafe_code)]

use std::ops::Range;

use fearless_simd::f32x16;

use super::maps::Scratch;
use super::parameters::{Parameters, UPDATE_COST};
use super::pass::{Extent, Geometry, Pass};
use crate::simd::line::{LANES, Line, floats, splat};
use crate::simd::tile::{BLOCK, add_outer, array, for_each_tile};
use crate::simd::words::Words;
use crate::train::adam::Update;
use crate::train::program::Link;
use crate::workers::{Disjoint, Share, split};

/// The rows of a part whose operands fit the second-level cache.
const PART_ROWS: usize = 256;

pub struct KernelGradient<'a, L> {
    pub pass: &'a Pass<'a, L>,
    pub geometry: Geometry<'a>,
    pub has_bias: bool,
    pub x: &'a [Line],
    pub dy: &'a [Line],
}

/// What becomes of each line of the gradient.
enum Sink<'a> {
    Adam(Update, Disjoint<'a, Line>, Disjoint<'a, [Line; 2]>),
    Store(Disjoint<'a, Line>),
}

impl Sink<'_> {
    /// # Safety
    /// No other thread may have this line.
    #[inline(always)]
    unsafe fn take<L: Words>(&self, line: usize, gradient: f32x16<L::Simd>) {
        // SAFETY: passed on to the caller.
        unsafe {
            match self {
                Self::Adam(update, weights, moments) => update.apply(weights.at(line), moments.at(line), gradient),
                Self::Store(lines) => lines.at(line).store(gradient),
            }
        }
    }
}

impl<L: Words> KernelGradient<'_, L> {
    pub fn lines(&self) -> usize {
        self.geometry.kernel_lines() + if self.has_bias { self.geometry.panels() } else { 0 }
    }

    /// Steps the parameters from the line `first` on. `partial` is scratch space.
    pub fn apply(&self, first: usize, parameters: &mut Parameters, update: Update, partial: &mut Vec<Line>) {
        let (len, parts, lanes) = (self.lines(), self.parts(), self.pass.workers.lanes);
        let weights = Disjoint::new(&mut parameters.weights[first..first + len]);
        let adam = Sink::Adam(update, weights, Disjoint::new(&mut parameters.moments[first..first + len]));
        if parts == 1 {
            return self.compute(1, &adam);
        }
        let partial = self.store(parts, partial);
        let (inputs, kernel_lines) = (self.geometry.input.channels, self.geometry.kernel_lines());
        split!(self.pass.workers.units(len, len * UPDATE_COST), |lines| {
            // The weights of padded inputs stay zero.
            for line in lines.filter(|line| *line >= kernel_lines || line % inputs.next_multiple_of(BLOCK) < inputs) {
                let mut sum = splat(lanes, 0.0);
                for part in 0..parts {
                    sum += partial[part * len + line].load(lanes);
                }
                // SAFETY: a unit is one line.
                unsafe { adam.take::<L>(line, sum) };
            }
        });
    }

    /// The gradient from each of `parts` of the positions, back to back. The lines of padded inputs are not set.
    pub fn store<'a>(&self, parts: usize, buffer: &'a mut Vec<Line>) -> &'a [Line] {
        buffer.resize(buffer.len().max(parts * self.lines()), Line::ZERO);
        self.compute(parts, &Sink::Store(Disjoint::new(buffer)));
        buffer
    }

    /// Large maps are summed in parts, which the threads share. The number depends on the sizes alone, as results must.
    fn parts(&self) -> usize {
        let (from, to) = (self.pass.extent(self.geometry.input), self.pass.extent(self.geometry.output));
        let affordable = (from.lines() + to.lines()) / (4 * self.lines());
        1 << (to.rows / PART_ROWS).max(4).min(affordable).clamp(1, self.geometry.output.positions()).ilog2()
    }

    fn compute(&self, parts: usize, sink: &Sink) {
        let (pass, geometry) = (self.pass, self.geometry);
        let (lanes, groups, inputs, panels) =
            (pass.workers.lanes, pass.groups, geometry.input.channels, geometry.panels());
        // A unit is a block of input channels at one tap, for two or three panels, in one part.
        let (blocks, bands) = (inputs.div_ceil(BLOCK), (panels / 2).max(1));
        let (per_band, per_part) = (geometry.taps * blocks, bands * geometry.taps * blocks);
        split!(pass.workers.units(parts * per_part, geometry.cost(pass) + self.lines() * UPDATE_COST), move |units| {
            let (steps, x_lines) = (LANES / L::PER_WORD, BLOCK / L::PER_WORD);
            for part in units.start / per_part..units.end.div_ceil(per_part) {
                let positions = Share { index: part, count: parts }.of(geometry.output.positions());
                let sources = geometry.links.inputs_under(positions.clone());
                let [x_rows, dy_rows] = [&sources, &positions].map(|range| range.start * groups..range.end * groups);
                let (x_len, first_line) = (blocks * x_rows.len() * x_lines, part * self.lines());
                let mut scratch = Scratch::at_least(x_len + 3 * dy_rows.len() * steps);
                let (x, dy) = scratch.split_at_mut(x_len);
                self.copy_x(x_rows.clone(), x);
                let x = floats(x);
                for band in 0..bands {
                    let start = part * per_part + band * per_band;
                    let own = units.start.saturating_sub(start)..units.end.saturating_sub(start).min(per_band);
                    if own.is_empty() {
                        continue;
                    }
                    let panels = 2 * band..if band + 1 == bands { panels } else { 2 * band + 2 };
                    for (panel, dy) in panels.clone().zip(dy.chunks_mut(dy_rows.len() * steps)) {
                        let of_bias = self.copy_dy(panel, dy_rows.clone(), dy);
                        if self.has_bias && own.start == 0 {
                            // SAFETY: the bias goes with the first unit of its band.
                            unsafe { sink.take::<L>(first_line + geometry.kernel_lines() + panel, of_bias) };
                        }
                    }
                    for (tap, block) in own.map(|unit| (unit / blocks, unit % blocks)) {
                        let links = within(&geometry.links.by_tap[tap], &positions);
                        for_each_tile!(L, BLOCK.min(inputs - block * BLOCK), panels.len(), |row, column, R, V| {
                            let mut sums = [[splat(lanes, 0.0); V]; R];
                            for link in links {
                                let x_row = block * x_rows.len() + link.input * groups - x_rows.start;
                                let x = &x[x_row * BLOCK * steps..][..groups * BLOCK * steps];
                                let at =
                                    |v| ((column + v) * dy_rows.len() + link.output * groups - dy_rows.start) * steps;
                                let dy: [_; V] = array(&[][..], |v| &dy[at(v)..][..groups * steps]);
                                for group in 0..groups {
                                    let x = &x[(group * BLOCK + row) * steps..][..R * steps];
                                    let dy: [_; V] = array(&[][..], |v| &dy[v][group * steps..][..steps]);
                                    for step in 0..steps {
                                        add_outer(
                                            lanes,
                                            &mut sums,
                                            |r| x[r * steps + step],
                                            |v| dy[v][step].load(lanes),
                                        );
                                    }
                                }
                            }
                            // Indexing a copy lets the sums themselves stay in registers.
                            let finished = sums;
                            for v in 0..V {
                                for (input, sums) in (block * BLOCK + row..inputs).zip(&finished) {
                                    let line = geometry.kernel_line(panels.start + column + v, tap, input);
                                    // SAFETY: the line lies in this unit.
                                    unsafe { sink.take::<L>(first_line + line, sums[v]) };
                                }
                            }
                        });
                    }
                }
            }
        });
    }

    /// Copies `rows` of the input as `[block, row, channel, sample]`. The last block repeats the last plane.
    #[inline(always)]
    fn copy_x(&self, rows: Range<usize>, copy: &mut [Line]) {
        let (lanes, extent, planes) =
            (self.pass.workers.lanes, self.pass.extent(self.geometry.input), BLOCK / L::PER_WORD);
        for (block, copy) in copy.chunks_exact_mut((rows.len() * planes).max(1)).enumerate() {
            let x: [_; BLOCK] = array(&[][..], |index| rows_of(self.x, extent, block * planes + index % planes, &rows));
            for (row, lines) in copy.chunks_exact_mut(planes).enumerate() {
                for index in 0..planes {
                    lines[index].store(lanes.by_channel(x[index][row].load(lanes)));
                }
            }
        }
    }

    /// Copies `rows` of one panel of `dy` with the channels in the lanes, and gives their sum.
    #[inline(always)]
    fn copy_dy(&self, panel: usize, rows: Range<usize>, copy: &mut [Line]) -> f32x16<L::Simd> {
        let (lanes, extent, planes) =
            (self.pass.workers.lanes, self.pass.extent(self.geometry.output), LANES / L::PER_WORD);
        let (zero, ones, present) =
            (splat(lanes, 0.0), splat(lanes, L::ONES), planes.min(extent.planes - panel * planes));
        let dy = &self.dy[panel * planes * extent.stride..];
        let mut total = zero;
        for (row, copy) in rows.zip(copy.chunks_exact_mut(planes)) {
            let mut lines = [zero; LANES];
            for index in 0..planes {
                if index < present {
                    lines[index] = dy[index * extent.stride + row].load(lanes);
                }
            }
            let (lines, mut sum) = (lanes.transpose(lines), zero);
            for index in 0..planes {
                copy[index].store(lines[index]);
                if self.has_bias {
                    sum = lanes.dot(sum, lines[index], ones);
                }
            }
            total += sum;
        }
        total
    }
}

#[inline(always)]
fn rows_of<'a>(map: &'a [Line], extent: Extent, plane: usize, rows: &Range<usize>) -> &'a [Line] {
    &map[plane.min(extent.planes - 1) * extent.stride + rows.start..][..rows.len()]
}

/// Those of a tap's links that lead to `positions`.
#[inline(always)]
fn within<'a>(links: &'a [Link], positions: &Range<usize>) -> &'a [Link] {
    let before = |position: usize| links.partition_point(|link| link.output < position);
    &links[before(positions.start)..before(positions.end)]
}
