//! The register tiles that all matrix products are made of: scalars of one operand times vectors of the other.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::lanes::splat;
pub use crate::infer::cpu::lanes::Plain;

/// The most rows in a tile.
pub const BLOCK: usize = super::super::layout::INPUT_BLOCK;

pub type Tile<S, const R: usize, const V: usize> = [[f32x16<S>; V]; R];

pub trait Product {
    /// Computes and stores `R` rows from `row` of the block, by `V` vectors from `column`.
    fn tile<const R: usize, const V: usize>(&mut self, row: usize, column: usize);
}

/// The format of a product's operands. A lane holds one f32, or two bfloat16 whose products are added up.
pub trait Format: Copy + Sync {
    type Simd: Simd;
    /// A lane that holds ones.
    const ONES: f32;

    fn simd(self) -> Self::Simd;

    /// Calls `body`, which must be `#[inline(always)]`, with the format's instructions enabled.
    fn enable(self, body: impl FnOnce());

    fn dot(self, sums: f32x16<Self::Simd>, a: f32x16<Self::Simd>, b: f32x16<Self::Simd>) -> f32x16<Self::Simd>;
}

impl<S: Simd> Format for Plain<S> {
    type Simd = S;
    const ONES: f32 = 1.0;

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    /// The crew has enabled them.
    #[inline(always)]
    fn enable(self, body: impl FnOnce()) {
        body();
    }

    #[inline(always)]
    fn dot(self, sums: f32x16<S>, a: f32x16<S>, b: f32x16<S>) -> f32x16<S> {
        a.mul_add(b, sums)
    }
}

/// Whether there are 32 registers of 16 floats.
pub const fn has_wide_registers<S: Simd>() -> bool {
    S::f32s::LEN == 16
}

/// Covers a block of up to [`BLOCK`] rows with the largest tiles that fit the registers. Tiles may overhang `rows`.
#[inline(always)]
pub fn cover<S: Simd>(rows: usize, columns: usize, mut product: impl Product) {
    if const { has_wide_registers::<S>() } {
        for column in (0..columns / 2).map(|pair| 2 * pair) {
            if rows > 4 { product.tile::<8, 2>(0, column) } else { product.tile::<4, 2>(0, column) }
        }
        if columns % 2 == 1 {
            product.tile::<8, 1>(0, columns - 1);
        }
    } else {
        for column in 0..columns {
            for row in (0..rows).step_by(4) {
                product.tile::<4, 1>(row, column);
            }
        }
    }
}

#[inline(always)]
pub fn zeros<S: Simd, const R: usize, const V: usize>(simd: S) -> Tile<S, R, V> {
    [[splat(simd, 0.0); V]; R]
}

/// Adds the outer product of `R` scalars and `V` vectors.
#[inline(always)]
pub fn add_outer<F: Format, const R: usize, const V: usize>(
    format: F,
    tile: &mut Tile<F::Simd, R, V>,
    scalar: impl Fn(usize) -> f32,
    vector: impl Fn(usize) -> f32x16<F::Simd>,
) {
    let simd = format.simd();
    let vectors: [_; V] = array(splat(simd, 0.0), vector);
    for (row, sums) in tile.iter_mut().enumerate() {
        let scalar = splat(simd, scalar(row));
        for (sum, vector) in sums.iter_mut().zip(vectors) {
            *sum = format.dot(*sum, scalar, vector);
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
