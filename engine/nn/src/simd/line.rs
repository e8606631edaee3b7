//! Vectors of 16 floats, which training uses on every instruction set, and the operations that the library lacks.
#![allow(unsafe_code)]

use bytemuck::{Pod, Zeroable};
use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::lanes::Lanes;

pub const LANES: usize = 16;

/// One vector in memory, and one cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Line(pub [f32; LANES]);

impl Line {
    pub const ZERO: Self = Self([0.0; LANES]);

    pub fn zeros(len: usize) -> Vec<Self> {
        vec![Self::ZERO; len]
    }

    #[inline(always)]
    pub fn load<L: Lanes>(&self, lanes: L) -> f32x16<L::Simd> {
        f32x16::load_array_ref(lanes.simd(), &self.0)
    }

    #[inline(always)]
    pub fn store<S: Simd>(&mut self, vector: f32x16<S>) {
        vector.store_array(&mut self.0);
    }

    #[inline(always)]
    pub fn store_or_add<S: Simd>(&mut self, vector: f32x16<S>, add: bool) {
        self.store(if add { f32x16::load_array_ref(vector.simd, &self.0) + vector } else { vector });
    }
}

pub fn floats(lines: &[Line]) -> &[f32] {
    bytemuck::cast_slice(lines)
}

pub fn floats_mut(lines: &mut [Line]) -> &mut [f32] {
    bytemuck::cast_slice_mut(lines)
}

#[inline(always)]
pub fn splat<L: Lanes>(lanes: L, value: f32) -> f32x16<L::Simd> {
    f32x16::splat(lanes.simd(), value)
}

#[inline(always)]
pub fn widen<L: Lanes>(lanes: L, halves: &[f16; LANES]) -> f32x16<L::Simd> {
    #[cfg(target_arch = "x86_64")]
    use {super::lanes::reinterpret, std::arch::x86_64::*};
    let mut wide = [0.0; LANES];
    match lanes.simd().level() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the level proves that the processor has AVX-512F, and any bits are floats.
        fearless_simd::Level::Avx512(_) => wide = unsafe { reinterpret(_mm512_cvtph_ps(reinterpret(*halves))) },
        #[cfg(target_arch = "x86_64")]
        fearless_simd::Level::Avx2(_) => {
            let [low, high]: [__m128i; 2] = bytemuck::cast(*halves);
            // SAFETY: the level stands for x86-64-v3, which includes F16C.
            wide = bytemuck::cast(unsafe { [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)] });
        }
        _ => halves.convert_to_f32_slice(&mut wide),
    }
    f32x16::load_array(lanes.simd(), wide)
}

/// Asks for the cache line `index` values on from `start`. Any address is harmless.
#[inline(always)]
pub fn prefetch<T>(start: *const T, index: usize) {
    let address = start.wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch neither reads nor faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    let _ = address;
}

#[inline(always)]
pub fn transpose<S: Simd>(rows: [f32x16<S>; LANES]) -> [f32x16<S>; LANES] {
    interleave(rows, LANES)
}

/// Transposes the first `count` vectors as a matrix of 16 rows with `count` values each.
#[inline(always)]
pub fn interleave<S: Simd>(mut rows: [f32x16<S>; LANES], count: usize) -> [f32x16<S>; LANES] {
    for _ in 0..LANES.ilog2() {
        let before = rows;
        for row in 0..count / 2 {
            (rows[2 * row], rows[2 * row + 1]) = before[row].interleave(before[row + count / 2]);
        }
    }
    rows
}

/// The sum of each vector's lanes, for `N` a power of two up to 16. Much cheaper than one reduction for each.
#[inline(always)]
pub fn sums<S: Simd, const N: usize>(mut vectors: [f32x16<S>; N]) -> [f32; N] {
    for round in 1..=LANES.ilog2() {
        for pair in 0..(N >> round).max(1) {
            let (even, odd) = vectors[2 * pair].deinterleave(vectors[2 * pair + 1]);
            vectors[pair] = even + odd;
        }
    }
    let lanes = vectors[0].to_array();
    std::array::from_fn(|index| lanes[index])
}
