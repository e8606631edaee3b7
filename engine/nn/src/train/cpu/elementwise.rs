//! The layers without weights that treat each position alone: sums, ReLU, concatenation and dropout.

use fearless_simd::prelude::*;

use super::pass::Pass;
use crate::network::Shape;
use crate::simd::lanes::Lanes;
use crate::simd::line::{LANES, Line, splat};
use crate::train::dropout::Dropout;
use crate::train::program::InputGradient;
use crate::workers::{Workers, split};

pub fn forward<L: Lanes>(workers: Workers<L>, (x, skip): (&[Line], Option<&[Line]>), rectifies: bool, y: &mut [Line]) {
    let (lanes, floor) = (workers.lanes, if rectifies { 0.0 } else { f32::NEG_INFINITY });
    split!(workers.rows(y, 1, 4 * x.len()), |index, y| {
        let z = x[index].load(lanes) + skip.map_or(splat(lanes, 0.0), |skip| skip[index].load(lanes));
        y[0].store(z.simd_lt(floor).select(splat(lanes, floor), z));
    });
}

/// Turns `dy` into the gradient before the ReLU.
pub fn relu_backward<L: Lanes>(workers: Workers<L>, y: &[Line], dy: &mut [Line]) {
    let lanes = workers.lanes;
    split!(workers.rows(dy, 1, 4 * y.len()), |index, dy| {
        dy[0].store(y[index].load(lanes).simd_gt(0.0).select(dy[0].load(lanes), splat(lanes, 0.0)));
    });
}

/// Hands a gradient on unchanged.
pub fn pass_back<L: Lanes>(workers: Workers<L>, dy: &[Line], (dx, mode): (&mut [Line], InputGradient)) {
    if mode != InputGradient::Unused {
        split!(workers.rows(dx, 1, 4 * dy.len()), |index, dx| {
            dx[0].store_or_add(dy[index].load(workers.lanes), mode == InputGradient::Add);
        });
    }
}

/// Copies one part of a concatenation, into it or out of it. Both maps come with their shape and first channel.
pub fn copy_part<L: Lanes>(
    pass: &Pass<L>,
    (from, from_shape, from_first): (&[Line], Shape, usize),
    (to, to_shape, to_first): (&mut [Line], Shape, usize),
    add: bool,
) {
    let (rows, channels) = (pass.masks.len() * to_shape.positions(), from_shape.channels.min(to_shape.channels));
    split!(
        pass.workers.rows(&mut to[..rows * to_shape.channels], to_shape.channels, 4 * rows * channels),
        |row, to| {
            for (to, from) in to[to_first..][..channels].iter_mut().zip(&from[row * from_shape.channels + from_first..])
            {
                to.store_or_add(from.load(pass.workers.lanes), add);
            }
        }
    );
}

/// Applies this step's mask. It serves the backward pass too.
pub fn drop_channels<L: Lanes>(pass: &Pass<L>, (dropout, shape): (Dropout, Shape), from: &[Line], to: &mut [Line]) {
    let (lanes, to) = (pass.workers.lanes, &mut to[..pass.masks.len() * shape.elements()]);
    split!(pass.workers.rows(to, shape.elements(), 4 * from.len()), |group, to| {
        let mut masks = vec![Line([1.0; LANES]); shape.channels];
        if let Some(step) = pass.step {
            for (channel, mask) in masks.iter_mut().enumerate() {
                mask.0 = std::array::from_fn(|lane| dropout.factor(step.seed, group * LANES + lane, channel));
            }
        }
        for ((to, from), mask) in to.iter_mut().zip(&from[group * shape.elements()..]).zip(masks.iter().cycle()) {
            to.store(from.load(lanes) * mask.load(lanes));
        }
    });
}
