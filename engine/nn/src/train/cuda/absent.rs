//! Stands in for the GPU in a build without CUDA, so that callers need no `cfg`.

use anyhow::{Result, bail};

use crate::train::Learner;
use crate::train::trainee::Trainee;

#[derive(Clone, Debug)]
pub enum Gpu {}

impl Gpu {
    pub fn count() -> Result<usize> {
        Ok(0)
    }

    pub fn open(_number: usize) -> Result<Self> {
        bail!("this build has no CUDA support\nhint: build with `--features cuda`, or use `--device cpu`")
    }

    pub fn name(&self) -> &str {
        match *self {}
    }

    pub fn is_fused(&self) -> bool {
        match *self {}
    }

    pub fn candle(&self) -> candle_core::Device {
        match *self {}
    }
}

pub(in crate::train) fn learner(gpu: &Gpu, _: &Trainee, _: usize) -> Result<Box<dyn Learner>> {
    match *gpu {}
}
