//! Decides where each value lives, so that concatenations cost nothing and a pass touches little memory.

use std::ops::Range;

use crate::infer::fuse::Fused;
use crate::network::{Network, Op, Value};

/// Buffers start at multiples of this many elements, which is at least a cache line.
const ALIGNMENT: usize = 32;

#[derive(Clone, Copy)]
pub struct Place {
    /// The value whose buffer this is. Others in it are parts of it, or take its place when it is no longer needed.
    pub buffer: Value,
    pub channel: usize,
    pub pitch: usize,
}

/// Which values share a buffer, and when. That holds for any input size.
pub struct BufferPlan {
    /// Indexed by the value's number.
    pub places: Vec<Place>,
    /// The steps during which each buffer is in use, in order of the first. The input is written in step 0.
    lifetimes: Vec<(Value, Range<usize>)>,
}

impl BufferPlan {
    /// Channels are padded to vectors of `width`, but for the input, whose pixels are `input_pitch` apart.
    pub fn new(network: &Network, steps: &[Fused], width: usize, input_pitch: usize) -> Self {
        let own =
            |value| Place { buffer: value, channel: 0, pitch: network.shape(value).channels.next_multiple_of(width) };
        let mut places: Vec<_> = (0..=network.nodes.len()).map(Value).map(own).collect();
        places[0].pitch = input_pitch;
        place_parts(network, width, &mut places);

        let mut last_use = vec![0; places.len()];
        for (time, step) in (1..).zip(steps) {
            for value in step.operands(network).iter().chain(&step.residual).chain([&step.output]) {
                last_use[places[value.0].buffer.0] = time;
            }
        }
        network.outputs.iter().for_each(|output| last_use[places[output.0].buffer.0] = steps.len() + 1);

        let mut starts = vec![(Value::INPUT, 0)];
        let mut has_started = vec![false; places.len()];
        for (time, step) in (1..).zip(steps) {
            let place = places[step.output.0];
            if std::mem::replace(&mut has_started[place.buffer.0], true) {
                continue;
            }
            let spent = overwritable(network, step, &places).filter(|old| last_use[old.buffer.0] == time);
            match spent.filter(|old| place.buffer == step.output && old.pitch == place.pitch) {
                Some(old) => (places[step.output.0], last_use[old.buffer.0]) = (old, last_use[place.buffer.0]),
                None => starts.push((place.buffer, time)),
            }
        }
        let lifetimes = starts.into_iter().map(|(buffer, start)| (buffer, start..last_use[buffer.0] + 1)).collect();
        Self { places, lifetimes }
    }

    /// The offset of each buffer, by its value, and the total, in elements for each sample.
    pub fn offsets(&self, network: &Network) -> (Vec<usize>, usize) {
        let (mut offsets, mut total) = (vec![0; self.places.len()], 0);
        // The memory in use, in ascending order, each with the step at which it is free again.
        let mut taken: Vec<(Range<usize>, usize)> = Vec::new();
        for (buffer, steps) in &self.lifetimes {
            taken.retain(|(_, free_at)| *free_at > steps.start);
            // Spare elements, since the last vector of an unpadded input reaches past its last pixel.
            let size = (network.shape(*buffer).positions() * self.places[buffer.0].pitch + ALIGNMENT)
                .next_multiple_of(ALIGNMENT);
            let gap_start = |index: usize| index.checked_sub(1).map_or(0, |before| taken[before].0.end);
            let index =
                (0..taken.len()).find(|&index| gap_start(index) + size <= taken[index].0.start).unwrap_or(taken.len());
            let start = gap_start(index);
            taken.insert(index, (start..start + size, steps.end));
            (offsets[buffer.0], total) = (start, total.max(start + size));
        }
        (offsets, total)
    }
}

/// Places the parts of a concatenation inside its buffer, where they are whole vectors, so that none is copied.
fn place_parts(network: &Network, width: usize, places: &mut [Place]) {
    for (whole, node) in network.values().rev().filter(|(_, node)| node.op == Op::Concat) {
        let mut place = places[whole.0];
        for &part in &node.inputs {
            let channels = network.shape(part).channels;
            let is_free = part != Value::INPUT && places[part.0].buffer == part;
            if is_free && place.channel.is_multiple_of(width) && channels.is_multiple_of(width) {
                places[part.0] = place;
            }
            place.channel += channels;
        }
    }
}

/// An input that `step` can overwrite in place, because each output element reads only the same element of it.
fn overwritable(network: &Network, step: &Fused, places: &[Place]) -> Option<Place> {
    let node = &network.nodes[step.node];
    let first = places[node.inputs[0].0];
    match step.residual.map(|residual| places[residual.0]) {
        Some(residual) => Some(residual).filter(|residual| residual.buffer != first.buffer),
        None => matches!(node.op, Op::Activation(_) | Op::LayerNorm { .. }).then_some(first),
    }
}
