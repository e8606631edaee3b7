//! Windows that keep channels apart: depthwise convolutions and pools.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::lanes::{Lanes, Vector};
use super::memory::Map;
use super::sink::Sink;
use super::team::Team;
use crate::network::Window;

/// The part of one output's window that lies on the input.
struct Patch {
    output: usize,
    /// The input pixel under the first live tap.
    input: usize,
    taps: [Range<usize>; 2],
}

/// Folds each window into one value for each channel.
trait Reduction<L: Lanes>: Sync {
    fn start(&self, lanes: L, channel: usize) -> Vector<L>;
    fn fold(&self, lanes: L, so_far: Vector<L>, value: Vector<L>, tap: usize, channel: usize) -> Vector<L>;
    fn write<const V: usize>(&self, lanes: L, values: [Vector<L>; V], patch: &Patch, channel: usize);
}

/// `weights` holds a row for each tap, padded to whole vectors. With one tap, this is any element-wise affine map.
pub fn depthwise<L: Lanes>(lanes: L, window: Window, weights: &[f32], input: Map<L>, sink: &Sink<L>, team: Team) {
    struct Depthwise<'a, L: Lanes>(&'a [f32], Sink<'a, L>);
    impl<L: Lanes> Reduction<L> for Depthwise<'_, L> {
        #[inline(always)]
        fn start(&self, lanes: L, channel: usize) -> Vector<L> {
            lanes.read(self.1.bias, channel)
        }

        #[inline(always)]
        fn fold(&self, lanes: L, sum: Vector<L>, value: Vector<L>, tap: usize, channel: usize) -> Vector<L> {
            value.mul_add(lanes.read(self.0, tap * self.1.bias.len() + channel), sum)
        }

        #[inline(always)]
        fn write<const V: usize>(&self, lanes: L, sums: [Vector<L>; V], patch: &Patch, channel: usize) {
            // SAFETY: `slide` visits only the pixels and channels of the output.
            unsafe { self.1.write(lanes, [sums], [patch.output], channel) }
        }
    }
    slide(lanes, window, input, sink.output, team, Depthwise(weights, *sink));
}

pub fn max_pool<L: Lanes>(lanes: L, window: Window, input: Map<L>, output: Map<L>, team: Team) {
    struct Maximum<L: Lanes>(Map<L>);
    impl<L: Lanes> Reduction<L> for Maximum<L> {
        #[inline(always)]
        fn start(&self, lanes: L, _: usize) -> Vector<L> {
            lanes.splat(f32::NEG_INFINITY)
        }

        #[inline(always)]
        fn fold(&self, _: L, best: Vector<L>, value: Vector<L>, _: usize, _: usize) -> Vector<L> {
            best.max(value)
        }

        #[inline(always)]
        fn write<const V: usize>(&self, _: L, values: [Vector<L>; V], patch: &Patch, channel: usize) {
            for (vector, value) in values.into_iter().enumerate() {
                self.0.store(patch.output, channel + vector * L::WIDTH, value);
            }
        }
    }
    slide(lanes, window, input, output, team, Maximum(output));
}

pub fn average_pool<L: Lanes>(
    lanes: L,
    window: Window,
    counts_padding: bool,
    input: Map<L>,
    output: Map<L>,
    team: Team,
) {
    struct Mean<L: Lanes> {
        output: Map<L>,
        fixed_count: Option<usize>,
    }
    impl<L: Lanes> Reduction<L> for Mean<L> {
        #[inline(always)]
        fn start(&self, lanes: L, _: usize) -> Vector<L> {
            lanes.splat(0.0)
        }

        #[inline(always)]
        fn fold(&self, _: L, sum: Vector<L>, value: Vector<L>, _: usize, _: usize) -> Vector<L> {
            sum + value
        }

        #[inline(always)]
        fn write<const V: usize>(&self, _: L, sums: [Vector<L>; V], patch: &Patch, channel: usize) {
            let share = 1.0 / self.fixed_count.unwrap_or(patch.taps[0].len() * patch.taps[1].len()) as f32;
            for (vector, sum) in sums.into_iter().enumerate() {
                self.output.store(patch.output, channel + vector * L::WIDTH, sum * share);
            }
        }
    }
    slide(lanes, window, input, output, team, Mean { output, fixed_count: counts_padding.then(|| window.taps()) });
}

fn slide<L: Lanes>(lanes: L, window: Window, input: Map<L>, output: Map<L>, team: Team, reduction: impl Reduction<L>) {
    assert!(input.samples == output.samples && input.shape.channels == output.shape.channels);
    let [rows, columns] = [0, 1].map(|axis| -> Vec<_> {
        let span = |at: usize| {
            let taps = window.live_taps(input.shape, axis, at);
            ((at * window.stride[axis] + taps.start).saturating_sub(window.pad_before[axis]), taps)
        };
        (0..[output.shape.height, output.shape.width][axis]).map(span).collect()
    });
    let vectors = output.vectors().count();
    team.share(2 * output.pixels() * vectors * window.taps(), &|share| {
        lanes.vectorize(
            #[inline(always)]
            || {
                for line in share.of(output.samples * rows.len()) {
                    let (sample, (y, down)) = (line / rows.len(), &rows[line % rows.len()]);
                    for (pixel, (x, across)) in (line * columns.len()..).zip(&columns) {
                        let taps = [down.clone(), across.clone()];
                        let patch = Patch { output: pixel, input: input.pixel(sample, *y, *x), taps };
                        let mut vector = 0;
                        while vector < vectors {
                            let channel = vector * L::WIDTH;
                            vector += match vectors - vector {
                                1 => reduce::<L, 1>(lanes, window, &input, &patch, channel, &reduction),
                                2 | 3 => reduce::<L, 2>(lanes, window, &input, &patch, channel, &reduction),
                                _ => reduce::<L, 4>(lanes, window, &input, &patch, channel, &reduction),
                            };
                        }
                    }
                }
            },
        );
    });
}

/// Does `V` vectors of one output at once, and returns that number.
#[inline(always)]
fn reduce<L: Lanes, const V: usize>(
    lanes: L,
    window: Window,
    input: &Map<L>,
    patch: &Patch,
    channel: usize,
    reduction: &impl Reduction<L>,
) -> usize {
    let mut values = [lanes.splat(0.0); V];
    for (vector, value) in values.iter_mut().enumerate() {
        *value = reduction.start(lanes, channel + vector * L::WIDTH);
    }
    for (down, row) in patch.taps[0].clone().enumerate() {
        for (across, column) in patch.taps[1].clone().enumerate() {
            let pixel = input.address(patch.input + down * input.shape.width + across, channel);
            for (vector, value) in values.iter_mut().enumerate() {
                // SAFETY: a patch holds only taps that lie on the input, which has the output's channels.
                let next = unsafe { lanes.load(pixel.add(vector * L::WIDTH)) };
                *value =
                    reduction.fold(lanes, *value, next, row * window.kernel[1] + column, channel + vector * L::WIDTH);
            }
        }
    }
    reduction.write(lanes, values, patch, channel);
    V
}
