python := env("ENGINE_TEST_PYTHON", "python3")

# List the recipes
default:
    @just --list

# Run the main job on rendered heads
run:
    cargo run --release -- run experiments/ga.toml

# Run the tests that need nothing but Rust
test:
    cargo test --release

# Run the tests on large inputs, on disks that really fill, and of all ways to install; needs user namespaces
test-slow:
    cargo test --release --test experiments slow:: -- --ignored
    tests/install

# Install the Python package and test it; that Python needs pytest, onnx, onnxruntime and pillow
test-python:
    {{python}} -m pip install .
    {{python}} -m pytest

# Run all that CI runs; needs root on Debian, and the real data in ../shared/data
ci:
    bash .ci/run

# Check formatting and lints
lint:
    cargo fmt --all --check
    cargo clippy --release --all-targets -- -D warnings

# Time the engine beside PyTorch and ONNX Runtime; see docs/performance.md
bench *arguments:
    cargo build --release --bin engine --example few_shot_speed --example face_speed
    {{python}} -B benches/compare.py {{arguments}}

# Time each command on usual and on large inputs; see docs/performance.md
bench-commands *arguments:
    cargo build --release --bin engine
    {{python}} -B benches/commands.py {{arguments}}

# Write dist/engine-VERSION-SYSTEM.tar.gz: the binary, the licence and the manual
package *cargo_options:
    #!/usr/bin/env bash
    set -euo pipefail
    cargo build --release --locked --bin engine {{cargo_options}}
    binary=${CARGO_TARGET_DIR:-target}/release/engine
    name=$("$binary" --version | tr ' ' -)-$(uname -sm | tr ' A-Z' -a-z)
    rm -rf "dist/$name" && mkdir -p "dist/$name"
    cp -r "$binary" LICENSE README.md CHANGELOG.md docs examples "dist/$name"
    tar -C dist -czf "dist/$name.tar.gz" "$name"
    echo "dist/$name.tar.gz"

# Build what `gpu-check` runs into dist/gpu; with "" for the features, a CPU build
gpu-pack features="cuda":
    #!/usr/bin/env bash
    set -euo pipefail
    mkdir -p dist/gpu
    cargo build --release --locked --features "{{features}}" --bin engine --example backbone_speed \
        --test training --test inference --message-format json-render-diagnostics | grep -o '"executable":"[^"]*' | cut -d'"' -f4 |
        while read -r built; do strip -o "dist/gpu/$(basename "$built" | cut -d- -f1)" "$built"; done

# Check and time a GPU from the binaries in dist/gpu, with no network; see docs/gpu.md
gpu-check *arguments:
    {{python}} -B benches/gpu_check.py dist/gpu {{arguments}}
