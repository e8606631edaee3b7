//! Self-attention, one head of one sample at a time and always in f32.

use fearless_simd::prelude::*;

use super::memory::{Map, with_scratch};
use super::pixels::exp;
use super::product::{Panel, Prefetcher, Product, Row, Run};
use crate::simd::lanes::{Lanes, vectorized};
use crate::workers::Workers;

pub fn attend<L: Lanes>(workers: Workers<L>, heads: usize, input: Map<L>, output: Map<L>) {
    let (lanes, tokens, channels) = (workers.lanes, output.shape.positions(), output.shape.channels);
    let (width, padded_tokens) = (channels / heads, L::padded(tokens));
    let [token_panels, width_panels] = [tokens, width].map(|columns| Panel::cover::<L>(columns, L::TILE_VECTORS));
    workers.pool.share(2 * output.pixels() * tokens * channels / L::WIDTH, &|share| {
        with_scratch((3 * width + tokens) * padded_tokens * size_of::<f32>(), |scratch| {
            let (queries, rest) = bytemuck::cast_slice_mut::<_, f32>(scratch).split_at_mut(width * padded_tokens);
            let (keys, rest) = rest.split_at_mut(width * padded_tokens);
            let (values, scores) = rest.split_at_mut(width * padded_tokens);
            keys.fill(0.0);
            for task in share.of(output.samples * heads) {
                let (first_pixel, first_channel) = (task / heads * tokens, task % heads * width);
                vectorized!(lanes, || {
                    for token in 0..tokens {
                        let key_panel = panel_of::<L>(&token_panels, token);
                        for at in (0..width).step_by(L::WIDTH) {
                            let (pixel, channel) = (first_pixel + token, first_channel + at);
                            let query = input.load(pixel, channel) * (1.0 / (width as f32).sqrt());
                            query.store_slice(&mut queries[token * width + at..][..L::WIDTH]);
                            for (depth, &key) in (at..).zip(input.load(pixel, channels + channel).as_slice()) {
                                keys[packed_index::<L>(key_panel, width, depth, token)] = key;
                            }
                            let index = packed_index::<L>(panel_of::<L>(&width_panels, at), tokens, token, at);
                            input.load(pixel, 2 * channels + channel).store_slice(&mut values[index..][..L::WIDTH]);
                        }
                    }
                    multiply(lanes, [queries, keys], &token_panels, [tokens, width, width], scores);
                    for row in scores.chunks_exact_mut(padded_tokens).take(tokens) {
                        softmax(lanes, row, tokens);
                    }
                    let mixed = &mut *queries;
                    multiply(lanes, [scores, values], &width_panels, [tokens, tokens, padded_tokens], mixed);
                    for token in 0..tokens {
                        for at in (0..width).step_by(L::WIDTH) {
                            let vector = lanes.read(mixed, token * width + at);
                            // SAFETY: one thread has this head of this sample.
                            unsafe { output.store(first_pixel + token, first_channel + at, vector) };
                        }
                    }
                });
            }
        });
    });
}

#[inline(always)]
fn panel_of<L: Lanes>(panels: &[Panel], column: usize) -> Panel {
    panels[panels.partition_point(|panel| panel.channel + panel.columns::<L>() <= column)]
}

/// Where the value at `row` and `column` lies in a matrix of `depth` rows that is packed into panels.
#[inline(always)]
fn packed_index<L: Lanes>(panel: Panel, depth: usize, row: usize, column: usize) -> usize {
    panel.channel * depth + row * panel.columns::<L>() + column - panel.channel
}

/// Multiplies a matrix of `rows` x `depth`, whose rows are `pitch` apart, with one that is packed into `panels`.
fn multiply<L: Lanes>(lanes: L, [left, right]: [&[f32]; 2], panels: &[Panel], sizes: [usize; 3], sums: &mut [f32]) {
    let [rows, depth, pitch] = sizes;
    let columns: usize = panels.iter().map(Panel::columns::<L>).sum();
    assert!(depth <= pitch && left.len() >= rows * pitch);
    assert!(right.len() >= depth * columns && sums.len() >= rows * columns);
    let rows = Row::evenly_spaced(rows, pitch * size_of::<f32>(), columns);
    let runs = [Run { input: 0, depth: 0, words: depth }];
    for &panel in panels {
        let product = Product::of_sums(left, &runs, panel, &right[panel.channel * depth..], &mut sums[panel.channel..]);
        // SAFETY: the sizes of all three matrices are asserted.
        unsafe { product.compute(lanes.as_f32(), &rows, &mut Prefetcher::new::<L>(product.weights, usize::MAX)) }
    }
}

/// Over the first `count` values of `row`, which is whole vectors long.
#[inline(always)]
fn softmax<L: Lanes>(lanes: L, row: &mut [f32], count: usize) {
    row[count..].fill(f32::MIN);
    let (mut largest, mut sum) = (lanes.splat(f32::MIN), lanes.splat(0.0));
    for scores in row.chunks_exact(L::WIDTH) {
        largest = largest.max(lanes.read(scores, 0));
    }
    let largest = largest.reduce_max();
    for scores in row.chunks_exact_mut(L::WIDTH) {
        // The floor keeps the attention weights, and their products with the values, from being slow subnormals.
        let weights = exp(lanes, (lanes.read(scores, 0) - largest).max(-40.0));
        weights.store_slice(scores);
        sum += weights;
    }
    let scale = 1.0 / sum.reduce_sum();
    for weights in row.chunks_exact_mut(L::WIDTH) {
        (lanes.read(weights, 0) * scale).store_slice(weights);
    }
}
