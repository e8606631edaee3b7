//! Depthwise convolution, in which each input channel makes `M` output channels, and so each plane `M` planes.
//!
//! `V` groups of samples share each weight that is read.
#![allow(unsafe_code)]
#![expect(clippy::needless_range_loop, reason = "each index serves several arrays")]

use fearless_simd::prelude::*;

use super::maps::Scratch;
use super::pass::{Planes, fetch_ahead};
use crate::network::DEPTHWISE_MULTIPLIER;
use crate::simd::lanes::vectorized;
use crate::simd::line::{Line, splat, sums};
use crate::simd::tile::array;
use crate::simd::words::Words;
use crate::train::layout::Slot;
use crate::train::program::{InputGradient, Links};

/// Calls the form of `kernel` that has the layer's multiplier, and as many groups as fit the registers.
macro_rules! specialized {
    ($kernel:ident($planes:ident, $($argument:expr),*)) => {{
        let fits = |groups: usize| $planes.pass.groups.is_multiple_of(groups);
        match $planes.layer.output.channels == $planes.layer.input.channels {
            true if const { L::WIDTH == 16 } && fits(4) => $kernel::<L, 1, 4>($planes, $($argument),*),
            true if fits(2) => $kernel::<L, 1, 2>($planes, $($argument),*),
            true => $kernel::<L, 1, 1>($planes, $($argument),*),
            false if const { L::WIDTH == 16 } && fits(2) => $kernel::<L, DEPTHWISE_MULTIPLIER, 2>($planes, $($argument),*),
            false => $kernel::<L, DEPTHWISE_MULTIPLIER, 1>($planes, $($argument),*),
        }
    }};
}

pub fn forward<L: Words>(planes: &Planes<L>, layer: (&Links, Slot), x: &[Line], y: &mut [Line]) {
    specialized!(forward_as(planes, layer, x, y))
}

pub fn backward<L: Words>(
    planes: &Planes<L>,
    layer: (&Links, Slot),
    maps: (&[Line], &[Line]),
    dx: Option<&mut [Line]>,
) {
    specialized!(backward_as(planes, layer, maps, dx))
}

fn forward_as<L: Words, const M: usize, const V: usize>(
    planes: &Planes<L>,
    (links, weight): (&Links, Slot),
    x: &[Line],
    y: &mut [Line],
) {
    let (lanes, groups, outputs) = (planes.pass.workers.lanes, planes.pass.groups, planes.layer.output.channels);
    let stride = planes.pass.extent(planes.layer.output).stride;
    vectorized!(lanes, || for ((first, rows, _), y) in planes.iter().zip(y.chunks_mut(M * stride)) {
        // The padded channel of a last plane reads other weights, but holds zeros.
        let (x, weights) = (&x[rows], &planes.weights[weight.start + first * M..]);
        for (position, links) in links.by_output.iter().enumerate() {
            for group in (0..groups).step_by(V) {
                let mut totals = [[[splat(lanes, 0.0); 2]; V]; M];
                for link in links {
                    let x = &x[link.input * groups + group..][..V];
                    let weights = &weights[link.tap * outputs..][..M * L::PER_WORD];
                    for output in 0..M * L::PER_WORD {
                        for v in 0..V {
                            let total = &mut totals[output / L::PER_WORD][v][output % L::PER_WORD];
                            *total = lanes.unpack(&x[v])[output / M].mul_add(weights[output], *total);
                        }
                    }
                }
                for m in 0..M {
                    if let Some(y) =
                        y.get_mut(m * stride + position * groups + group..).and_then(<[_]>::first_chunk_mut::<V>)
                    {
                        for v in 0..V {
                            fetch_ahead(&y[v], stride);
                            y[v].store(lanes.pack(totals[m][v]));
                        }
                    }
                }
            }
        }
    });
}

fn backward_as<L: Words, const M: usize, const V: usize>(
    planes: &Planes<L>,
    (links, weight): (&Links, Slot),
    (x, dy): (&[Line], &[Line]),
    mut dx: Option<&mut [Line]>,
) {
    let (lanes, groups, outputs) = (planes.pass.workers.lanes, planes.pass.groups, planes.layer.output.channels);
    let (stride, adds) =
        (planes.pass.extent(planes.layer.output).stride, planes.layer.source.gradient == InputGradient::Add);
    let (width, taps) = (M * L::PER_WORD, links.by_tap.len());
    let mut scratch = Scratch::at_least((taps * width).next_multiple_of(8));
    let products = &mut scratch[..(taps * width).next_multiple_of(8)];
    vectorized!(lanes, || for ((first, rows, _), dy) in planes.iter().zip(dy.chunks(M * stride)) {
        let (zero, present) = (splat(lanes, 0.0), width.min(outputs - first * M));
        let weights = &planes.weights[weight.start + first * M..];
        products.fill(Line::ZERO);
        for (position, links) in links.by_input.iter().enumerate() {
            for group in (0..groups).step_by(V) {
                let row = rows.start + position * groups + group;
                let (x, mut totals) = (&x[row..][..V], [[zero; 2]; V]);
                x.iter().for_each(|line| fetch_ahead(line, rows.len()));
                let x: [_; V] = array([zero; 2], |v| lanes.unpack(&x[v]));
                for link in links {
                    let (weights, products) =
                        (&weights[link.tap * outputs..][..width], &mut products[link.tap * width..][..width]);
                    for m in 0..M {
                        let Some(dy) =
                            dy.get(m * stride + link.output * groups + group..).and_then(<[_]>::first_chunk::<V>)
                        else {
                            break;
                        };
                        for output in m * L::PER_WORD..(m + 1) * L::PER_WORD {
                            let mut product = products[output].load(lanes);
                            for v in 0..V {
                                let (dy, c) = (lanes.unpack(&dy[v])[output % L::PER_WORD], output / M);
                                totals[v][c] = dy.mul_add(weights[output], totals[v][c]);
                                product = dy.mul_add(x[v][c], product);
                            }
                            products[output].store(product);
                        }
                    }
                }
                if let Some(dx) = &mut dx {
                    for (dx, totals) in dx[row..][..V].iter_mut().zip(totals) {
                        fetch_ahead(dx, rows.len());
                        lanes.write(dx, totals, adds);
                    }
                }
            }
        }
        for (start, lines) in (0..).step_by(8).zip(products.as_chunks::<8>().0) {
            for (index, total) in (start..taps * width).zip(sums::<_, 8>(array(zero, |index| lines[index].load(lanes))))
            {
                if index % width < present {
                    // SAFETY: this thread has the channel.
                    unsafe {
                        *planes.gradients.at(weight.start + index / width * outputs + first * M + index % width) = total
                    };
                }
            }
        }
    });
}
