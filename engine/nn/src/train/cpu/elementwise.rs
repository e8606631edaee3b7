//! The layers without weights that treat each position alone: sums, ReLU, concatenation and dropout.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use super::Pass;
use super::crew::split;
use super::lanes::{Disjoint, LANES, Line, splat};
use crate::network::Shape;
use crate::train::dropout::Dropout;
use crate::train::program::InputGradient;

/// Calls `change(index, line)` for each of `lines`.
#[inline(always)]
fn each_line<S: Simd>(pass: &Pass<S>, lines: &mut [Line], change: impl Fn(usize, &mut Line) + Sync) {
    let (len, lines) = (lines.len(), Disjoint::new(lines));
    split!(pass.crew, len, 4 * len, |units| {
        // SAFETY: a unit is one line.
        let own = unsafe { lines.slice(units.start, units.len()) };
        for (index, line) in units.zip(own) {
            change(index, line);
        }
    });
}

pub fn forward<S: Simd>(pass: &Pass<S>, (x, skip): (&[Line], Option<&[Line]>), rectifies: bool, y: &mut [Line]) {
    let (simd, floor) = (pass.crew.simd, if rectifies { 0.0 } else { f32::NEG_INFINITY });
    each_line(pass, y, |index, y| {
        let z = x[index].load(simd) + skip.map_or(splat(simd, 0.0), |skip| skip[index].load(simd));
        y.store(z.simd_lt(floor).select(splat(simd, floor), z));
    });
}

/// Turns `dy` into the gradient before the ReLU.
pub fn unrectify<S: Simd>(pass: &Pass<S>, y: &[Line], dy: &mut [Line]) {
    let simd = pass.crew.simd;
    each_line(pass, dy, |index, dy| dy.store(y[index].load(simd).simd_gt(0.0).select(dy.load(simd), splat(simd, 0.0))));
}

/// Hands a gradient on unchanged.
pub fn pass_back<S: Simd>(pass: &Pass<S>, dy: &[Line], (dx, mode): (&mut [Line], InputGradient)) {
    if mode != InputGradient::Unused {
        each_line(pass, dx, |index, dx| dx.store_or_add(dy[index].load(pass.crew.simd), mode == InputGradient::Add));
    }
}

/// Copies `channels` channels of each position. Both maps come with their width and the first channel to use.
pub fn copy_channels<S: Simd>(
    pass: &Pass<S>,
    channels: usize,
    (from, from_shape, from_first): (&[Line], Shape, usize),
    (to, to_shape, to_first): (&mut [Line], Shape, usize),
    add: bool,
) {
    let (simd, rows, to) = (pass.crew.simd, pass.masks.len() * to_shape.positions(), Disjoint::new(to));
    split!(pass.crew, rows, 4 * rows * channels, |rows| {
        for row in rows {
            // SAFETY: a unit owns its position of its group.
            let to = unsafe { to.slice(row * to_shape.channels + to_first, channels) };
            for (to, from) in to.iter_mut().zip(&from[row * from_shape.channels + from_first..]) {
                to.store_or_add(from.load(simd), add);
            }
        }
    });
}

/// Applies this step's mask. It serves the backward pass too.
pub fn drop_channels<S: Simd>(pass: &Pass<S>, (dropout, shape): (Dropout, Shape), from: &[Line], to: &mut [Line]) {
    let (simd, to) = (pass.crew.simd, Disjoint::new(to));
    split!(pass.crew, pass.masks.len(), 4 * from.len(), |groups| {
        for group in groups {
            let mut masks = vec![Line([1.0; LANES]); shape.channels];
            if let Some(step) = pass.step {
                for (channel, mask) in masks.iter_mut().enumerate() {
                    mask.0 = std::array::from_fn(|lane| dropout.factor(step.seed, group * LANES + lane, channel));
                }
            }
            // SAFETY: a unit owns its group.
            let to = unsafe { to.slice(group * shape.elements(), shape.elements()) };
            for ((to, from), mask) in to.iter_mut().zip(&from[group * shape.elements()..]).zip(masks.iter().cycle()) {
                to.store(from.load(simd) * mask.load(simd));
            }
        }
    });
}
