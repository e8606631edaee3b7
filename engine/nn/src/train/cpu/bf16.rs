//! Convolutions that multiply in bfloat16, which takes half the time. Weights, maps and sums stay in f32.
//!
//! Each of a convolution's three products sums over one dimension. Rounding both operands and putting two steps of that
//! dimension in each lane gives a convolution with half as many, which the usual kernels compute.
#![allow(unsafe_code)]

use anyhow::Result;
use fearless_simd::prelude::*;
use fearless_simd::u32x16;

use super::conv::{self, KernelGradient};
use super::parameters::Parameters;
use super::pass::Geometry;
use crate::network::Shape;
use crate::pages::Pages;
use crate::simd::Isa;
use crate::simd::bf16::Bf16;
use crate::simd::lanes::Lanes;
use crate::simd::line::{LANES, Line};
use crate::train::adam::Update;
use crate::train::program::{Convolution, InputGradient, LayerKind, Program};
use crate::workers::{Disjoint, Pool, Workers, split};

pub struct Bf16Conv {
    lanes: Bf16,
    /// For the two operands of a product.
    buffers: [Pages<Line>; 2],
}

impl Bf16Conv {
    /// `None` if the processor cannot multiply in bfloat16.
    pub fn new(isa: Isa, program: &Program, groups: usize) -> Result<Option<Self>> {
        let Some(lanes) = Bf16::new(isa) else { return Ok(None) };
        let kernels = program.layers.iter().filter_map(|layer| match &layer.kind {
            LayerKind::Convolution(conv) => Some(conv.weight.range().len() / LANES),
            _ => None,
        });
        let len = program.maps.iter().map(|map| groups * map.elements()).chain(kernels).max().unwrap_or(0) / 2;
        Ok(Some(Self { lanes, buffers: [Pages::zeroed(len)?, Pages::zeroed(len)?] }))
    }

    /// Whether the halves of a convolution's channels fill whole blocks and panels.
    pub fn suits(geometry: Geometry, conv: &Convolution) -> bool {
        conv.expansion.is_none()
            && geometry.input.channels.is_multiple_of(LANES)
            && geometry.output.channels.is_multiple_of(2 * LANES)
    }

    pub fn forward(
        &mut self,
        pool: &Pool,
        geometry: Geometry,
        (kernel, bias): (&[Line], Option<&[f32]>),
        (x, y): (&[Line], &mut [Line]),
    ) {
        let (workers, [first, second]) = (pool.workers(self.lanes), &mut self.buffers);
        let kernel = pair(workers, kernel, 1, first);
        let x = pair(workers, &x[..geometry.groups * geometry.input.elements()], 1, second);
        conv::forward(workers, Geometry { input: halved(geometry.input), ..geometry }, (kernel, bias), (x, y));
    }

    pub fn backward(
        &mut self,
        pool: &Pool,
        (geometry, conv): (Geometry, &Convolution),
        (parameters, update): (&mut Parameters, Update),
        ([x, dy], dx): ([&[Line]; 2], (&mut [Line], InputGradient)),
        scratch: &mut [Line],
    ) {
        let (workers, [first, second]) = (pool.workers(self.lanes), &mut self.buffers);
        let Geometry { input, output, groups, .. } = geometry;
        let (x, dy) = (&x[..groups * input.elements()], &dy[..groups * output.elements()]);
        if dx.1 != InputGradient::Unused {
            let kernel = pair(workers, parameters.lines(conv.weight), geometry.kernel_line(1, 0, 0), first);
            let dy = pair(workers, dy, LANES, second);
            conv::input_gradient(workers, Geometry { output: halved(output), ..geometry }, (kernel, dy), dx);
        }
        let bias = conv.bias.map(|bias| &mut parameters.gradients[bias.range()]);
        if groups % 2 == 1 {
            let gradient = KernelGradient::new(pool.workers(self.lanes.as_f32()), geometry, (x, dy), bias, scratch);
            return gradient.apply(conv.weight, parameters, update);
        }
        let paired = (pair(workers, x, input.elements(), first), pair(workers, dy, output.elements(), second));
        let gradient = KernelGradient::new(workers, Geometry { groups: groups / 2, ..geometry }, paired, bias, scratch);
        gradient.apply(conv.weight, parameters, update);
    }
}

fn halved(shape: Shape) -> Shape {
    Shape { channels: shape.channels / 2, ..shape }
}

/// Rounds each line and the one `distance` after it into one line of `buffer`.
fn pair<'a>(workers: Workers<Bf16>, lines: &[Line], distance: usize, buffer: &'a mut [Line]) -> &'a [Line] {
    const HALF_OF_LAST_PLACE: u32 = 0x8000;
    let (lanes, len, paired) = (workers.lanes, lines.len() / 2, Disjoint::new(buffer));
    split!(workers.units(len, 8 * len), |units| {
        let (mut run, mut offset) = (units.start / distance * 2 * distance, units.start % distance);
        // SAFETY: a unit is one line.
        for line in unsafe { paired.slice(units.start, units.len()) } {
            let low = lines[run + offset].load(lanes).bitcast::<u32x16<_>>() + HALF_OF_LAST_PLACE;
            let high = lines[run + offset + distance].load(lanes).bitcast::<u32x16<_>>() + HALF_OF_LAST_PLACE;
            line.store((low >> 16 | high & 0xFFFF_0000).bitcast());
            offset += 1;
            if offset == distance {
                (run, offset) = (run + 2 * distance, 0);
            }
        }
    });
    &buffer[..len]
}
