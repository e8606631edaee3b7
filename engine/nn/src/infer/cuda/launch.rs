//! Convolutions and pools as operations on candle's bfloat16 tensors, each one launch of a kernel in `kernels/`.

use anyhow::{Result, ensure};
use bytemuck::{Pod, Zeroable};
use candle_core::{DType, Tensor};

use crate::cuda::{Address, Launch, Stream, WARP, address_of};
use crate::network::{Conv, Shape, Window};

// As in kernels/product.cuh.
const CHUNK: usize = 8;
const WARPS: usize = 4;
const ROWS: usize = 128;
const DEPTH: usize = 32;

/// Warps in a block of the kernels in direct.cuh.
const DIRECT_WARPS: usize = 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SlideArguments {
    x: Address,
    y: Address,
    samples: i32,
    input: [i32; 3],
    output: [i32; 3],
    kernel: [i32; 2],
    stride: [i32; 2],
    pad_before: [i32; 2],
    groups: i32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct FilterArguments {
    weights: Address,
    residual: Address,
    bias: Address,
    slopes: Address,
    range: [f32; 2],
}

/// What follows a convolution's sum, in this order.
pub struct Epilogue<'a> {
    pub residual: Option<&'a Tensor>,
    pub bias: Option<&'a Tensor>,
    /// Of a PReLU.
    pub slopes: Option<&'a Tensor>,
    pub range: [f32; 2],
}

/// The tensor cores' kernel for a convolution, and the outputs in each of its panels. `None` if they cannot take it.
fn product_kernel(conv: Conv, outputs: usize) -> Option<(&'static str, usize)> {
    let kernel = if outputs <= 32 || outputs == 96 { ("convolve_narrow", 32) } else { ("convolve_wide", 64) };
    (conv.groups == 1 && outputs.is_multiple_of(CHUNK)).then_some(kernel)
}

fn pad_to_multiple(tensor: &Tensor, dim: usize, multiple: usize) -> Result<Tensor> {
    let len = tensor.dim(dim)?;
    Ok(tensor.pad_with_zeros(dim, 0, len.next_multiple_of(multiple) - len)?)
}

/// A convolution's weight as [`Slide::convolve`] takes it.
pub fn pack(weight: &Tensor, conv: Conv) -> Result<Tensor> {
    let weight = weight.to_dtype(DType::BF16)?;
    let Some((_, columns)) = product_kernel(conv, weight.dim(3)?) else { return Ok(weight) };
    let terms = pad_to_multiple(&weight, 2, CHUNK)?.flatten_to(2)?;
    let padded = pad_to_multiple(&pad_to_multiple(&terms, 0, DEPTH)?, 1, columns)?;
    Ok(padded.reshape((padded.dim(0)?, (), columns))?.transpose(0, 1)?.contiguous()?)
}

/// A window that slides over `x`, which is `[sample, position, channel]` and on the device that `stream` belongs to.
#[derive(Clone, Copy)]
pub struct Slide<'a> {
    pub stream: &'a dyn Stream,
    pub x: &'a Tensor,
    pub input: Shape,
    pub output: Shape,
    pub window: Window,
}

impl Slide<'_> {
    pub fn convolve(self, conv: Conv, packed: &Tensor, epilogue: Epilogue) -> Result<Tensor> {
        let address = |tensor: Option<&Tensor>| tensor.map_or(Ok(0), address_of);
        let filter = FilterArguments {
            weights: address_of(packed)?,
            residual: address(epilogue.residual)?,
            bias: address(epilogue.bias)?,
            slopes: address(epilogue.slopes)?,
            range: epilogue.range,
        };
        let Some((kernel, columns)) = product_kernel(conv, self.output.channels) else {
            return self.run(self.direct("convolve_directly")?.with_argument(&filter), conv.groups);
        };
        let x = &pad_to_multiple(self.x, 2, CHUNK)?.contiguous()?;
        let blocks = (x.dim(0)? * self.output.positions()).div_ceil(ROWS) * self.output.channels.div_ceil(columns);
        Slide { x, ..self }.run(Launch::new(kernel, [blocks, 1, 1], WARPS).with_argument(&filter), 1)
    }

    pub fn max_pool(self) -> Result<Tensor> {
        self.run(self.direct("max_pool")?, 1)
    }

    pub fn average_pool(self, counts_padding: bool) -> Result<Tensor> {
        self.run(self.direct("average_pool")?.with_argument(&i32::from(counts_padding)), 1)
    }

    fn direct(self, kernel: &'static str) -> Result<Launch> {
        let blocks = (self.x.dim(0)? * self.output.elements()).div_ceil(DIRECT_WARPS * WARP);
        Ok(Launch::new(kernel, [blocks, 1, 1], DIRECT_WARPS))
    }

    /// Allocates the output, and launches with the geometry as the first argument.
    fn run(self, mut launch: Launch, groups: usize) -> Result<Tensor> {
        let Self { stream, x, input, output, window } = self;
        let (samples, _, channels) = x.dims3()?;
        // The kernels count in 32 bits.
        ensure!(
            x.elem_count().max(samples * output.elements()) <= 1 << 30,
            "a map of {output} is too large for the GPU kernels"
        );
        // SAFETY: each kernel writes all of its output.
        let y = unsafe { Tensor::empty((samples, output.positions(), output.channels), DType::BF16, x.device()) }?;
        let sides = |shape: Shape| [shape.height, shape.width, shape.channels].map(|side| side as i32);
        let [kernel, stride, pad_before] =
            [window.kernel, window.stride, window.pad_before].map(|pair| pair.map(|side| side as i32));
        let slide = SlideArguments {
            x: address_of(x)?,
            y: address_of(&y)?,
            samples: samples as i32,
            input: sides(Shape { channels, ..input }),
            output: sides(output),
            kernel,
            stride,
            pad_before,
            groups: groups as i32,
        };
        launch.arguments.insert(0, bytemuck::bytes_of(&slide).to_vec());
        // SAFETY: the tensors have the shapes of a validated network. Candle frees them in the order of this stream.
        unsafe { stream.launch(&launch) }?;
        Ok(y)
    }
}
