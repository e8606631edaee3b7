//! Opens the devices that a user names, and has a GPU prove itself before it is used.

use anyhow::{Context, Result, bail};

use crate::infer::Precision;
use crate::simd::Isa;
use crate::{Device, Gpu, probes};

/// Runs a check, unless one of this name has passed before with the same build.
pub type RunOnce<'a> = &'a dyn Fn(&str, &dyn Fn() -> Result<()>) -> Result<()>;

impl Device {
    /// The devices that `auto`, `cpu`, `candle`, `cuda` or `cuda:N` stands for: several only for several equal GPUs.
    ///
    /// A GPU is first compared with the CPU. Where our kernels fail that, it warns and computes through candle.
    pub fn open(request: &str) -> Result<Vec<Self>> {
        Self::open_remembering(request, &|_, check| check())
    }

    /// [`Device::open`], for a caller that remembers the checks that have passed.
    pub fn open_remembering(request: &str, run_once: RunOnce) -> Result<Vec<Self>> {
        let numbers = match request.to_ascii_lowercase().as_str() {
            "auto" if Gpu::count().is_ok_and(|count| count > 0) => Vec::from_iter(0..Gpu::count()?),
            "auto" | "cpu" => return Ok(vec![Self::Cpu(Isa::detect()?)]),
            "candle" => return Ok(vec![Self::Candle]),
            "cuda" => Vec::from_iter(0..Gpu::count()?.max(1)),
            other => {
                let Some(number) = other.strip_prefix("cuda:") else {
                    bail!("unknown device `{request}`\nhint: use auto, cpu, cuda, cuda:N or candle");
                };
                vec![number.parse().with_context(|| format!("`{request}` does not name a GPU by its number"))?]
            }
        };
        let first = checked(Gpu::open(numbers[0])?, run_once)?;
        let mut devices = Vec::new();
        // A run has one numerics profile, so GPUs of another model than the first stay idle.
        for number in numbers {
            if Gpu::name_of(number)? == first.name() {
                devices.push(Self::Cuda(Gpu::open(number)?.with_kernels(first.kernels())));
            }
        }
        Ok(devices)
    }
}

/// `gpu`, with those of our kernels turned off that disagree with the CPU.
fn checked(gpu: Gpu, run_once: RunOnce) -> Result<Gpu> {
    let mut kernels = gpu.kernels();
    let check = |kernels, what: &str, probe: &dyn Fn(&Device) -> Result<()>| {
        let device = Device::Cuda(gpu.clone().with_kernels(kernels));
        run_once(&format!("{what} on {}, {}", gpu.name(), gpu.driver_version()), &|| {
            tracing::info!("checking {what} on {gpu:?} against the CPU");
            probe(&device)
        })
    };
    let in_bf16 = |device: &Device| probes::check_inference(device, Precision::Bf16);
    if kernels.inference
        && let Err(error) = check(kernels, "the backbone's kernels", &in_bf16)
    {
        tracing::warn!(
            "the backbone's kernels fail their check on {gpu:?}, so it runs through candle, in f32: {error:#}"
        );
        kernels.inference = false;
    }
    if kernels.training
        && let Err(error) = check(kernels, "the training kernels", &probes::check_training)
    {
        tracing::warn!("the training kernels fail their check on {gpu:?}, so heads train through candle: {error:#}");
        kernels.training = false;
    }

    // Nothing is left to fall back on. A kernel that crashed above has also made the GPU unusable for this process.
    let required = |what: &str, probe: &dyn Fn(&Device) -> Result<()>| match check(kernels, what, probe) {
        Ok(()) => Ok(()),
        Err(error) => bail!(
            "{what} fails its check on {gpu:?}: {error:#}\n\
             hint: use `--device cpu`, or set ENGINE_CUDA_KERNELS=candle if a warning above names our kernels"
        ),
    };
    required("inference through candle", &|device| probes::check_inference(device, Precision::F32))?;
    if !kernels.training {
        required("training through candle", &probes::check_training)?;
    }
    Ok(gpu.with_kernels(kernels))
}
