//! The register tiles that training's matrix products are made of: scalars of one operand times vectors of the other.

use fearless_simd::f32x16;

use super::lanes::Lanes;
use super::line::splat;

/// The most rows in a tile.
pub const BLOCK: usize = 8;

pub type Tile<S, const R: usize, const V: usize> = [[f32x16<S>; V]; R];

/// Covers a block of up to [`BLOCK`] rows with the largest tiles that fit the registers. Tiles may overhang the rows.
///
/// The body gets a tile's first row and column, and as constants its height and its width in vectors.
macro_rules! for_each_tile {
    (@at $first:expr, $size:expr, |$row:ident, $column:ident, $height:ident, $width:ident| $body:block) => {{
        const $height: usize = $size.0;
        const $width: usize = $size.1;
        let ($row, $column): (usize, usize) = $first;
        $body
    }};
    ($lanes:ty, $rows:expr, $columns:expr, $($tile:tt)*) => {{
        let (rows, columns): (usize, usize) = ($rows, $columns);
        if const { <$lanes>::WIDTH == 16 } {
            // A single column has too few sums to hide the latency of a multiplication.
            for pair in 0..(columns / 2).saturating_sub(columns % 2) {
                if rows > 4 {
                    for_each_tile!(@at (0, 2 * pair), (8, 2), $($tile)*)
                } else {
                    for_each_tile!(@at (0, 2 * pair), (4, 2), $($tile)*)
                }
            }
            if columns == 1 {
                for_each_tile!(@at (0, 0), (8, 1), $($tile)*)
            } else if columns % 2 == 1 {
                for row in (0..rows).step_by(4) {
                    for_each_tile!(@at (row, columns - 3), (4, 3), $($tile)*)
                }
            }
        } else {
            for column in 0..columns {
                for row in (0..rows).step_by(4) {
                    for_each_tile!(@at (row, column), (4, 1), $($tile)*)
                }
            }
        }
    }};
}
pub(crate) use for_each_tile;

/// Adds the outer product of `R` scalars and `V` vectors.
#[inline(always)]
pub fn add_outer<L: Lanes, const R: usize, const V: usize>(
    lanes: L,
    tile: &mut Tile<L::Simd, R, V>,
    scalar: impl Fn(usize) -> f32,
    vector: impl Fn(usize) -> f32x16<L::Simd>,
) {
    let vectors: [_; V] = array(splat(lanes, 0.0), vector);
    for (row, sums) in tile.iter_mut().enumerate() {
        let scalar = splat(lanes, scalar(row));
        for (sum, vector) in sums.iter_mut().zip(vectors) {
            *sum = lanes.dot(*sum, scalar, vector);
        }
    }
}

/// Like `std::array::from_fn`, but always inlined, so that `element` keeps the caller's instruction set.
#[inline(always)]
pub fn array<T: Copy, const N: usize>(filler: T, element: impl Fn(usize) -> T) -> [T; N] {
    let mut array = [filler; N];
    for (index, slot) in array.iter_mut().enumerate() {
        *slot = element(index);
    }
    array
}
