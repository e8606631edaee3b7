//! Winograd's transforms between a tile of a map and the N x N points at which it is multiplied.

use fearless_simd::prelude::*;

use super::epilogue::Epilogue;
use super::memory::Map;
use super::product::Panel;
use crate::simd::lanes::{Lanes, Vector, vectorized};

/// A loop of at most six turns, written out so that the arrays which it indexes stay in registers.
macro_rules! unrolled {
    (for $index:ident in 0..$count:tt $body:block) => {
        unrolled!($index, $count, $body, 0 1 2 3 4 5)
    };
    ($index:ident, $count:tt, $body:block, $($value:literal)*) => {{
        $(let $index: usize = $value; if const { $value < $count } $body)*
    }};
}

/// One axis of the algorithm for tiles of `N` inputs and `M` outputs.
pub trait Transform<const N: usize, const M: usize> {
    const KERNEL: [[f32; 3]; N];
    fn input<L: Lanes>(d: [Vector<L>; N]) -> [Vector<L>; N];
    fn output<L: Lanes>(m: [Vector<L>; N]) -> [Vector<L>; M];
}

/// The transforms of Lavin and Gray, 2016.
pub struct Lavin;

impl Transform<4, 2> for Lavin {
    const KERNEL: [[f32; 3]; 4] = [[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]];

    #[inline(always)]
    fn input<L: Lanes>(d: [Vector<L>; 4]) -> [Vector<L>; 4] {
        [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]
    }

    #[inline(always)]
    fn output<L: Lanes>(m: [Vector<L>; 4]) -> [Vector<L>; 2] {
        [m[0] + m[1] + m[2], m[1] - m[2] - m[3]]
    }
}

impl Transform<6, 4> for Lavin {
    const KERNEL: [[f32; 3]; 6] = [
        [1.0 / 4.0, 0.0, 0.0],
        [-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
        [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
        [1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
        [1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
        [0.0, 0.0, 1.0],
    ];

    #[inline(always)]
    fn input<L: Lanes>(d: [Vector<L>; 6]) -> [Vector<L>; 6] {
        let (even, odd) = (d[2].mul_add(-4.0, d[4]), d[1].mul_add(-4.0, d[3]));
        let (near_even, near_odd) = (d[4] - d[2], d[3] - d[1]);
        let (first, last) = ((d[0] - d[2]).mul_add(4.0, near_even), near_odd.mul_add(-4.0, d[5] - d[3]));
        [first, even + odd, even - odd, near_odd.mul_add(2.0, near_even), near_odd.mul_add(-2.0, near_even), last]
    }

    #[inline(always)]
    fn output<L: Lanes>(m: [Vector<L>; 6]) -> [Vector<L>; 4] {
        let (sum, difference, far_sum, far_difference) = (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]);
        let last = far_difference.mul_add(8.0, difference) + m[5];
        [m[0] + sum + far_sum, far_difference.mul_add(2.0, difference), far_sum.mul_add(4.0, sum), last]
    }
}

/// A tile, by its sample and its first output row and column.
pub type Corner = [usize; 3];

/// Transforms the input of each tile into N x N rows of channels, at the start of its part of `points`.
pub fn inputs<L: Lanes, const N: usize, const M: usize>(
    lanes: L,
    input: Map<L>,
    padding: [usize; 2],
    corners: &[Corner],
    points: &mut [L::Element],
) where
    Lavin: Transform<N, M>,
{
    let (height, width, depth) = (input.shape.height, input.shape.width, L::padded(input.shape.channels));
    let (zeros, tile_pitch) = (vec![L::round(0.0); depth], points.len() / corners.len());
    assert!(corners.iter().all(|&[sample, ..]| sample < input.samples));
    vectorized!(lanes, move || {
        for (&[sample, top, left], tile) in corners.iter().zip(points.chunks_exact_mut(tile_pitch)) {
            let (top, left) = (top.wrapping_sub(padding[0]), left.wrapping_sub(padding[1]));
            let first = input.address((sample * height).wrapping_add(top).wrapping_mul(width).wrapping_add(left), 0);
            let pixel = |y: usize, x: usize| first.wrapping_add(y * width * input.pitch + x * input.pitch).cast_const();
            if top < height.saturating_sub(N - 1) && left < width.saturating_sub(N - 1) {
                // SAFETY: the whole tile is in the map.
                unsafe { input_tile(lanes, depth, pixel, tile) }
            } else {
                let is_inside = |y, x| top.wrapping_add(y) < height && left.wrapping_add(x) < width;
                let pixel = |y, x| if is_inside(y, x) { pixel(y, x) } else { zeros.as_ptr() };
                // SAFETY: each is a pixel of the map, or as many zeros.
                unsafe { input_tile(lanes, depth, pixel, tile) }
            }
        }
    });
}

/// # Safety
/// `pixel` must give `depth` elements for each row and column of the tile.
#[inline(always)]
unsafe fn input_tile<L: Lanes, const N: usize, const M: usize>(
    lanes: L,
    depth: usize,
    pixel: impl Fn(usize, usize) -> *const L::Element,
    tile: &mut [L::Element],
) where
    Lavin: Transform<N, M>,
{
    assert!(tile.len() >= N * N * depth);
    for channel in (0..depth / L::WIDTH).map(|vector| vector * L::WIDTH) {
        let mut rows = [[lanes.splat(0.0); N]; N];
        unrolled!(for x in 0..N {
            let mut column = [lanes.splat(0.0); N];
            unrolled!(for y in 0..N {
                // SAFETY: the caller vouches for the pixel.
                column[y] = unsafe { lanes.load(pixel(y, x).add(channel)) };
            });
            let column = Lavin::input::<L>(column);
            unrolled!(for y in 0..N {
                rows[y][x] = column[y]
            });
        });
        unrolled!(for y in 0..N {
            let row = Lavin::input::<L>(rows[y]);
            unrolled!(for x in 0..N {
                // SAFETY: the tile's length is asserted.
                unsafe { lanes.store(tile.as_mut_ptr().add((y * N + x) * depth + channel), row[x]) };
            });
        });
    }
}

/// Transforms each tile's N x N rows of `sums`, which are `TILE_VECTORS` vectors apart, into its outputs.
pub fn outputs<L: Lanes, const N: usize, const M: usize>(
    lanes: L,
    sums: &[f32],
    panel: Panel,
    corners: &[Corner],
    epilogue: Epilogue<L>,
) where
    Lavin: Transform<N, M>,
{
    let (output, tile_pitch, pitch) = (epilogue.output, sums.len() / corners.len(), L::TILE_VECTORS * L::WIDTH);
    assert!(tile_pitch >= N * N * pitch && panel.channel + panel.columns::<L>() <= L::padded(output.shape.channels));
    vectorized!(lanes, move || {
        for (&[sample, top, left], tile) in corners.iter().zip(sums.chunks_exact(tile_pitch)) {
            let (rows_left, columns_left) = (output.shape.height - top, output.shape.width - left);
            for vector in 0..panel.vectors {
                let channel = panel.channel + vector * L::WIDTH;
                let mut rows = [[lanes.splat(0.0); N]; M];
                unrolled!(for x in 0..N {
                    let mut column = [lanes.splat(0.0); N];
                    unrolled!(for y in 0..N {
                        // SAFETY: the tile's length is asserted.
                        column[y] =
                            unsafe { lanes.as_f32().load(tile.as_ptr().add((y * N + x) * pitch + vector * L::WIDTH)) };
                    });
                    if x == 1 {
                        // Each output adds point (1, 1) once, so a bias put there reaches them all.
                        column[1] += lanes.read(epilogue.bias, channel);
                    }
                    let column = Lavin::output::<L>(column);
                    unrolled!(for y in 0..M {
                        rows[y][x] = column[y]
                    });
                });
                let mut values = [[[lanes.splat(0.0)]; M]; M];
                let mut pixels = [[0; M]; M];
                unrolled!(for y in 0..M {
                    let row = Lavin::output::<L>(rows[y]);
                    unrolled!(for x in 0..M {
                        (values[y][x], pixels[y][x]) = ([row[x]], output.pixel(sample, top + y, left + x));
                    });
                    if y < rows_left && M <= columns_left {
                        // SAFETY: the whole row is in the output.
                        unsafe { epilogue.write(lanes, values[y], pixels[y], channel) }
                    } else if y < rows_left {
                        unrolled!(for x in 0..M {
                            if x < columns_left {
                                // SAFETY: this pixel is in the output.
                                unsafe { epilogue.write(lanes, [values[y][x]], [pixels[y][x]], channel) }
                            }
                        });
                    }
                });
            }
        }
    });
}
