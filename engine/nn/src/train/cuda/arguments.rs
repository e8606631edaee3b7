//! The kernels' arguments, field for field as in `kernels/`. Addresses are the device's.

use bytemuck::{Pod, Zeroable};

use crate::cuda::Address;
use crate::train::adam::Update;

/// The offset of a tensor that a layer does not have.
pub const ABSENT: i32 = -1;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Step {
    pub update: Update,
    pub samples: i32,
    pub seed: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    pub weights: Address,
    pub first_moments: Address,
    pub second_moments: Address,
    pub steps: Address,
    pub features: Address,
    pub labels: Address,
    pub next_step: Address,
    pub results: Address,
    pub groups: i32,
    pub training: i32,
    pub targets: i32,
    pub loss: i32,
    pub huber_delta: f32,
    pub geodesic: f32,
    pub output_scale: f32,
    pub beta1: f32,
    pub beta2: f32,
    pub norm_momentum: f32,
    pub smoothing: f32,
    pub unused: i32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Links {
    pub starts: Address,
    pub entries: Address,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Layer {
    pub x: Address,
    pub y: Address,
    pub dx: Address,
    pub dy: Address,
    pub skip: Address,
    pub dskip: Address,
    pub statistics: Address,
    pub by_output: Links,
    pub by_input: Links,
    pub by_tap: Links,
    pub inputs: i32,
    pub outputs: i32,
    pub input_positions: i32,
    pub output_positions: i32,
    pub taps: i32,
    pub adds_to_dx: i32,
    pub weight: i32,
    pub bias: i32,
    pub running_mean: i32,
    pub running_variance: i32,
    pub slope: i32,
    pub epsilon: f32,
    pub rate: f32,
    pub adds_to_dskip: i32,
    pub rectifies: i32,
    pub first_channel: i32,
    pub dropout_threshold: u32,
    pub dropout_gain: f32,
}

#[derive(Clone, Copy)]
pub enum Tensor {
    Kernel,
    Expansion,
    Depthwise,
    Bias,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Work {
    pub layer: Layer,
    pub tensor: i32,
    pub first_block: i32,
    pub tasks: i32,
    pub warps_per_task: i32,
}
