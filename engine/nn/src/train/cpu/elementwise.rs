//! The layers without weights that treat each position alone: copies and dropout.

use super::pass::Planes;
use crate::simd::lanes::vectorized;
use crate::simd::line::{LANES, Line};
use crate::simd::words::Words;
use crate::train::dropout::Dropout;

pub fn copy<L: Words>(lanes: L, from: &[Line], to: &mut [Line], adds: bool) {
    vectorized!(lanes, || for (to, from) in to.iter_mut().zip(from) {
        lanes.write(to, lanes.unpack(from), adds);
    });
}

/// Applies this step's mask, to a map or to its gradient.
pub fn drop_channels<L: Words>(planes: &Planes<L>, dropout: Dropout, map: &mut [Line]) {
    let (lanes, groups, Some(step)) = (planes.pass.workers.lanes, planes.pass.groups, planes.pass.step) else { return };
    vectorized!(lanes, || for (first, rows, _) in planes.iter() {
        for group in 0..groups {
            let mask =
                |channel| Line(std::array::from_fn(|lane| dropout.factor(step.seed, group * LANES + lane, channel)));
            let masks = [mask(first).load(lanes), mask(first + 1).load(lanes)];
            for line in map[rows.clone()][group..].iter_mut().step_by(groups) {
                let values = lanes.unpack(line);
                line.store(lanes.pack([values[0] * masks[0], values[1] * masks[1]]));
            }
        }
    });
}
