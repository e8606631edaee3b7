//! Max pooling.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use super::pass::Geometry;
use crate::simd::lanes::Lanes;
use crate::simd::line::{Line, splat};
use crate::train::program::InputGradient;
use crate::workers::{Disjoint, Workers, split};

pub fn forward<L: Lanes>(workers: Workers<L>, geometry: Geometry, x: &[Line], y: &mut [Line]) {
    let (lanes, y) = (workers.lanes, Disjoint::new(y));
    split!(workers.units(geometry.input.channels, 4 * x.len()), |channels| {
        for group in 0..geometry.groups {
            for (position, window) in geometry.links.by_output.iter().enumerate() {
                for channel in channels.clone() {
                    let mut largest = splat(lanes, f32::NEG_INFINITY);
                    for link in window {
                        largest = largest.max(x[geometry.input_line(group, link.input, channel)].load(lanes));
                    }
                    // SAFETY: a unit owns its channel.
                    unsafe { y.at(geometry.output_line(group, position, channel)) }.store(largest);
                }
            }
        }
    });
}

/// The gradient goes to the first input that equals the maximum.
pub fn backward<L: Lanes>(
    workers: Workers<L>,
    geometry: Geometry,
    (x, y, dy): (&[Line], &[Line], &[Line]),
    (dx, mode): (&mut [Line], InputGradient),
) {
    if mode == InputGradient::Write {
        dx.fill(Line::ZERO);
    }
    let (lanes, dx) = (workers.lanes, Disjoint::new(dx));
    split!(workers.units(geometry.input.channels, 8 * x.len()), |channels| {
        let zero = splat(lanes, 0.0);
        for group in 0..geometry.groups {
            for (position, window) in geometry.links.by_output.iter().enumerate() {
                for channel in channels.clone() {
                    let output = geometry.output_line(group, position, channel);
                    let (largest, mut unspent) = (y[output].load(lanes), dy[output].load(lanes));
                    for link in window {
                        let input = geometry.input_line(group, link.input, channel);
                        let wins = x[input].load(lanes).simd_eq(largest);
                        // SAFETY: a unit owns its channel.
                        unsafe { dx.at(input) }.store_or_add(wins.select(unspent, zero), true);
                        unspent = wins.select(zero, unspent);
                    }
                }
            }
        }
    });
}
