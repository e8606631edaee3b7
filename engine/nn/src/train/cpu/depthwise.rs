//! Depthwise convolution, in which each input channel makes `M` output channels.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use super::pass::Geometry;
use crate::simd::lanes::Lanes;
use crate::simd::line::{Line, splat, sums};
use crate::simd::tile::{add_outer, array};
use crate::train::program::InputGradient;
use crate::workers::{Disjoint, Workers, split};

fn cost(geometry: Geometry) -> usize {
    2 * geometry.links.count * geometry.groups * geometry.output.channels
}

pub fn forward<L: Lanes, const M: usize>(
    workers: Workers<L>,
    geometry: Geometry,
    weight: &[f32],
    x: &[Line],
    y: &mut [Line],
) {
    let (lanes, weight) = (workers.lanes, weight.as_chunks::<M>().0);
    let (channels, positions) = (geometry.input.channels, geometry.output.positions());
    let y = &mut y.as_chunks_mut::<M>().0[..geometry.groups * positions * channels];
    split!(workers.rows(y, channels, cost(geometry)), |row, y| {
        let (group, links) = (row / positions, &geometry.links.by_output[row % positions]);
        for (channel, y) in y.iter_mut().enumerate() {
            let mut sums = [[splat(lanes, 0.0)]; M];
            for link in links {
                let weight = &weight[link.tap * channels + channel];
                let x = &x[geometry.input_line(group, link.input, channel)];
                add_outer(lanes, &mut sums, |m| weight[m], |_| x.load(lanes));
            }
            for (y, [sum]) in y.iter_mut().zip(sums) {
                y.store(sum);
            }
        }
    });
}

pub fn backward<L: Lanes, const M: usize>(
    workers: Workers<L>,
    geometry: Geometry,
    (weight, weight_gradient): (&[f32], &mut [f32]),
    (x, dy): (&[Line], &[Line]),
    (dx, mode): (&mut [Line], InputGradient),
) {
    let (lanes, channels) = (workers.lanes, geometry.input.channels);
    let (weight, dy) = (weight.as_chunks::<M>().0, dy.as_chunks::<M>().0);
    let (dx, weight_gradient) = (Disjoint::new(dx), Disjoint::new(weight_gradient.as_chunks_mut::<M>().0));
    let outputs = |group: usize, position: usize, channel: usize| {
        &dy[(group * geometry.output.positions() + position) * channels + channel]
    };
    split!(workers.units(channels, 2 * cost(geometry)), |units| {
        let zero = splat(lanes, 0.0);
        for channel in units {
            for (tap, links) in geometry.links.by_tap.iter().enumerate() {
                let mut products = [zero; M];
                for group in 0..geometry.groups {
                    for link in links {
                        let x = x[geometry.input_line(group, link.input, channel)].load(lanes);
                        for (product, dy) in products.iter_mut().zip(outputs(group, link.output, channel)) {
                            *product = dy.load(lanes).mul_add(x, *product);
                        }
                    }
                }
                let totals = sums::<_, 8>(array(zero, |m| if m < M { products[m] } else { zero }));
                // SAFETY: a unit owns its channel.
                unsafe { weight_gradient.at(tap * channels + channel) }.copy_from_slice(&totals[..M]);
            }
            if mode == InputGradient::Unused {
                continue;
            }
            for group in 0..geometry.groups {
                for (position, links) in geometry.links.by_input.iter().enumerate() {
                    let mut parts = [zero; M];
                    for link in links {
                        let (weight, dy) =
                            (&weight[link.tap * channels + channel], outputs(group, link.output, channel));
                        for m in 0..M {
                            parts[m] = dy[m].load(lanes).mul_add(weight[m], parts[m]);
                        }
                    }
                    let mut total = parts[0];
                    for &part in &parts[1..] {
                        total += part;
                    }
                    // SAFETY: a unit owns its channel.
                    unsafe { dx.at(geometry.input_line(group, position, channel)) }
                        .store_or_add(total, mode == InputGradient::Add);
                }
            }
        }
    });
}
