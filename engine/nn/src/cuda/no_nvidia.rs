//! Takes the place of nvidia.rs in a build without CUDA, so that callers need no `cfg`.

use anyhow::{Result, bail};

use super::driver::Driver;

const REFUSAL: &str = "this build has no CUDA support\nhint: build with `--features cuda`, or use `--device cpu`";

pub fn count() -> Result<usize> {
    bail!(REFUSAL)
}

pub fn name(_number: usize) -> Result<String> {
    bail!(REFUSAL)
}

pub fn open(_number: usize) -> Result<Box<dyn Driver>> {
    bail!(REFUSAL)
}
