//! Vectors of 16 floats, and the few operations on them that the SIMD library lacks.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;
use fearless_simd::{Level, f32x16};
use half::f16;
use half::slice::HalfFloatSliceExt;

pub const LANES: usize = 16;

/// One vector in memory, and one cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Line(pub [f32; LANES]);

impl Line {
    pub fn zeros(len: usize) -> Vec<Self> {
        vec![Self([0.0; LANES]); len]
    }

    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> f32x16<S> {
        f32x16::load_array_ref(simd, &self.0)
    }

    #[inline(always)]
    pub fn store<S: Simd>(&mut self, vector: f32x16<S>) {
        vector.store_array(&mut self.0);
    }

    #[inline(always)]
    pub fn store_or_add<S: Simd>(&mut self, vector: f32x16<S>, add: bool) {
        self.store(if add { self.load(vector.simd) + vector } else { vector });
    }
}

pub fn floats(lines: &[Line]) -> &[f32] {
    bytemuck::cast_slice(lines)
}

pub fn floats_mut(lines: &mut [Line]) -> &mut [f32] {
    bytemuck::cast_slice_mut(lines)
}

#[inline(always)]
pub fn splat<S: Simd>(simd: S, value: f32) -> f32x16<S> {
    f32x16::splat(simd, value)
}

#[inline(always)]
pub fn widen<S: Simd>(simd: S, halves: &[f16; LANES]) -> f32x16<S> {
    let mut wide = [0.0; LANES];
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::*;
        match simd.level() {
            // SAFETY: the level proves that the processor has AVX-512F, and `wide` has room for the vector.
            Level::Avx512(_) => unsafe {
                _mm512_storeu_ps(wide.as_mut_ptr(), _mm512_cvtph_ps(bytemuck::cast(*halves)))
            },
            Level::Avx2(_) => {
                let [low, high]: [__m128i; 2] = bytemuck::cast(*halves);
                // SAFETY: the level stands for x86-64-v3, which includes F16C.
                wide = bytemuck::cast(unsafe { [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)] });
            }
            _ => halves.convert_to_f32_slice(&mut wide),
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    halves.convert_to_f32_slice(&mut wide);
    f32x16::load_array(simd, wide)
}

/// Asks for the cache line of `values[index]`. An index past the end is harmless.
#[inline(always)]
pub fn prefetch<T>(values: &[T], index: usize) {
    let address = values.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch neither reads nor faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    let _ = address;
}

#[inline(always)]
pub fn transpose<S: Simd>(mut rows: [f32x16<S>; LANES]) -> [f32x16<S>; LANES] {
    for _ in 0..LANES.ilog2() {
        let before = rows;
        for row in 0..LANES / 2 {
            (rows[2 * row], rows[2 * row + 1]) = before[row].interleave(before[row + LANES / 2]);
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

/// A slice that several threads write at once, each in places of its own.
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it only hands out parts of a `&mut [T]`, and `slice`'s callers keep the parts apart.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(values: &'a mut [T]) -> Self {
        Self { start: values.as_mut_ptr(), len: values.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No other reference to these elements may be alive while the result is.
    #[allow(clippy::mut_from_ref)]
    #[inline(always)]
    pub unsafe fn slice(&self, start: usize, len: usize) -> &mut [T] {
        assert!(start + len <= self.len);
        // SAFETY: the range is in bounds, and the caller vouches that it is not shared.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }

    /// # Safety
    /// As for [`Self::slice`].
    #[allow(clippy::mut_from_ref)]
    #[inline(always)]
    pub unsafe fn at(&self, index: usize) -> &mut T {
        // SAFETY: passed on to the caller.
        unsafe { &mut self.slice(index, 1)[0] }
    }
}
