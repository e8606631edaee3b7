//! The gradient tests, run on CUDA kernels with planted faults. They must notice each one.

use std::process::Command;

const WITH_EMULATOR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/cuda/with-emulator");

#[test]
#[ignore = "needs g++"]
fn a_fault_in_a_cuda_kernel_fails_the_gradient_tests() {
    let faults = [
        ("a wrong index", "s/tile(other, link.x, own)/tile(other, 0, own)/", "cuda emulator, fused: "),
        (
            "a read past a map",
            "s/i < channels_left ? __ldg(first + i \\* LANES) : 0.f/__ldg(first + i * LANES)/",
            "heap-buffer-overflow",
        ),
        ("a missing barrier", "/= sums\\[i\\];$/{n;s/__syncthreads();//}", "cuda emulator, fused: "),
    ];
    for (fault, edit, symptom) in faults {
        let mut tests = Command::new(WITH_EMULATOR);
        tests
            .arg(std::env::current_exe().unwrap())
            .args(["compact_heads", "--nocapture"])
            .env("ENGINE_TEST_FAULT", edit);
        let output = tests.output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && log.contains(symptom), "{fault} went unnoticed: {log}");
    }
}
