//! Windows that keep channels apart: depthwise convolutions and pools.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::epilogue::Epilogue;
use super::memory::Map;
use crate::network::Window;
use crate::simd::lanes::Lanes;
use crate::workers::{Workers, split};

/// How a window's values become one, in each channel.
pub enum Reduction {
    /// With a row of weights for each tap, padded to whole vectors. With one tap, this is any element-wise affine map.
    WeightedSum(Vec<f32>),
    Maximum,
    Mean {
        counts_padding: bool,
    },
}

/// The part of one output's window that lies on the input.
struct Patch {
    output: usize,
    /// The input pixel under the first live tap.
    input: usize,
    taps: [Range<usize>; 2],
}

pub fn slide<L: Lanes>(workers: Workers<L>, window: Window, how: &Reduction, input: Map<L>, epilogue: Epilogue<L>) {
    let (lanes, output) = (workers.lanes, epilogue.output);
    assert!(input.samples == output.samples && input.shape.channels == output.shape.channels);
    let [rows, columns] = [0, 1].map(|axis| -> Vec<_> {
        let span = |at: usize| {
            let taps = window.live_taps(input.shape, axis, at);
            (window.input_under(axis, at, taps.start), taps)
        };
        (0..[output.shape.height, output.shape.width][axis]).map(span).collect()
    });
    let vectors = output.vectors().count();
    split!(workers.units(output.samples * rows.len(), 2 * output.pixels() * vectors * window.taps()), move |lines| {
        for line in lines {
            let (sample, (y, down)) = (line / rows.len(), &rows[line % rows.len()]);
            for (pixel, (x, across)) in (line * columns.len()..).zip(&columns) {
                let taps = [down.clone(), across.clone()];
                let patch = Patch { output: pixel, input: input.pixel(sample, *y, *x), taps };
                let mut vector = 0;
                while vector < vectors {
                    let channel = vector * L::WIDTH;
                    vector += match vectors - vector {
                        1 => reduce::<L, 1>(lanes, (window, how), &input, (&patch, channel), &epilogue),
                        2 | 3 => reduce::<L, 2>(lanes, (window, how), &input, (&patch, channel), &epilogue),
                        _ => reduce::<L, 4>(lanes, (window, how), &input, (&patch, channel), &epilogue),
                    };
                }
            }
        }
    });
}

/// Computes `V` vectors of one output from `channel` on, and returns `V`.
#[inline(always)]
fn reduce<L: Lanes, const V: usize>(
    lanes: L,
    (window, how): (Window, &Reduction),
    input: &Map<L>,
    (patch, channel): (&Patch, usize),
    epilogue: &Epilogue<L>,
) -> usize {
    let mut values = [lanes.splat(0.0); V];
    // A macro, so that each reduction has loops of its own.
    macro_rules! fold {
        (|$at:pat_param| $start:expr, |$so_far:ident, $next:ident, $tap:pat_param| $step:expr) => {{
            for vector in 0..V {
                let $at = channel + vector * L::WIDTH;
                values[vector] = $start;
            }
            for (down, row) in patch.taps[0].clone().enumerate() {
                for (across, column) in patch.taps[1].clone().enumerate() {
                    let pixel = input.address(patch.input + down * input.shape.width + across, channel);
                    for vector in 0..V {
                        let ($at, $tap) = (channel + vector * L::WIDTH, row * window.kernel[1] + column);
                        // SAFETY: a patch holds only taps that lie on the input, which has the output's channels.
                        let ($so_far, $next) = (values[vector], unsafe { lanes.load(pixel.add(vector * L::WIDTH)) });
                        values[vector] = $step;
                    }
                }
            }
        }};
    }
    match how {
        Reduction::WeightedSum(weights) => fold!(|at| lanes.read(epilogue.bias, at), |sum, next, tap| {
            next.mul_add(lanes.read(weights, tap * epilogue.bias.len() + at), sum)
        }),
        Reduction::Maximum => fold!(|_| lanes.splat(f32::NEG_INFINITY), |best, next, _| best.max(next)),
        &Reduction::Mean { counts_padding } => {
            fold!(|_| lanes.splat(0.0), |sum, next, _| sum + next);
            let count = if counts_padding { window.taps() } else { patch.taps[0].len() * patch.taps[1].len() };
            for value in &mut values {
                *value *= 1.0 / count as f32;
            }
        }
    }
    // SAFETY: `slide` visits each pixel and channel of the output once.
    unsafe { epilogue.write(lanes, [values], [patch.output], channel) };
    V
}
