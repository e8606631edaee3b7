//! Convolutions that multiply in bfloat16, which takes half the time. Weights, maps and sums stay in f32.
//!
//! Each of a convolution's three products sums over one dimension. Rounding both operands and putting two steps of that
//! dimension in each lane gives a convolution with half as many, which the usual kernels compute.
#![allow(unsafe_code)]

use anyhow::Result;
use fearless_simd::prelude::*;
use fearless_simd::{Avx512, f32x16, u32x16};

use super::Pass;
use super::conv::{self, Sizes};
use super::crew::split;
use super::lanes::{Disjoint, LANES, Line};
use super::parameters::Parameters;
use super::tile::{Format, Plain};
use crate::infer::cpu::bf16::Bf16;
use crate::infer::cpu::lanes::Lanes;
use crate::network::Shape;
use crate::pages::Pages;
use crate::simd::Isa;
use crate::train::adam::Update;
use crate::train::program::{Convolution, InputGradient, LayerKind, Program};

pub struct Paired {
    format: Bf16,
    /// For the two operands of a product.
    buffers: [Pages<Line>; 2],
}

impl Paired {
    /// `None` if the processor cannot multiply in bfloat16.
    pub fn new(isa: Isa, program: &Program, groups: usize) -> Result<Option<Self>> {
        let Some(format) = Bf16::new(isa) else { return Ok(None) };
        let kernels = program.layers.iter().filter_map(|layer| match &layer.kind {
            LayerKind::Convolution(conv) => Some(conv.weight.range().len() / LANES),
            _ => None,
        });
        let len = program.maps.iter().map(|map| groups * map.elements()).chain(kernels).max().unwrap_or(0) / 2;
        Ok(Some(Self { format, buffers: [Pages::zeroed(len)?, Pages::zeroed(len)?] }))
    }

    /// Whether the halves of a convolution's channels fill whole blocks and panels.
    pub fn suits(sizes: Sizes, conv: &Convolution) -> bool {
        conv.expansion.is_none()
            && sizes.input.channels.is_multiple_of(LANES)
            && sizes.output.channels.is_multiple_of(2 * LANES)
    }

    pub fn forward<S: Simd>(
        &mut self,
        pass: &Pass<S>,
        (sizes, conv): (Sizes, &Convolution),
        parameters: &Parameters,
        (x, y): (&[Line], &mut [Line]),
    ) {
        let [first, second] = &mut self.buffers;
        let kernel = pair(pass, parameters.lines(conv.weight), 1, first);
        let x = pair(pass, &x[..sizes.groups * sizes.input.elements()], 1, second);
        let (sizes, bias) =
            (Sizes { input: halved(sizes.input), ..sizes }, conv.bias.map(|bias| parameters.floats(bias)));
        conv::forward((pass, self.format), (sizes, &conv.links), (kernel, bias), x, y);
    }

    pub fn backward<S: Simd>(
        &mut self,
        pass: &Pass<S>,
        (sizes, conv): (Sizes, &Convolution),
        (parameters, update): (&mut Parameters, Update),
        ([x, dy], dx): ([&[Line]; 2], (&mut [Line], InputGradient)),
        turned: &mut [Line],
    ) {
        let [first, second] = &mut self.buffers;
        let dy = &dy[..sizes.groups * sizes.output.elements()];
        if dx.1 != InputGradient::Unused {
            let kernel = pair(pass, parameters.lines(conv.weight), sizes.kernel_line(1, 0, 0), first);
            let (sizes, dy) = (Sizes { output: halved(sizes.output), ..sizes }, pair(pass, dy, LANES, second));
            conv::input_gradient((pass, self.format), (sizes, &conv.links), kernel, dy, dx);
        }
        if sizes.groups % 2 == 1 {
            return conv::update((pass, Plain(pass.crew.simd)), (sizes, conv), (parameters, update), (x, dy), turned);
        }
        let x = pair(pass, &x[..sizes.groups * sizes.input.elements()], sizes.input.elements(), first);
        let dy = pair(pass, dy, sizes.output.elements(), second);
        let sizes = Sizes { groups: sizes.groups / 2, ..sizes };
        conv::update((pass, self.format), (sizes, conv), (parameters, update), (x, dy), turned);
    }
}

fn halved(shape: Shape) -> Shape {
    Shape { channels: shape.channels / 2, ..shape }
}

/// Rounds each line and the one `distance` after it into one line of `buffer`.
fn pair<'a, S: Simd>(pass: &Pass<S>, lines: &[Line], distance: usize, buffer: &'a mut [Line]) -> &'a [Line] {
    const HALF_OF_LAST_PLACE: u32 = 0x8000;
    let (simd, len, paired) = (pass.crew.simd, lines.len() / 2, Disjoint::new(buffer));
    split!(pass.crew, len, 8 * len, |units| {
        let (mut run, mut offset) = (units.start / distance * 2 * distance, units.start % distance);
        // SAFETY: a unit is one line.
        for line in unsafe { paired.slice(units.start, units.len()) } {
            let low = lines[run + offset].load(simd).bitcast::<u32x16<S>>() + HALF_OF_LAST_PLACE;
            let high = lines[run + offset + distance].load(simd).bitcast::<u32x16<S>>() + HALF_OF_LAST_PLACE;
            line.store((low >> 16 | high & 0xFFFF_0000).bitcast());
            offset += 1;
            if offset == distance {
                (run, offset) = (run + 2 * distance, 0);
            }
        }
    });
    &buffer[..len]
}

impl Format for Bf16 {
    type Simd = Avx512;
    const ONES: f32 = f32::from_bits(0x3F80_3F80);

    #[inline(always)]
    fn simd(self) -> Avx512 {
        Lanes::simd(self)
    }

    #[inline(always)]
    fn enable(self, body: impl FnOnce()) {
        Lanes::vectorize(self, body);
    }

    #[inline(always)]
    fn dot(self, sums: f32x16<Avx512>, a: f32x16<Avx512>, b: f32x16<Avx512>) -> f32x16<Avx512> {
        Lanes::dot(self, sums, a, b)
    }
}
