//! A program's buffers, and its forward and backward passes.
#![allow(unsafe_code)]

use std::ops::Range;

use anyhow::Result;
use fearless_simd::prelude::*;

use super::conv::Product;
use super::expansion::Expansion;
use super::input::Input;
use super::kernel_gradient::KernelGradient;
use super::maps::{Maps, SharedMaps};
use super::parameters::{Parameters, lines};
use super::pass::{CACHED_ROWS, Geometry, Pass, Planes};
use super::stem::Stem;
use super::{channelwise, planewise};
use crate::simd::line::{LANES, Line, floats};
use crate::simd::words::Words;
use crate::train::adam::Update;
use crate::train::layout::Slot;
use crate::train::program::{Channelwise, InputGradient, Layer, LayerKind, Program};
use crate::weights::Model;
use crate::workers::Disjoint;

/// Every plane of a map.
const WHOLE: Range<usize> = 0..usize::MAX;

pub struct Head {
    pub program: Program,
    pub groups: usize,
    pub parameters: Parameters,
    /// The tensors that are not in panels, each with its share of the learning rate. Adam runs on them last.
    plain_trainable: Vec<(Slot, f32)>,
    start: Start,
    /// The layers after the start. Each run is a convolution, or layers that a plane passes through by itself.
    runs: Vec<Range<usize>>,
    maps: Maps,
    /// For each layer, its kernel with the expansion folded in, if it has one.
    folded: Vec<Vec<Line>>,
    /// No step has changed the weights since they were folded.
    folded_is_current: bool,
    /// For [`KernelGradient`].
    partial: Vec<Line>,
}

/// What reads the features.
enum Start {
    Stem(Stem),
    Input(Input),
}

impl Head {
    pub fn new<L: Words>(program: Program, model: &Model, groups: usize) -> Result<Self> {
        let mut parameters = Parameters::zeros(program.layout.len())?;
        program.layout.pack(model, parameters.floats_mut())?;
        let start = Stem::new(&program).map_or_else(|| Start::Input(Input::new(&program)), Start::Stem);
        let (Start::Stem(Stem { layers: first, .. }) | Start::Input(Input { layers: first, .. })) = start;
        let mut runs: Vec<Range<usize>> = Vec::new();
        for (index, layer) in program.layers.iter().enumerate().skip(first) {
            match runs.last_mut() {
                Some(run) if planewise::can_follow(&program.layers[index - 1], layer) => run.end += 1,
                _ => runs.push(index..index + 1),
            }
        }
        let plain = |layer: &Layer| layer.kind.plain_trainable().zip(std::iter::repeat(layer.rate));
        Ok(Self {
            plain_trainable: program.layers.iter().flat_map(plain).collect(),
            maps: Maps::new::<L>(&program, &runs, first, groups)?,
            folded: vec![Vec::new(); program.layers.len()],
            folded_is_current: false,
            partial: Vec::new(),
            program,
            groups,
            parameters,
            start,
            runs,
        })
    }

    pub fn forward<L: Words>(&mut self, pass: &Pass<L>) -> Vec<f32> {
        match &mut self.start {
            Start::Stem(stem) => stem.forward(pass, &self.parameters, self.maps.value(stem.layers)),
            Start::Input(input) => input.load(pass, self.maps.value(input.layers)),
        }
        for run in self.runs.clone() {
            let (layer, maps) = (&self.program.layers[run.start], self.maps.shared());
            let LayerKind::Convolution(conv) = &layer.kind else {
                by_plane(pass, (&self.program.layers[run], &mut self.parameters), &maps, false);
                continue;
            };
            let (geometry, mut kernel) = (Geometry::new(layer, &conv.links), self.parameters.lines(conv.weight));
            if let Some(factors) = conv.expansion {
                if !self.folded_is_current {
                    let expansion = Expansion { geometry, kernel: conv.weight, factors };
                    expansion.fold(pass.workers, &self.parameters, &mut self.folded[run.start]);
                }
                kernel = &self.folded[run.start];
            }
            // SAFETY: a layer's source and target are two maps, and no other layer is at work.
            let (x, y) = unsafe {
                (maps.read(maps.values[layer.source.map], &WHOLE), maps.write(maps.values[layer.target], &WHOLE))
            };
            let bias = conv.bias.map(|bias| self.parameters.floats(bias));
            Product { geometry, kernel, bias, backward: false }.run(pass, x, (y, false));
        }
        self.folded_is_current = pass.step.is_none();

        let (last, outputs) = (self.program.maps.len() - 1, self.program.outputs());
        let (extent, y) = (pass.extent(self.program.maps[last]), self.maps.value(last));
        let mut values = vec![0.0; pass.samples * outputs];
        for (group, values) in values.chunks_mut(LANES * outputs).enumerate() {
            for output in 0..outputs {
                let line = &y[output / L::PER_WORD * extent.stride + group];
                let samples = pass.workers.lanes.unpack(line)[output % L::PER_WORD].to_array();
                for (values, sample) in values.chunks_mut(outputs).zip(samples) {
                    values[output] = self.program.output_scale * sample;
                }
            }
        }
        values
    }

    /// `slopes` is the loss' gradient with respect to each sample's outputs.
    pub fn backward<L: Words>(&mut self, pass: &Pass<L>, slopes: &[f32], update: Update) {
        let (last, outputs, lanes) = (self.program.maps.len() - 1, self.program.outputs(), pass.workers.lanes);
        let (extent, dy) = (pass.extent(self.program.maps[last]), self.maps.gradient(last));
        for plane in 0..extent.planes {
            for (group, line) in dy[extent.plane(plane)].iter_mut().enumerate() {
                let channel = |output: usize| {
                    let slope =
                        |lane| slopes.get((group * LANES + lane) * outputs + output).filter(|_| output < outputs);
                    Line(std::array::from_fn(|lane| self.program.output_scale * slope(lane).unwrap_or(&0.0)))
                        .load(lanes)
                };
                line.store(lanes.pack([0, 1].map(|index| channel(plane * L::PER_WORD + index))));
            }
        }
        for run in self.runs.clone().into_iter().rev() {
            let (layer, maps) = (&self.program.layers[run.start], self.maps.shared());
            let LayerKind::Convolution(conv) = &layer.kind else {
                by_plane(pass, (&self.program.layers[run], &mut self.parameters), &maps, true);
                continue;
            };
            let (geometry, source, update) =
                (Geometry::new(layer, &conv.links), layer.source, update.scaled(layer.rate));
            // SAFETY: only the source's gradient is written, which has a buffer of its own while this layer is at work.
            let (x, dy) = unsafe {
                (maps.read(maps.values[source.map], &WHOLE), maps.read(maps.gradients[layer.target], &WHOLE))
            };
            if source.gradient != InputGradient::Unused {
                let kernel = conv.expansion.map_or(self.parameters.lines(conv.weight), |_| &self.folded[run.start]);
                // SAFETY: as above.
                let dx = unsafe { maps.write(maps.gradients[source.map], &WHOLE) };
                let product = Product { geometry, kernel, bias: None, backward: true };
                product.run(pass, dy, (dx, source.gradient == InputGradient::Add));
            }
            let gradient = KernelGradient { pass, geometry, has_bias: conv.bias.is_some(), x, dy };
            match conv.expansion {
                Some(factors) => {
                    let (expansion, folded) =
                        (Expansion { geometry, kernel: conv.weight, factors }, gradient.store(1, &mut self.partial));
                    expansion.update(pass.workers, (folded, conv.bias), &mut self.parameters, update);
                }
                None => gradient.apply(lines(conv.weight).start, &mut self.parameters, update, &mut self.partial),
            }
        }
        if let Start::Stem(stem) = &mut self.start {
            let update = update.scaled(self.program.layers[stem.layers - 1].rate);
            stem.update(pass, &mut self.parameters, update, self.maps.gradient(stem.layers));
        }
        self.parameters.update_plain(pass.workers, &self.plain_trainable, update);
        for layer in &self.program.layers {
            if let LayerKind::Channelwise(Channelwise { norm: Some(norm), .. }) = layer.kind {
                channelwise::track(norm, pass.samples * layer.input.positions(), &mut self.parameters);
            }
        }
    }
}

/// Takes a few planes at a time through all of `layers`, so that they are read from memory only once.
fn by_plane<L: Words>(
    pass: &Pass<L>,
    (layers, parameters): (&[Layer], &mut Parameters),
    maps: &SharedMaps,
    backward: bool,
) {
    let (weights, gradients) = (floats(&parameters.weights), &Disjoint::new(&mut parameters.gradients));
    let extent = pass.extent(layers[0].input);
    let (batch, cost) =
        (CACHED_ROWS.div_ceil(extent.rows), layers.iter().map(|layer| planewise::cost(pass, layer)).sum());
    pass.workers.pool.share(cost, &|share| {
        let own = share.of(extent.planes);
        for first in own.clone().step_by(batch) {
            let planes = |layer| Planes { pass, layer, range: first..own.end.min(first + batch), weights, gradients };
            // SAFETY: the threads' planes do not overlap, and the layers of a run number their planes alike.
            unsafe {
                if backward {
                    layers.iter().rev().for_each(|layer| planewise::backward(&planes(layer), maps));
                } else {
                    layers.iter().for_each(|layer| planewise::forward(&planes(layer), maps));
                }
            }
        }
    });
}
