//! Maps and weights in bfloat16, whose dot product does twice the work of a multiply-add.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use fearless_simd::prelude::*;
use fearless_simd::{Avx512, f32x16, u32x16};
use half::bf16;

use super::isa::Isa;
use super::lanes::{Lanes, reinterpret};
use super::line::Line;
use super::words::{Channels, Words};

/// Proof that the processor has AVX-512 with its BF16 extension.
#[derive(Clone, Copy)]
pub struct Bf16(Avx512);

impl Bf16 {
    pub fn new(isa: Isa) -> Option<Self> {
        isa.level().as_avx512().filter(|_| isa.has_bf16()).map(Self)
    }
}

impl Lanes for Bf16 {
    type Simd = Avx512;
    type Element = bf16;
    const ONES: f32 = f32::from_bits(0x3F80_3F80);

    #[inline(always)]
    fn simd(self) -> Avx512 {
        self.0
    }

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        // The operations of `Avx512` are inlined only where every feature that it stands for is enabled.
        #[inline]
        #[target_feature(enable = "avx512bf16,avx512bitalg,avx512bw,avx512cd,avx512dq,avx512f,avx512ifma,avx512vbmi")]
        #[target_feature(enable = "avx512vbmi2,avx512vl,avx512vnni,avx512vpopcntdq,adx,aes,bmi1,bmi2,cmpxchg16b,fma")]
        #[target_feature(enable = "fxsr,gfni,lzcnt,movbe,pclmulqdq,popcnt,rdrand,rdseed,sha,vaes,vpclmulqdq,xsave")]
        #[target_feature(enable = "xsavec,xsaveopt,xsaves")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` proves these features.
        unsafe { enabled(body) }
    }

    #[inline(always)]
    fn round(value: f32) -> bf16 {
        bf16::from_f32(value)
    }

    #[inline(always)]
    unsafe fn load(self, from: *const bf16) -> f32x16<Avx512> {
        // SAFETY: `self` proves the features, and the caller vouches for 16 elements.
        let widened = unsafe { _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())) };
        // SAFETY: `self` proves the features.
        unsafe { _mm512_castsi512_ps(_mm512_slli_epi32::<16>(widened)) }.simd_into(self.0)
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut bf16, vector: f32x16<Avx512>) {
        // SAFETY: `self` proves the features, and the caller vouches for 16 elements.
        unsafe { to.cast::<__m256bh>().write_unaligned(_mm512_cvtneps_pbh(vector.into())) }
    }

    #[inline(always)]
    fn dot<T: Simd, V: SimdFloat<T>>(self, sums: V, a: V, b: V) -> V {
        // SAFETY: `self` proves the features, and any bits are a vector.
        unsafe { reinterpret(_mm512_dpbf16_ps(reinterpret(sums), reinterpret(a), reinterpret(b))) }
    }
}

impl Words for Bf16 {
    #[inline(always)]
    fn unpack(self, line: &Line) -> Channels<Self> {
        let words: u32x16<_> = line.load(self).bitcast();
        [(words << 16u32).bitcast(), (words & 0xFFFF_0000).bitcast()]
    }

    #[inline(always)]
    fn pack(self, [low, high]: Channels<Self>) -> f32x16<Avx512> {
        // SAFETY: `self` proves the features, and any bits are a vector.
        unsafe {
            let halves = _mm512_cvtne2ps_pbh(high.into(), low.into());
            reinterpret(_mm512_permutexvar_epi16(reinterpret(const { order(2) }), reinterpret(halves)))
        }
    }

    #[inline(always)]
    fn by_channel(self, words: f32x16<Avx512>) -> f32x16<Avx512> {
        // SAFETY: `self` proves the features, and any bits are a vector.
        unsafe { reinterpret(_mm512_permutexvar_epi16(reinterpret(const { order(16) }), reinterpret(words))) }
    }
}

/// The places from which 32 elements in `rows` rows are transposed.
const fn order(rows: u16) -> [u16; 32] {
    let (mut places, mut index) = ([0; 32], 0);
    while index < 32 {
        places[index as usize] = index % rows * (32 / rows) + index / rows;
        index += 1;
    }
    places
}
