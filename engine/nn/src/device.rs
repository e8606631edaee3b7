//! Where networks run.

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
    /// Our CUDA kernels, or candle's where ours are turned off.
    Cuda(Gpu),
}

impl Device {
    /// The instructions of work that has no GPU form, such as the few-shot learner. Its sums run in one order at any
    /// vector width, so all hosts with fused multiply-add agree.
    pub fn host_isa(&self) -> Isa {
        if let Self::Cpu(isa) = self { *isa } else { Isa::available()[0] }
    }

    /// Names all that decides this device's rounding. Equal profiles give equal results, bit for bit.
    pub fn numerics(&self) -> String {
        match self {
            Self::Cpu(isa) => format!("cpu {}", isa.name),
            Self::Candle => format!("candle {}", Isa::available()[0].name),
            Self::Cuda(gpu) if gpu.kernels().training => format!("cuda {}, fused", gpu.name()),
            Self::Cuda(gpu) => format!("cuda {}", gpu.name()),
        }
    }

    /// How many trainings fill a GPU, each driven by a thread of its own. `None` on a CPU, where the cores decide.
    pub fn parallel_jobs(&self) -> Option<usize> {
        match self {
            Self::Cuda(gpu) if gpu.kernels().training => Some(PARALLEL_TRAININGS),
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
