//! The vector arithmetic that all kernels are written against: one implementation for each number format.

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
    const TILE_VECTORS: usize = if Self::HAS_32_REGISTERS { 4 } else { 2 };

    fn simd(self) -> Self::Simd;

    /// Calls `body`, which must be `#[inline(always)]`, with these instructions enabled.
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R;

    fn round(value: f32) -> Self::Element;

    /// # Safety
    /// `from` must be valid for reading [`Lanes::WIDTH`] elements.
    unsafe fn load(self, from: *const Self::Element) -> Vector<Self>;

    /// # Safety
    /// `to` must be valid for writing [`Lanes::WIDTH`] elements.
    unsafe fn store(self, to: *mut Self::Element, vector: Vector<Self>);

    /// Adds to each lane of `sums` the dot product of the elements in that lane's word of `a` and of `b`.
    fn dot(self, sums: Vector<Self>, a: Vector<Self>, b: Vector<Self>) -> Vector<Self>;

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
    fn plain(self) -> Plain<Self::Simd> {
        Plain(self.simd())
    }

    /// `channels`, rounded up to whole vectors.
    #[inline(always)]
    fn padded(channels: usize) -> usize {
        channels.next_multiple_of(Self::WIDTH)
    }
}

/// Zero for the vanishing weights of dead channels, which breed subnormal numbers and so slow Intel processors badly.
#[inline(always)]
pub fn without_dust(weight: f32) -> f32 {
    if weight.abs() < 1e-25 { 0.0 } else { weight }
}

#[derive(Clone, Copy)]
pub struct Plain<S>(pub S);

impl<S: Simd> Lanes for Plain<S> {
    type Simd = S;
    type Element = f32;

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
        without_dust(value)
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
    fn dot(self, sums: S::f32s, a: S::f32s, b: S::f32s) -> S::f32s {
        a.mul_add(b, sums)
    }
}
