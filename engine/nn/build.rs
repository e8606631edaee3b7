//! Compiles the training kernels to PTX, in a build with the feature `cuda`.

use std::path::Path;
use std::process::Command;

const SOURCES: &str = "src/train/cuda/kernels";

fn main() {
    println!("cargo::rerun-if-changed={SOURCES}");
    if std::env::var_os("CARGO_FEATURE_CUDA").is_none() {
        return;
    }
    let output = Path::new(&std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("kernels.ptx");
    // The driver compiles PTX for the GPU at hand, so the oldest architecture of CUDA 13 serves all.
    let status = Command::new("nvcc")
        .args(["-ptx", "-arch=compute_75", "-std=c++17", "-Werror=all-warnings", &format!("{SOURCES}/all.cu"), "-o"])
        .arg(output)
        .status()
        .expect("the feature `cuda` needs nvcc on the PATH");
    assert!(status.success(), "nvcc failed");
}
