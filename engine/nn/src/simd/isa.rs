//! Chooses the vector instructions that the CPU kernels run on.

use anyhow::{Result, ensure};
use fearless_simd::Level;

/// An instruction set that this processor has. Kernels rely on that, so only this module can make one.
#[derive(Clone, Copy, Debug)]
pub struct Isa {
    pub name: &'static str,
    level: Level,
    /// With the dot product that is optional at its level: BF16 for AVX-512, VNNI for AVX2, and that of bytes for NEON.
    is_extended: bool,
}

impl Isa {
    /// The [`Self::products`] of AVX-512 in bfloat16.
    pub const MOST_PRODUCTS: usize = 32;

    /// The best available. Fails if the environment variable `ENGINE_SIMD` names one that this processor lacks.
    pub fn detect() -> Result<Self> {
        let available = Self::available();
        if let Ok(wanted) = std::env::var("ENGINE_SIMD") {
            let names = available.iter().map(|isa| isa.name).collect::<Vec<_>>().join(", ");
            ensure!(available[0].is_requested(), "ENGINE_SIMD is `{wanted}`, but this processor offers {names}");
        }
        Ok(available[0])
    }

    fn is_requested(&self) -> bool {
        std::env::var("ENGINE_SIMD").is_ok_and(|wanted| wanted.eq_ignore_ascii_case(self.name))
    }

    pub(crate) fn level(&self) -> Level {
        self.level
    }

    /// The floats in a register.
    fn width(&self) -> usize {
        match self.level {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(_) => 16,
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(_) => 8,
            _ => 4,
        }
    }

    pub fn has_bf16(&self) -> bool {
        self.width() == 16 && self.is_extended
    }

    /// How many products of floats one instruction adds up.
    pub fn products(&self) -> usize {
        if self.has_bf16() { Self::MOST_PRODUCTS } else { self.width() }
    }

    pub fn has_int8(&self) -> bool {
        self.width() >= 8 || self.is_extended
    }

    /// AVX-512, as it is detected here, includes VNNI.
    pub(super) fn has_fused_byte_dot(&self) -> bool {
        self.width() == 16 || self.is_extended
    }

    /// Every choice on this processor, the best first. `ENGINE_SIMD` hides those above the one that it names.
    pub fn available() -> Vec<Self> {
        let mut available = Vec::new();
        let mut offer = |[name, extended_name]: [&'static str; 2], level: Option<Level>, has_extension: bool| {
            let plain = level.map(|level| Self { name, level, is_extended: false });
            let extended =
                plain.filter(|_| has_extension).map(|isa| Self { name: extended_name, is_extended: true, ..isa });
            available.extend(extended.into_iter().chain(plain));
        };
        #[cfg(target_arch = "x86_64")]
        {
            let (avx512, avx2) = (Level::new().as_avx512(), Level::new().as_avx2());
            offer(["avx512", "avx512-bf16"], avx512.map(Level::Avx512), is_x86_feature_detected!("avx512bf16"));
            offer(["avx2", "avx2-vnni"], avx2.map(Level::Avx2), is_x86_feature_detected!("avxvnni"));
        }
        #[cfg(target_arch = "aarch64")]
        offer(["neon", "neon-dotprod"], Some(Level::baseline()), std::arch::is_aarch64_feature_detected!("dotprod"));
        #[cfg(not(target_arch = "aarch64"))]
        offer(["baseline"; 2], Some(Level::baseline()), false);
        available.split_off(available.iter().position(Self::is_requested).unwrap_or(0))
    }
}
