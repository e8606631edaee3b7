//! The layers without weights that look through a window: pools and patches.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use super::pass::{Geometry, Pass};
use crate::network::Shape;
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

pub fn average<L: Lanes>(pass: &Pass<L>, shape: Shape, x: &[Line], y: &mut [Line]) {
    let lanes = pass.workers.lanes;
    split!(pass.workers.rows(&mut y[..pass.masks.len() * shape.channels], 1, x.len()), |line, y| {
        let mut total = splat(lanes, 0.0);
        for position in 0..shape.positions() {
            total += x[line / shape.channels * shape.elements() + position * shape.channels + line % shape.channels]
                .load(lanes);
        }
        y[0].store(total / shape.positions() as f32);
    });
}

pub fn average_backward<L: Lanes>(pass: &Pass<L>, shape: Shape, dy: &[Line], (dx, mode): (&mut [Line], InputGradient)) {
    let (lanes, len) = (pass.workers.lanes, pass.masks.len() * shape.elements());
    split!(pass.workers.rows(&mut dx[..len], shape.channels, len), |row, dx| {
        for (dx, dy) in dx.iter_mut().zip(&dy[row / shape.positions() * shape.channels..]) {
            dx.store_or_add(dy.load(lanes) / shape.positions() as f32, mode == InputGradient::Add);
        }
    });
}

/// Taps on padding keep the zeros that `y` was made with.
pub fn patches<L: Lanes>(workers: Workers<L>, geometry: Geometry, x: &[Line], y: &mut [Line]) {
    let (channels, positions) = (geometry.input.channels, geometry.output.positions());
    let y = &mut y[..geometry.groups * geometry.output.elements()];
    split!(workers.rows(y, geometry.output.channels, 2 * x.len()), |row, y| {
        for link in &geometry.links.by_output[row % positions] {
            y[link.tap * channels..][..channels]
                .copy_from_slice(&x[geometry.input_line(row / positions, link.input, 0)..][..channels]);
        }
    });
}
