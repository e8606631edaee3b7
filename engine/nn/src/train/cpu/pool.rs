//! Max pooling and global average pooling.

use fearless_simd::prelude::*;

use super::pass::Planes;
use crate::simd::lanes::vectorized;
use crate::simd::line::{Line, splat};
use crate::simd::words::Words;
use crate::train::program::{InputGradient, Links};

pub fn maximum<L: Words>(planes: &Planes<L>, links: &Links, x: &[Line], y: &mut [Line]) {
    let (lanes, groups) = (planes.pass.workers.lanes, planes.pass.groups);
    vectorized!(lanes, || for (_, inputs, outputs) in planes.iter() {
        for (window, y) in links.by_output.iter().zip(y[outputs].chunks_mut(groups)) {
            for (group, y) in y.iter_mut().enumerate() {
                let mut largest = [splat(lanes, f32::NEG_INFINITY); 2];
                for link in window {
                    let x = lanes.unpack(&x[inputs.start + link.input * groups + group]);
                    largest = [largest[0].max(x[0]), largest[1].max(x[1])];
                }
                y.store(lanes.pack(largest));
            }
        }
    });
}

/// The gradient goes to the first input that equals the maximum.
pub fn maximum_backward<L: Words>(planes: &Planes<L>, links: &Links, [x, y, dy]: [&[Line]; 3], dx: &mut [Line]) {
    let (lanes, groups) = (planes.pass.workers.lanes, planes.pass.groups);
    if planes.layer.source.gradient == InputGradient::Write {
        dx.fill(Line::ZERO);
    }
    vectorized!(lanes, || for (_, inputs, outputs) in planes.iter() {
        let zero = splat(lanes, 0.0);
        for (window, first) in links.by_output.iter().zip(outputs.step_by(groups)) {
            for group in 0..groups {
                let (largest, mut unspent) = (lanes.unpack(&y[first + group]), lanes.unpack(&dy[first + group]));
                for link in window {
                    let input = inputs.start + link.input * groups + group;
                    let mut shares = lanes.unpack(&x[input]);
                    for c in 0..L::PER_WORD {
                        let wins = shares[c].simd_eq(largest[c]);
                        (shares[c], unspent[c]) = (wins.select(unspent[c], zero), wins.select(zero, unspent[c]));
                    }
                    lanes.write(&mut dx[input], shares, true);
                }
            }
        }
    });
}

pub fn average<L: Words>(planes: &Planes<L>, x: &[Line], y: &mut [Line]) {
    let (lanes, share) = (planes.pass.workers.lanes, 1.0 / planes.layer.input.positions() as f32);
    vectorized!(lanes, || for (_, inputs, outputs) in planes.iter() {
        for (group, y) in y[outputs].iter_mut().enumerate() {
            let mut totals = [splat(lanes, 0.0); 2];
            for x in x[inputs.clone()][group..].iter().step_by(planes.pass.groups) {
                let x = lanes.unpack(x);
                totals = [totals[0] + x[0], totals[1] + x[1]];
            }
            y.store(lanes.pack([totals[0] * share, totals[1] * share]));
        }
    });
}

pub fn average_backward<L: Words>(planes: &Planes<L>, dy: &[Line], dx: &mut [Line]) {
    let (lanes, share) = (planes.pass.workers.lanes, 1.0 / planes.layer.input.positions() as f32);
    vectorized!(lanes, || for (_, inputs, outputs) in planes.iter() {
        for (dx, dy) in dx[inputs].iter_mut().zip(dy[outputs].iter().cycle()) {
            let dy = lanes.unpack(dy);
            lanes.write(dx, [dy[0] * share, dy[1] * share], planes.layer.source.gradient == InputGradient::Add);
        }
    });
}
