//! Windows that keep channels apart: depthwise convolutions and pools.

use fearless_simd::prelude::*;

use super::direct::{Band, Operand, bands, for_each_chunk};
use super::epilogue::Epilogue;
use super::memory::Map;
use super::product::Row;
use crate::network::Window;
use crate::simd::lanes::{Lanes, vectorized};
use crate::simd::tile::array;
use crate::workers::Workers;

/// How a window's values become one, in each channel.
pub enum Reduction {
    /// With a row of weights for each tap, padded to whole vectors. With one tap, this is any element-wise affine map.
    WeightedSum(Vec<f32>),
    Maximum,
    Mean {
        counts_padding: bool,
    },
}

/// Outputs that share each weight that is read.
const TILE_PIXELS: usize = 4;

/// The windows of one region of the output, which all meet the input with the same taps.
struct Windows<'a, L: Lanes> {
    lanes: L,
    window: Window,
    region: [&'a Band; 2],
    how: &'a Reduction,
    input: Map<L>,
    epilogue: Epilogue<'a, L>,
}

pub fn slide<L: Lanes>(workers: Workers<L>, window: Window, how: &Reduction, input: Map<L>, epilogue: Epilogue<L>) {
    let (lanes, output, operand) = (workers.lanes, epilogue.output, Operand::map(&input));
    assert!(input.samples == output.samples && input.shape.channels == output.shape.channels);
    assert!([output.shape.height, output.shape.width] == window.output_sides(input.shape));
    let bands = [0, 1].map(|axis| bands(window, input.shape, axis));
    workers.pool.share(2 * output.pixels() * output.vectors().count() * window.taps(), &|share| {
        for region in bands[0].iter().flat_map(|rows| bands[1].iter().map(move |columns| [rows, columns])) {
            for_each_chunk(window, &operand, &output, region, share, |pixels| {
                vectorized!(lanes, || {
                    let windows = Windows { lanes, window, region, how, input, epilogue };
                    let (tiles, rest) = pixels.as_chunks::<TILE_PIXELS>();
                    for tile in tiles {
                        windows.compute(tile);
                    }
                    for &pixel in rest {
                        windows.compute(&[pixel]);
                    }
                })
            });
        }
    });
}

impl<L: Lanes> Windows<'_, L> {
    #[inline(always)]
    fn compute<const R: usize>(&self, pixels: &[Row; R]) {
        let (mut channel, channels) = (0, L::padded(self.input.shape.channels));
        while channel < channels {
            channel += match (channels - channel) / L::WIDTH {
                1 => self.reduce::<R, 1>(pixels, channel),
                4.. if const { R == 1 || L::HAS_32_REGISTERS } => self.reduce::<R, 4>(pixels, channel),
                _ => self.reduce::<R, 2>(pixels, channel),
            };
        }
    }

    /// Computes `V` vectors of each pixel from `channel` on, and returns how many channels those are.
    #[inline(always)]
    fn reduce<const R: usize, const V: usize>(&self, pixels: &[Row; R], channel: usize) -> usize {
        let Self { lanes, window, region: [rows, columns], input, ref epilogue, .. } = *self;
        let mut values = [[lanes.splat(0.0); V]; R];
        // A macro, so that each reduction has loops of its own.
        macro_rules! fold {
            (|$at:pat_param| $start:expr, |$tap:pat_param| $of_tap:expr, |$so_far:ident, $next:ident, $own:pat_param| $step:expr) => {{
                for vector in 0..V {
                    let $at = channel + vector * L::WIDTH;
                    for pixel in 0..R {
                        values[pixel][vector] = $start;
                    }
                }
                for (down, row) in rows.taps.clone().enumerate() {
                    for (across, column) in columns.taps.clone().enumerate() {
                        let (first, $tap) = (
                            input.address(down * input.shape.width + across, channel),
                            row * window.kernel[1] + column,
                        );
                        let of_tap = $of_tap;
                        for vector in 0..V {
                            for pixel in 0..R {
                                let from = first.wrapping_byte_add(pixels[pixel].input).wrapping_add(vector * L::WIDTH);
                                // SAFETY: a region's taps lie on the input, which has the output's channels.
                                let ($so_far, $next) = (values[pixel][vector], unsafe { lanes.load(from) });
                                let $own = (of_tap, vector * L::WIDTH);
                                values[pixel][vector] = $step;
                            }
                        }
                    }
                }
            }};
        }
        match self.how {
            Reduction::WeightedSum(weights) => fold!(
                |at| lanes.read(epilogue.bias, at),
                |tap| &weights[tap * epilogue.bias.len() + channel..][..V * L::WIDTH],
                |sum, next, (weights, at)| next.mul_add(lanes.read(weights, at), sum)
            ),
            Reduction::Maximum => fold!(|_| lanes.splat(f32::NEG_INFINITY), |tap| tap, |best, next, _| best.max(next)),
            &Reduction::Mean { counts_padding } => {
                fold!(|_| lanes.splat(0.0), |tap| tap, |sum, next, _| sum + next);
                let count = if counts_padding { window.taps() } else { rows.taps.len() * columns.taps.len() };
                for value in values.as_flattened_mut() {
                    *value *= 1.0 / count as f32;
                }
            }
        }
        // SAFETY: `slide` visits each pixel and channel of the output once.
        unsafe { epilogue.write(lanes, values, array(0, |pixel| pixels[pixel].output), channel) };
        V * L::WIDTH
    }
}
