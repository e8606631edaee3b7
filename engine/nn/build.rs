//! Compiles the CUDA kernels to PTX, in a build with the feature `cuda`.

use std::path::Path;
use std::process::Command;

const MODULE: &str = "src/cuda/kernels.cu";
const INCLUDED: &[&str] = &["src/infer/cuda/kernels", "src/train/cuda/kernels"];

fn main() {
    println!("cargo::rerun-if-changed={MODULE}");
    if std::env::var_os("CARGO_FEATURE_CUDA").is_none() {
        return;
    }
    INCLUDED.iter().for_each(|folder| println!("cargo::rerun-if-changed={folder}"));
    let output = Path::new(&std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("kernels.ptx");
    // The driver compiles PTX for the GPU at hand, so Ampere's serves all later ones.
    let status = Command::new("nvcc")
        .args(["-ptx", "-arch=compute_80", "-std=c++17", "-Werror=all-warnings", MODULE, "-o"])
        .arg(output)
        .status()
        .expect("the feature `cuda` needs nvcc on the PATH");
    assert!(status.success(), "nvcc failed");
}
