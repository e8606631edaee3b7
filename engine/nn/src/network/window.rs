//! The geometry that convolutions and pools share.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Shape;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    /// TensorFlow's SAME: the output is the input divided by the stride, rounded up. An odd total goes to the end.
    Same,
    /// Rows above and below, and columns left and right.
    Around([usize; 2]),
}

impl Padding {
    pub const NONE: Self = Self::Around([0, 0]);
}

/// A window that slides over a map. Each pair is `[vertical, horizontal]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Window {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub pad_before: [usize; 2],
    pub pad_after: [usize; 2],
}

impl Window {
    pub fn new(input: Shape, kernel: [usize; 2], stride: usize, padding: Padding) -> Self {
        let (pad_before, pad_after) = match padding {
            Padding::Around(around) => (around, around),
            Padding::Same => {
                let total = [0, 1].map(|axis| {
                    let side = sides(input)[axis];
                    ((side.div_ceil(stride) - 1) * stride + kernel[axis]).saturating_sub(side)
                });
                (total.map(|total| total / 2), total.map(|total| total.div_ceil(2)))
            }
        };
        Self { kernel, stride: [stride; 2], pad_before, pad_after }
    }

    /// The window of a 1 x 1 convolution.
    pub fn pointwise() -> Self {
        Self::covering(Shape::new(1, 1, 1))
    }

    /// The window that sees the whole of `input` at once.
    pub fn covering(input: Shape) -> Self {
        Self::new(input, sides(input), 1, Padding::NONE)
    }

    /// PyTorch's `ceil_mode` for a pool whose stride is at most its kernel: a last window may hang over the edge.
    pub fn overhanging(kernel: usize, stride: usize) -> Self {
        Self { kernel: [kernel; 2], stride: [stride; 2], pad_before: [0; 2], pad_after: [stride - 1; 2] }
    }

    pub fn taps(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }

    /// The output's height and width. A side is zero where the kernel does not fit.
    pub fn output_sides(&self, input: Shape) -> [usize; 2] {
        [0, 1].map(|axis| {
            let padded = sides(input)[axis] + self.pad_before[axis] + self.pad_after[axis];
            padded.checked_sub(self.kernel[axis]).map_or(0, |slack| slack / self.stride[axis] + 1)
        })
    }

    /// For each output position and then each tap, the input position that it reads, or `None` for padding.
    pub fn sources(&self, input: Shape) -> Vec<Option<usize>> {
        let [height, width] = self.output_sides(input);
        let mut sources = Vec::with_capacity(height * width * self.taps());
        for position in 0..height * width {
            for tap in 0..self.taps() {
                let row = self.source(input, 0, position / width, tap / self.kernel[1]);
                let column = self.source(input, 1, position % width, tap % self.kernel[1]);
                sources.push(row.zip(column).map(|(row, column)| row * input.width + column));
            }
        }
        sources
    }

    /// The taps along `axis` that meet the input, and not padding, for the outputs at that row or column.
    pub fn live_taps(&self, input: Shape, axis: usize, output: usize) -> Range<usize> {
        let start = output * self.stride[axis];
        let end = (sides(input)[axis] + self.pad_before[axis]).saturating_sub(start).min(self.kernel[axis]);
        self.pad_before[axis].saturating_sub(start).min(end)..end
    }

    /// The input row or column under `tap` for the outputs at `output`. A tap on leading padding gives the first.
    pub fn input_under(&self, axis: usize, output: usize, tap: usize) -> usize {
        (output * self.stride[axis] + tap).saturating_sub(self.pad_before[axis])
    }

    pub(super) fn without_dead_taps(mut self, input: Shape) -> Self {
        for (axis, outputs) in self.output_sides(input).into_iter().enumerate() {
            let is_live = |tap: &usize| (0..outputs).any(|at| self.source(input, axis, at, *tap).is_some());
            let leading = (0..self.kernel[axis]).take_while(|tap| !is_live(tap)).count();
            let trailing = (0..self.kernel[axis]).rev().take_while(|tap| !is_live(tap)).count();
            if leading < self.kernel[axis] {
                self.kernel[axis] -= leading + trailing;
                self.pad_before[axis] -= leading;
                self.pad_after[axis] -= trailing;
            }
        }
        self
    }

    fn source(&self, input: Shape, axis: usize, output: usize, tap: usize) -> Option<usize> {
        self.live_taps(input, axis, output).contains(&tap).then(|| self.input_under(axis, output, tap))
    }
}

fn sides(shape: Shape) -> [usize; 2] {
    [shape.height, shape.width]
}
