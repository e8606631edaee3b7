//! Where networks run.

use anyhow::{Context, Result, bail};

use crate::cuda::Gpu;
use crate::simd::Isa;

/// Enough to fill a large GPU.
const PARALLEL_TRAININGS: usize = 16;

#[derive(Clone, Debug)]
pub enum Device {
    /// The tuned CPU kernels.
    Cpu(Isa),
    /// Plain candle on the CPU: slow, and the oracle for the others.
    Candle,
    /// Backbones run through candle, and heads train through candle or on fused kernels.
    Cuda(Gpu),
}

impl Device {
    /// The instructions of work that has no GPU form, such as the few-shot learner. Its sums run in one order at any
    /// vector width, so all hosts with fused multiply-add agree.
    pub fn host_isa(&self) -> Isa {
        if let Self::Cpu(isa) = self { *isa } else { Isa::available()[0] }
    }

    /// The devices that `auto`, `cpu`, `candle`, `cuda` or `cuda:N` stands for: several only for several equal GPUs.
    pub fn open(request: &str) -> Result<Vec<Self>> {
        match request.to_ascii_lowercase().as_str() {
            "auto" if Gpu::count().is_ok_and(|count| count > 0) => Self::open("cuda"),
            "auto" | "cpu" => Ok(vec![Self::Cpu(Isa::detect()?)]),
            "candle" => Ok(vec![Self::Candle]),
            "cuda" => {
                let mut gpus: Vec<_> = (0..Gpu::count()?.max(1)).map(Gpu::open).collect::<Result<_>>()?;
                // A run has one numerics profile, so GPUs of another model than the first stay idle.
                let model = gpus[0].name().to_owned();
                gpus.retain(|gpu| gpu.name() == model);
                Ok(gpus.into_iter().map(Self::Cuda).collect())
            }
            other => {
                let Some(number) = other.strip_prefix("cuda:") else {
                    bail!("unknown device `{request}`\nhint: use auto, cpu, cuda, cuda:N or candle");
                };
                let number =
                    number.parse().with_context(|| format!("`{request}` does not name a GPU by its number"))?;
                Ok(vec![Self::Cuda(Gpu::open(number)?)])
            }
        }
    }

    /// Names all that decides this device's rounding. Equal profiles give equal results, bit for bit.
    pub fn numerics(&self) -> String {
        match self {
            Self::Cpu(isa) => format!("cpu {}", isa.name),
            Self::Candle => format!("candle {}", Isa::available()[0].name),
            Self::Cuda(gpu) if gpu.is_fused() => format!("cuda {}, fused", gpu.name()),
            Self::Cuda(gpu) => format!("cuda {}", gpu.name()),
        }
    }

    /// How many trainings fill a GPU, each driven by a thread of its own. `None` on a CPU, where the cores decide.
    pub fn parallel_jobs(&self) -> Option<usize> {
        match self {
            Self::Cuda(gpu) if gpu.is_fused() => Some(PARALLEL_TRAININGS),
            // Candle has one stream, so a second training would only wait.
            Self::Cuda(_) => Some(1),
            Self::Cpu(_) | Self::Candle => None,
        }
    }

    /// The candle device that computes here: the GPU, or else the CPU.
    pub fn candle(&self) -> candle_core::Device {
        match self {
            Self::Cuda(gpu) => gpu.candle(),
            Self::Cpu(_) | Self::Candle => candle_core::Device::Cpu,
        }
    }
}
