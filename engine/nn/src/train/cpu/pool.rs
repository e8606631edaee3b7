//! Max pooling.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use super::Pass;
use super::conv::Sizes;
use super::crew::split;
use super::lanes::{Disjoint, LANES, Line, splat};
use crate::train::program::{InputGradient, Links};

pub fn forward<S: Simd>(pass: &Pass<S>, (sizes, links): (Sizes, &Links), x: &[Line], y: &mut [Line]) {
    let (simd, y) = (pass.crew.simd, Disjoint::new(y));
    split!(pass.crew, sizes.input.channels, 4 * x.len(), |channels| {
        for group in 0..sizes.groups {
            for (position, window) in links.by_output.iter().enumerate() {
                for channel in channels.clone() {
                    let mut largest = splat(simd, f32::NEG_INFINITY);
                    for link in window {
                        largest = largest.max(x[sizes.input_line(group, link.input, channel)].load(simd));
                    }
                    // SAFETY: a unit owns its channel.
                    unsafe { y.at(sizes.output_line(group, position, channel)) }.store(largest);
                }
            }
        }
    });
}

/// The gradient goes to the first input that equals the maximum.
pub fn backward<S: Simd>(
    pass: &Pass<S>,
    (sizes, links): (Sizes, &Links),
    (x, y, dy): (&[Line], &[Line], &[Line]),
    (dx, mode): (&mut [Line], InputGradient),
) {
    if mode == InputGradient::Write {
        dx.fill(Line([0.0; LANES]));
    }
    let (simd, dx) = (pass.crew.simd, Disjoint::new(dx));
    split!(pass.crew, sizes.input.channels, 8 * x.len(), |channels| {
        let zero = splat(simd, 0.0);
        for group in 0..sizes.groups {
            for (position, window) in links.by_output.iter().enumerate() {
                for channel in channels.clone() {
                    let output = sizes.output_line(group, position, channel);
                    let (largest, mut unspent) = (y[output].load(simd), dy[output].load(simd));
                    for link in window {
                        let input = sizes.input_line(group, link.input, channel);
                        let wins = x[input].load(simd).simd_eq(largest);
                        // SAFETY: a unit owns its channel.
                        unsafe { dx.at(input) }.store_or_add(wins.select(unspent, zero), true);
                        unspent = wins.select(zero, unspent);
                    }
                }
            }
        }
    });
}
