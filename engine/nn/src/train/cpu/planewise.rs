//! Hands each layer that treats its channels alone the planes of its maps.
#![allow(unsafe_code)]

use std::ops::Range;

use super::maps::{SharedMaps, works_in_place};
use super::pass::{Pass, Planes};
use super::{channelwise, depthwise, elementwise, pool};
use crate::simd::words::Words;
use crate::train::program::{Channelwise, InputGradient, Layer, LayerKind};

/// Whether each plane can pass through `first` and then `second` without waiting for the others.
pub fn can_follow(first: &Layer, second: &Layer) -> bool {
    [first, second].iter().all(|layer| {
        !matches!(layer.kind, LayerKind::Convolution(_) | LayerKind::Join(_))
            && [layer.input.channels, layer.output.channels] == [first.input.channels; 2]
    })
}

/// In vector operations.
pub fn cost<L: Words>(pass: &Pass<L>, layer: &Layer) -> usize {
    match &layer.kind {
        LayerKind::Depthwise { links, .. } => 2 * links.count * pass.groups * layer.output.channels,
        _ => 10 * pass.groups * layer.input.elements(),
    }
}

/// The planes of the layer's target that these planes of its source lead to.
fn outputs<L: Words>(Planes { layer, range, .. }: &Planes<L>) -> Range<usize> {
    let (factor, offset) = match layer.kind {
        LayerKind::Join(first) => (1, first / L::PER_WORD),
        _ => (layer.output.channels / layer.input.channels, 0),
    };
    range.start * factor + offset..range.end * factor + offset
}

fn as_channelwise(kind: &LayerKind) -> Option<Channelwise> {
    match *kind {
        LayerKind::Channelwise(layer) => Some(layer),
        LayerKind::Elementwise { skip, rectifies } => Some(Channelwise { norm: None, skip, slope: None, rectifies }),
        _ => None,
    }
}

/// # Safety
/// No other thread may have these planes, nor those that they lead to.
pub unsafe fn forward<L: Words>(planes: &Planes<L>, maps: &SharedMaps) {
    let Planes { layer, range, .. } = planes;
    // SAFETY: the caller has the planes, and the target is none of the maps that are read.
    let (read, y) = unsafe {
        (|map: usize| maps.read(maps.values[map], range), maps.write(maps.values[layer.target], &outputs(planes)))
    };
    let x = read(layer.source.map);
    if let Some(kind) = as_channelwise(&layer.kind) {
        return channelwise::forward(planes, &kind, (x, kind.skip.map(|skip| read(skip.map))), y);
    }
    match &layer.kind {
        LayerKind::Depthwise { links, weight } => depthwise::forward(planes, (links, *weight), x, y),
        LayerKind::MaxPool(links) => pool::maximum(planes, links, x, y),
        LayerKind::GlobalAveragePool => pool::average(planes, x, y),
        _ => y.copy_from_slice(x),
    }
    if let LayerKind::Dropout(dropout) = layer.kind {
        elementwise::drop_channels(planes, dropout, y);
    }
}

/// # Safety
/// As for [`forward`].
pub unsafe fn backward<L: Words>(planes: &Planes<L>, maps: &SharedMaps) {
    let (Planes { layer, range, .. }, lanes) = (planes, planes.pass.workers.lanes);
    if !layer.has_backward_pass() {
        return;
    }
    // SAFETY: the caller has the planes, and the backward pass writes no values.
    let read = |map: usize| unsafe { maps.read(maps.values[map], range) };
    // SAFETY: the caller has the planes. The gradients of a layer's maps have a buffer each, but for a source that is
    // written in place, which is not asked for.
    let (gradient, dy) = unsafe {
        (
            |map: usize| maps.write(maps.gradients[map], range),
            maps.write(maps.gradients[layer.target], &outputs(planes)),
        )
    };
    let (x, mode) = (read(layer.source.map), layer.source.gradient);
    let is_apart = mode == InputGradient::Add || mode == InputGradient::Write && !works_in_place(layer);
    let dx = is_apart.then(|| gradient(layer.source.map));
    if let Some(kind) = as_channelwise(&layer.kind) {
        let of_skip = kind.skip.filter(|skip| skip.gradient != InputGradient::Unused).map(|skip| gradient(skip.map));
        channelwise::backward(planes, &kind, (x, kind.skip.map(|skip| read(skip.map))), (dy, of_skip));
    } else if let LayerKind::Dropout(dropout) = layer.kind {
        elementwise::drop_channels(planes, dropout, dy);
    }
    match (&layer.kind, dx) {
        (LayerKind::Depthwise { links, weight }, dx) => depthwise::backward(planes, (links, *weight), (x, dy), dx),
        (_, None) => {}
        (LayerKind::MaxPool(links), Some(dx)) => pool::maximum_backward(planes, links, [x, read(layer.target), dy], dx),
        (LayerKind::GlobalAveragePool, Some(dx)) => pool::average_backward(planes, dy, dx),
        (_, Some(dx)) => elementwise::copy(lanes, dy, dx, mode == InputGradient::Add),
    }
}
