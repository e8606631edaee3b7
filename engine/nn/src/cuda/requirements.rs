//! The oldest driver and GPU that a build runs on.

use anyhow::{Result, ensure};

/// Ampere, the first with bfloat16 on its tensor cores.
const MIN_COMPUTE_CAPABILITY: (i32, i32) = (8, 0);

/// The kernels ship as PTX, which a driver reads only if it is as new as the toolkit that wrote it.
/// CUDA numbers a version as 1000 times the major plus 10 times the minor.
pub fn check(driver: u32, toolkit: u32, capability: (i32, i32)) -> Result<()> {
    let written = |version: u32| format!("{}.{}", version / 1000, version % 1000 / 10);
    let (supported, needed) = (written(driver), written(toolkit));
    ensure!(
        driver >= toolkit,
        "the NVIDIA driver is too old: it supports CUDA {supported}, and this build needs {needed}\n\
         hint: update the driver until `nvidia-smi` shows CUDA {needed} or later, or use `--device cpu`"
    );
    let (major, minor) = capability;
    ensure!(
        capability >= MIN_COMPUTE_CAPABILITY,
        "the GPU is too old: its compute capability is {major}.{minor}, and the engine needs 8.0 (Ampere) or later\n\
         hint: use `--device cpu`"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_driver_or_gpu_is_named() {
        let refusal = |driver, capability| check(driver, 13_000, capability).unwrap_err().to_string();
        assert!(refusal(12_080, (9, 0)).contains("supports CUDA 12.8, and this build needs 13.0"));
        assert!(refusal(13_000, (7, 5)).contains("compute capability is 7.5"));
        assert!(check(13_000, 13_000, (8, 0)).is_ok() && check(13_020, 13_000, (12, 0)).is_ok());
    }
}
