//! Chooses the vector instructions that the CPU kernels run on.

use anyhow::{Result, ensure};
use fearless_simd::Level;

const AVX512_BF16: &str = "avx512-bf16";

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Isa {
    pub name: &'static str,
    pub level: Level,
}

impl Isa {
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

    pub fn has_bf16(&self) -> bool {
        self.name == AVX512_BF16
    }

    /// AVX-512, as it is detected here, includes the dot product of bytes.
    pub fn has_int8(&self) -> bool {
        self.name.starts_with("avx512")
    }

    /// Every choice on this processor, the best first. `ENGINE_SIMD` hides those above the one that it names.
    pub fn available() -> Vec<Self> {
        let mut available = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            let best = Level::new();
            let avx512 = best.as_avx512().map(|simd| Self { name: "avx512", level: Level::Avx512(simd) });
            if is_x86_feature_detected!("avx512bf16") {
                available.extend(avx512.map(|isa| Self { name: AVX512_BF16, ..isa }));
            }
            available.extend(avx512);
            available.extend(best.as_avx2().map(|simd| Self { name: "avx2", level: Level::Avx2(simd) }));
        }
        let baseline = if cfg!(target_arch = "aarch64") { "neon" } else { "baseline" };
        available.push(Self { name: baseline, level: Level::baseline() });
        available.split_off(available.iter().position(Self::is_requested).unwrap_or(0))
    }
}
