//! A program's buffers, and its forward and backward passes.

use anyhow::Result;

#[cfg(target_arch = "x86_64")]
use super::bf16::Bf16Conv;
use super::channelwise::{self, Inputs, Statistics};
use super::conv::{self, KernelGradient};
use super::expansion::Expansion;
use super::parameters::Parameters;
use super::pass::{Geometry, Pass};
use super::stem::{self, Stem};
use super::{depthwise, elementwise, pool};
use crate::network::DEPTHWISE_MULTIPLIER as M;
use crate::pages::Pages;
use crate::simd::Isa;
use crate::simd::lanes::Lanes;
use crate::simd::line::{LANES, Line, floats};
use crate::simd::tile::BLOCK;
use crate::train::adam::Update;
use crate::train::layout::Slot;
use crate::train::lowering::{Target, lower};
use crate::train::program::{InputGradient, Layer, LayerKind, Program};
use crate::train::trainee::Trainee;

pub struct Head {
    pub program: Program,
    pub groups: usize,
    pub parameters: Parameters,
    /// The tensors that are not in panels, each with its share of the learning rate. Adam runs on them last.
    plain_trainable: Vec<(Slot, f32)>,
    stem: Option<Stem>,
    /// The first layer after those that the stem computes.
    first_layer: usize,
    maps: Vec<Pages<Line>>,
    gradients: Vec<Pages<Line>>,
    saved: Vec<Saved>,
    /// For [`KernelGradient`].
    scratch: Vec<Line>,
    #[cfg(target_arch = "x86_64")]
    bf16: Option<Bf16Conv>,
}

/// What a layer keeps from the forward pass for the backward pass.
#[derive(Default)]
struct Saved {
    statistics: Vec<Statistics>,
    folded_kernel: Vec<Line>,
    /// No step has changed the weights since they were folded.
    folded_is_current: bool,
}

impl Head {
    pub fn new(isa: Isa, trainee: &Trainee, groups: usize) -> Result<Self> {
        let program = lower(trainee, Target { panel_width: LANES, folds_expansions: true })?;
        let mut parameters = Parameters::zeros(program.layout.len())?;
        program.layout.pack(&trainee.model, parameters.floats_mut())?;
        let stem = Stem::new(&program);
        let first_layer = stem.as_ref().map_or(0, |stem| stem.layers);

        // Tiles that overhang the last channel read, and then ignore, a few lines past the end.
        let buffers = |first: usize| {
            let len = |map: usize| if map < first { 0 } else { groups * program.maps[map].elements() + BLOCK };
            (0..program.maps.len()).map(|map| Pages::zeroed(len(map))).collect::<Result<_>>()
        };
        let (maps, gradients) = (buffers(first_layer)?, buffers(first_layer.max(1))?);

        let (mut saved, mut scratch_len, mut plain_trainable) = (Vec::new(), 0, Vec::new());
        for layer in &program.layers {
            let mut own = Saved::default();
            match &layer.kind {
                LayerKind::Convolution(conv) => {
                    let geometry = Geometry::new(layer, &conv.links, groups);
                    scratch_len = scratch_len.max(conv::scratch_len(geometry));
                    if conv.expansion.is_some() {
                        own.folded_kernel = Line::zeros(geometry.kernel_line(geometry.panels(), 0, 0));
                    }
                }
                LayerKind::Channelwise(_) => own.statistics = vec![Statistics::IDENTITY; layer.output.channels],
                _ => {}
            }
            saved.push(own);
            plain_trainable.extend(layer.kind.plain_trainable().map(|slot| (slot, layer.rate)));
        }
        let scratch = Line::zeros(scratch_len);
        #[cfg(not(target_arch = "x86_64"))]
        let _only_for_bf16 = (isa, trainee.allows_bf16);
        Ok(Self {
            #[cfg(target_arch = "x86_64")]
            bf16: if trainee.allows_bf16 { Bf16Conv::new(isa, &program, groups)? } else { None },
            program,
            groups,
            parameters,
            plain_trainable,
            stem,
            first_layer,
            maps,
            gradients,
            saved,
            scratch,
        })
    }

    pub fn forward<L: Lanes>(&mut self, pass: &Pass<L>) -> Vec<f32> {
        match &mut self.stem {
            Some(stem) => stem.forward(pass, &self.parameters, &mut self.maps[self.first_layer]),
            None => stem::copy_features(pass, &mut self.maps[0]),
        }
        for index in self.first_layer..self.program.layers.len() {
            self.forward_layer(pass, index);
        }
        let (last, outputs, scale) =
            (&self.maps[self.maps.len() - 1], self.program.outputs(), self.program.output_scale);
        let value = |sample: usize, output: usize| scale * last[sample / LANES * outputs + output].0[sample % LANES];
        (0..pass.samples * outputs).map(|at| value(at / outputs, at % outputs)).collect()
    }

    fn forward_layer<L: Lanes>(&mut self, pass: &Pass<L>, index: usize) {
        let (layer, saved, parameters) = (&self.program.layers[index], &mut self.saved[index], &mut self.parameters);
        let (earlier, later) = self.maps.split_at_mut(layer.target);
        let (inputs, y) = (inputs(layer, earlier), &mut later[0]);
        let x = inputs.x;
        let geometry = |links| Geometry::new(layer, links, self.groups);
        match &layer.kind {
            LayerKind::Convolution(conv) => {
                let (geometry, bias) = (geometry(&conv.links), conv.bias.map(|bias| parameters.floats(bias)));
                let mut kernel = parameters.lines(conv.weight);
                #[cfg(target_arch = "x86_64")]
                if let Some(bf16) = self.bf16.as_mut().filter(|_| Bf16Conv::suits(geometry, conv)) {
                    return bf16.forward(pass.workers.pool, geometry, (kernel, bias), (x, y));
                }
                if let Some(factors) = conv.expansion {
                    if !saved.folded_is_current {
                        let expansion = Expansion { geometry, kernel: conv.weight, factors };
                        expansion.fold(pass.workers, parameters, &mut saved.folded_kernel);
                    }
                    (kernel, saved.folded_is_current) = (&saved.folded_kernel, pass.step.is_none());
                }
                conv::forward(pass.workers, geometry, (kernel, bias), (x, y));
            }
            LayerKind::Depthwise { links, weight } => {
                let forward = if layer.input.channels == layer.output.channels {
                    depthwise::forward::<L, 1>
                } else {
                    depthwise::forward::<L, M>
                };
                forward(pass.workers, geometry(links), parameters.floats(*weight), x, y)
            }
            LayerKind::Channelwise(kind) => {
                channelwise::forward(pass, (kind, &mut saved.statistics), parameters, inputs, y)
            }
            LayerKind::Elementwise { rectifies, .. } => {
                elementwise::forward(pass.workers, (x, inputs.skip), *rectifies, y)
            }
            LayerKind::MaxPool(links) => pool::forward(pass.workers, geometry(links), x, y),
            LayerKind::GlobalAveragePool => pool::average(pass, layer.input, x, y),
            LayerKind::Patches(links) => pool::patches(pass.workers, geometry(links), x, y),
            LayerKind::Join(first) => {
                elementwise::copy_part(pass, (x, layer.input, 0), (y, layer.output, *first), false)
            }
            LayerKind::Dropout(dropout) => elementwise::drop_channels(pass, (*dropout, layer.input), x, y),
        }
    }

    /// `slopes` is the loss' gradient with respect to each sample's outputs.
    pub fn backward<L: Lanes>(&mut self, pass: &Pass<L>, slopes: &[f32], update: Update) {
        let (last, outputs) = (self.gradients.len() - 1, self.program.outputs());
        for (line, gradient) in self.gradients[last][..outputs * self.groups].iter_mut().enumerate() {
            let slope =
                |lane: usize| slopes.get((line / outputs * LANES + lane) * outputs + line % outputs).unwrap_or(&0.0);
            gradient.0 = std::array::from_fn(|lane| self.program.output_scale * slope(lane));
        }
        for index in (self.first_layer..self.program.layers.len()).rev() {
            self.backward_layer(pass, index, update.scaled(self.program.layers[index].rate));
        }
        if let Some(stem) = &self.stem {
            let update = update.scaled(self.program.layers[self.first_layer - 1].rate);
            stem.update(pass, &mut self.parameters, update, &self.gradients[self.first_layer]);
        }
        self.parameters.update_plain(pass.workers, &self.plain_trainable, update);
    }

    fn backward_layer<L: Lanes>(&mut self, pass: &Pass<L>, index: usize, update: Update) {
        let (layer, saved, parameters) = (&self.program.layers[index], &self.saved[index], &mut self.parameters);
        let (earlier, later) = self.gradients.split_at_mut(layer.target);
        let (inputs, y, dy) = (inputs(layer, &self.maps), &self.maps[layer.target], &mut later[0]);
        let (x, mode) = (inputs.x, layer.source.gradient);
        let dx = &mut *earlier[layer.source.map];
        let geometry = |links| Geometry::new(layer, links, self.groups);
        match &layer.kind {
            LayerKind::Convolution(conv) => {
                let (geometry, scratch) = (geometry(&conv.links), &mut self.scratch);
                #[cfg(target_arch = "x86_64")]
                if let Some(bf16) = self.bf16.as_mut().filter(|_| Bf16Conv::suits(geometry, conv)) {
                    let maps = ([x, dy], (dx, mode));
                    return bf16.backward(pass.workers.pool, (geometry, conv), (parameters, update), maps, scratch);
                }
                let kernel = conv.expansion.map_or(parameters.lines(conv.weight), |_| &saved.folded_kernel);
                conv::input_gradient(pass.workers, geometry, (kernel, dy), (dx, mode));
                let bias = conv.bias.map(|bias| &mut parameters.gradients[bias.range()]);
                let gradient = KernelGradient::new(pass.workers, geometry, (x, dy), bias, scratch);
                match conv.expansion {
                    Some(factors) => {
                        Expansion { geometry, kernel: conv.weight, factors }.update(gradient, parameters, update)
                    }
                    None => gradient.apply(conv.weight, parameters, update),
                }
            }
            LayerKind::Depthwise { links, weight } => {
                let weight = (&floats(&parameters.weights)[weight.range()], &mut parameters.gradients[weight.range()]);
                let backward = if layer.input.channels == layer.output.channels {
                    depthwise::backward::<L, 1>
                } else {
                    depthwise::backward::<L, M>
                };
                backward(pass.workers, geometry(links), weight, (x, dy), (dx, mode));
            }
            LayerKind::Channelwise(kind) => {
                channelwise::backward(pass, (kind, &saved.statistics), parameters, (inputs, dy), (dx, mode))
            }
            LayerKind::Elementwise { rectifies, .. } => {
                if *rectifies {
                    elementwise::relu_backward(pass.workers, y, dy);
                }
                elementwise::pass_back(pass.workers, dy, (dx, mode));
            }
            _ if mode == InputGradient::Unused => {}
            LayerKind::MaxPool(links) => pool::backward(pass.workers, geometry(links), (x, y, dy), (dx, mode)),
            LayerKind::GlobalAveragePool => pool::average_backward(pass, layer.input, dy, (dx, mode)),
            LayerKind::Patches(_) => {}
            LayerKind::Join(first) => {
                let (from, to) = ((&**dy, layer.output, *first), (dx, layer.input, 0));
                elementwise::copy_part(pass, from, to, mode == InputGradient::Add);
            }
            LayerKind::Dropout(dropout) => elementwise::drop_channels(pass, (*dropout, layer.input), dy, dx),
        }
        // `dy` now holds a skip connection's gradient, and is not needed again in this step.
        match layer.kind.skip() {
            Some(skip) if skip.gradient == InputGradient::Write => std::mem::swap(&mut earlier[skip.map], dy),
            Some(skip) => elementwise::pass_back(pass.workers, dy, (&mut earlier[skip.map], skip.gradient)),
            None => {}
        }
    }
}

fn inputs<'a>(layer: &Layer, maps: &'a [Pages<Line>]) -> Inputs<'a> {
    Inputs { shape: layer.input, x: &maps[layer.source.map], skip: layer.kind.skip().map(|skip| &*maps[skip.map]) }
}
