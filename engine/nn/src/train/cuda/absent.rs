//! Stands in for the GPU in a build without CUDA, so that callers need no `cfg`.

use anyhow::{Result, bail};

#[derive(Clone, Debug)]
pub enum Gpu {}

impl Gpu {
    pub const PARALLEL_TRAININGS: usize = 16;

    pub fn count() -> Result<usize> {
        Ok(0)
    }

    pub fn open(_number: usize) -> Result<Self> {
        bail!("this build has no CUDA support\nhint: build with `--features cuda`, or use `--device cpu`")
    }

    pub fn name(&self) -> &str {
        match *self {}
    }

    pub fn candle(&self) -> candle_core::Device {
        match *self {}
    }
}
