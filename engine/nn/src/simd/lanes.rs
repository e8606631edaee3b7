//! The vector arithmetic that all kernels are written against: one implementation for each number format.
#![allow(unsafe_code)]

use bytemuck::Pod;
use fearless_simd::prelude::*;

/// One register of f32 values.
pub type Vector<L> = <<L as Lanes>::Simd as Simd>::f32s;

/// The bytes that one lane multiplies at once: one f32, two bfloat16 or four quantised values.
pub const WORD: usize = 4;

pub trait Lanes: Copy + Send + Sync + 'static {
    type Simd: Simd;
    /// How maps and weights are stored.
    type Element: Pod + Send + Sync;

    const WIDTH: usize = <Vector<Self>>::LEN;
    const PER_WORD: usize = WORD / size_of::<Self::Element>();
    /// AVX-512 and NEON have 32 registers, and the others 16.
    const HAS_32_REGISTERS: bool = Self::WIDTH == 16 || cfg!(target_arch = "aarch64");
    /// The width of inference's register tiles.
    const TILE_VECTORS: usize = if Self::HAS_32_REGISTERS { 4 } else { 2 };
    /// A word whose elements are all one.
    const ONES: f32;

    fn simd(self) -> Self::Simd;

    /// Calls `body` with these instructions enabled. Use it through [`vectorized`].
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R;

    fn round(value: f32) -> Self::Element;

    /// # Safety
    /// `from` must be valid for reading [`Lanes::WIDTH`] elements.
    unsafe fn load(self, from: *const Self::Element) -> Vector<Self>;

    /// # Safety
    /// `to` must be valid for writing [`Lanes::WIDTH`] elements.
    unsafe fn store(self, to: *mut Self::Element, vector: Vector<Self>);

    /// Adds to each lane of `sums` the dot product of the elements in that lane's word of `a` and of `b`.
    fn dot<T: Simd, V: SimdFloat<T>>(self, sums: V, a: V, b: V) -> V;

    #[inline(always)]
    fn splat(self, value: f32) -> Vector<Self> {
        Vector::<Self>::splat(self.simd(), value)
    }

    /// The vector that starts at `values[at]`.
    #[inline(always)]
    fn read(self, values: &[f32], at: usize) -> Vector<Self> {
        Vector::<Self>::from_slice(self.simd(), &values[at..at + Self::WIDTH])
    }

    /// The same instructions on f32 elements.
    #[inline(always)]
    fn as_f32(self) -> F32<Self::Simd> {
        F32(self.simd())
    }

    /// `channels`, rounded up to whole vectors.
    #[inline(always)]
    fn padded(channels: usize) -> usize {
        channels.next_multiple_of(Self::WIDTH)
    }
}

/// Calls a closure with the instructions of `lanes` enabled. It must be inlined to be compiled for them.
macro_rules! vectorized {
    ($lanes:expr, $body:expr) => {
        $lanes.vectorize(
            #[inline(always)]
            $body,
        )
    };
}
pub(crate) use vectorized;

/// Evaluates an expression with `lanes` bound to the [`F32`] of an instruction set. It is compiled once for each.
macro_rules! with_lanes {
    ($isa:expr, |$lanes:ident| $body:expr) => {{
        macro_rules! on {
            ($simd:expr) => {{
                let $lanes = $crate::simd::lanes::F32($simd);
                $body
            }};
        }
        match $isa.level() {
            #[cfg(target_arch = "x86_64")]
            fearless_simd::Level::Avx512(simd) => on!(simd),
            #[cfg(target_arch = "x86_64")]
            fearless_simd::Level::Avx2(simd) => on!(simd),
            #[cfg(target_arch = "x86_64")]
            level => on!(level.as_sse2().expect("SSE2 is part of x86-64")),
            #[cfg(target_arch = "aarch64")]
            level => on!(level.as_neon().expect("NEON is part of AArch64")),
            #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
            _ => on!(fearless_simd::Fallback::new()),
        }
    }};
}
pub(crate) use with_lanes;

/// The bits of one register as another type.
///
/// # Safety
/// Any bits must be a valid `B`.
#[inline(always)]
pub unsafe fn reinterpret<A, B>(register: A) -> B {
    assert!(size_of::<A>() == size_of::<B>());
    // SAFETY: the sizes are equal, and the caller vouches for the bits.
    unsafe { std::mem::transmute_copy(&register) }
}

/// Zeroes the tiny weights of dead channels. Their products are subnormal numbers, on which Intel processors are slow.
#[inline(always)]
pub fn flush_to_zero(weight: f32) -> f32 {
    if weight.abs() < 1e-25 { 0.0 } else { weight }
}

#[derive(Clone, Copy)]
pub struct F32<S>(pub S);

impl<S: Simd> Lanes for F32<S> {
    type Simd = S;
    type Element = f32;
    const ONES: f32 = 1.0;

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        self.0.vectorize(body)
    }

    #[inline(always)]
    fn round(value: f32) -> f32 {
        flush_to_zero(value)
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> S::f32s {
        // SAFETY: the caller vouches for this many elements.
        S::f32s::from_slice(self.0, unsafe { std::slice::from_raw_parts(from, Self::WIDTH) })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, vector: S::f32s) {
        // SAFETY: the caller vouches for this many elements.
        vector.store_slice(unsafe { std::slice::from_raw_parts_mut(to, Self::WIDTH) });
    }

    #[inline(always)]
    fn dot<T: Simd, V: SimdFloat<T>>(self, sums: V, a: V, b: V) -> V {
        a.mul_add(b, sums)
    }
}
