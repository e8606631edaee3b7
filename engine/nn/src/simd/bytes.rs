//! The dot product of bytes: four unsigned inputs times four signed weights, added to a 32-bit sum in each lane.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use super::isa::Isa;
use super::lanes::{Lanes, Vector, reinterpret};

/// Proof that the processor can multiply bytes, and how.
#[derive(Clone, Copy)]
pub struct ByteDot {
    is_fused: bool,
}

impl ByteDot {
    /// Arm's instruction takes signed inputs.
    pub const MAX_INPUT: u8 = if cfg!(target_arch = "aarch64") { 127 } else { 255 };

    pub fn new(isa: Isa) -> Option<Self> {
        isa.has_int8().then_some(Self { is_fused: isa.has_fused_byte_dot() })
    }

    /// Whether it is one instruction. Plain AVX2 takes three, and first adds adjacent products in 16 bits, which
    /// saturate unless the sum of the two weights stays within 128.
    pub fn is_fused(self) -> bool {
        self.is_fused
    }

    /// Whether these lanes can have that form. No code is generated for the others.
    pub const fn exists<L: Lanes>(fused: bool) -> bool {
        if fused { L::WIDTH >= 8 || cfg!(target_arch = "aarch64") } else { L::WIDTH == 8 }
    }
}

/// All three vectors hold whole numbers, as bits.
///
/// # Safety
/// The instruction set of `L` must have a [`ByteDot`], and `fused` must be what that says.
#[inline(always)]
pub unsafe fn dot<L: Lanes>(fused: bool, sums: Vector<L>, inputs: Vector<L>, weights: Vector<L>) -> Vector<L> {
    assert!(ByteDot::exists::<L>(fused));
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller vouches for the instructions, and any bits are a vector.
    unsafe {
        if L::WIDTH == 16 {
            reinterpret(_mm512_dpbusd_epi32(reinterpret(sums), reinterpret(inputs), reinterpret(weights)))
        } else if fused {
            reinterpret(avx_vnni(reinterpret(sums), reinterpret(inputs), reinterpret(weights)))
        } else {
            let pairs = _mm256_maddubs_epi16(reinterpret(inputs), reinterpret(weights));
            reinterpret(_mm256_add_epi32(reinterpret(sums), _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))))
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the caller vouches for the instruction, and any bits are a vector.
    unsafe {
        let [mut sums, inputs, weights]: [std::arch::aarch64::int32x4_t; 3] = reinterpret([sums, inputs, weights]);
        // The intrinsic is not stable yet.
        std::arch::asm!(
            ".arch_extension dotprod",
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) inputs, in(vreg) weights, options(pure, nomem, nostack, preserves_flags),
        );
        reinterpret(sums)
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    unreachable!("{:?} cannot be multiplied as bytes", (sums, inputs, weights))
}

/// In assembly, since the intrinsic would only be inlined into a second copy of all kernels, compiled for AVX-VNNI.
///
/// # Safety
/// The processor must have AVX-VNNI.
#[cfg(target_arch = "x86_64")]
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn avx_vnni(mut sums: __m256i, inputs: __m256i, weights: __m256i) -> __m256i {
    // SAFETY: the caller vouches for the instruction, which touches only these registers.
    unsafe {
        std::arch::asm!(
            "{{vex}} vpdpbusd {}, {}, {}",
            inout(ymm_reg) sums, in(ymm_reg) inputs, in(ymm_reg) weights, options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
