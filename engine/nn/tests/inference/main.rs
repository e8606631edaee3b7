//! Inference: the kernels against candle, and backbones, checkpoints and ONNX against PyTorch and ONNX Runtime.

mod backbones;
mod damage;
mod kernels;
mod onnx;

use std::path::Path;
use std::process::Command;

use engine_nn::simd::Isa;
use engine_nn::{Device, Gpu};

/// The largest difference, as a share of the largest expected value.
fn relative_error(actual: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len());
    assert!(actual.iter().all(|value| value.is_finite()));
    let largest = expected.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
    actual
        .iter()
        .zip(expected)
        .fold(0.0, |error: f32, (actual, expected)| error.max((actual - expected).abs() / largest))
}

/// Every instruction set of this processor, and the GPU in a CUDA build or on the emulator, which must open.
fn tuned_devices() -> Vec<Device> {
    let gpu = Gpu::is_supported().then(|| Device::Cuda(Gpu::open(0).unwrap()));
    Isa::available().into_iter().map(Device::Cpu).chain(gpu).collect()
}

/// Runs a script of tests/peers on `folder`.
fn run_peer(script: &str, arguments: &[&str], folder: &Path) {
    let python = std::env::var("ENGINE_TEST_PYTHON").expect("ENGINE_TEST_PYTHON names a Python with the peers");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/peers").join(script);
    let output = Command::new(python).arg("-B").arg(script).args(arguments).arg(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
