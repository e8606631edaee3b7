//! Depthwise convolution, in which each input channel makes `M` output channels.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use super::Pass;
use super::conv::Sizes;
use super::crew::split;
use super::lanes::{Disjoint, Line, splat, sums};
use super::tile::{self, Plain, Tile, add_outer, array};
use crate::head::DEPTHWISE_MULTIPLIER as M;
use crate::train::program::{InputGradient, Links};

fn cost(sizes: Sizes, links: &Links) -> usize {
    2 * links.count * sizes.groups * sizes.output.channels
}

pub fn forward<S: Simd>(pass: &Pass<S>, (sizes, links): (Sizes, &Links), weight: &[f32], x: &[Line], y: &mut [Line]) {
    let (simd, y, weight) = (pass.crew.simd, Disjoint::new(y), weight.as_chunks::<M>().0);
    let (channels, positions) = (sizes.input.channels, sizes.output.positions());
    split!(pass.crew, sizes.groups * positions, cost(sizes, links), |rows| {
        for row in rows {
            let (group, position) = (row / positions, row % positions);
            // SAFETY: a unit owns its position of its group.
            let y = unsafe { y.slice(row * M * channels, M * channels) };
            for (channel, y) in y.as_chunks_mut::<M>().0.iter_mut().enumerate() {
                let mut sums: Tile<S, M, 1> = tile::zeros(simd);
                for link in &links.by_output[position] {
                    let (weight, x) =
                        (&weight[link.tap * channels + channel], &x[sizes.input_line(group, link.input, channel)]);
                    add_outer(Plain(simd), &mut sums, |m| weight[m], |_| x.load(simd));
                }
                for (y, [sum]) in y.iter_mut().zip(sums) {
                    y.store(sum);
                }
            }
        }
    });
}

pub fn backward<S: Simd>(
    pass: &Pass<S>,
    (sizes, links): (Sizes, &Links),
    (weight, weight_gradient): (&[f32], &mut [f32]),
    (x, dy): (&[Line], &[Line]),
    (dx, mode): (&mut [Line], InputGradient),
) {
    let (simd, channels) = (pass.crew.simd, sizes.input.channels);
    let (weight, dy) = (weight.as_chunks::<M>().0, dy.as_chunks::<M>().0);
    let (dx, weight_gradient) = (Disjoint::new(dx), Disjoint::new(weight_gradient.as_chunks_mut::<M>().0));
    let outputs = |group: usize, position: usize, channel: usize| {
        &dy[(group * sizes.output.positions() + position) * channels + channel]
    };
    split!(pass.crew, channels, 2 * cost(sizes, links), |units| {
        let zero = splat(simd, 0.0);
        for channel in units {
            for (tap, links) in links.by_tap.iter().enumerate() {
                let mut products = [zero; M];
                for group in 0..sizes.groups {
                    for link in links {
                        let x = x[sizes.input_line(group, link.input, channel)].load(simd);
                        for (product, dy) in products.iter_mut().zip(outputs(group, link.output, channel)) {
                            *product = dy.load(simd).mul_add(x, *product);
                        }
                    }
                }
                let totals = sums::<S, 8>(array(zero, |m| if m < M { products[m] } else { zero }));
                // SAFETY: a unit owns its channel.
                unsafe { weight_gradient.at(tap * channels + channel) }.copy_from_slice(&totals[..M]);
            }
            if mode == InputGradient::Unused {
                continue;
            }
            for group in 0..sizes.groups {
                for (position, links) in links.by_input.iter().enumerate() {
                    let mut parts = [zero; M];
                    for link in links {
                        let (weight, dy) =
                            (&weight[link.tap * channels + channel], outputs(group, link.output, channel));
                        for m in 0..M {
                            parts[m] = dy[m].load(simd).mul_add(weight[m], parts[m]);
                        }
                    }
                    let mut total = parts[0];
                    for &part in &parts[1..] {
                        total += part;
                    }
                    // SAFETY: a unit owns its channel.
                    unsafe { dx.at(sizes.input_line(group, position, channel)) }
                        .store_or_add(total, mode == InputGradient::Add);
                }
            }
        }
    });
}
