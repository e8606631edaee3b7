//! A program's buffers, and its forward and backward passes.

use anyhow::Result;
use fearless_simd::Simd;

use super::channelwise::{self, Inputs, Statistics};
use super::conv::{self, Sizes};
use super::expansion::Expansion;
use super::lanes::{LANES, Line, floats};
#[cfg(target_arch = "x86_64")]
use super::paired::Paired;
use super::parameters::Parameters;
use super::stem::{self, Stem};
use super::tile::{Plain, has_wide_registers};
use super::{Pass, depthwise, elementwise, pool, tile};
use crate::pages::Pages;
use crate::simd::Isa;
use crate::train::adam::Update;
use crate::train::layout::Slot;
use crate::train::lowering::{Target, lower};
use crate::train::program::{InputGradient, Layer, LayerKind, Program};
use crate::train::trainee::Trainee;

pub struct Head {
    pub program: Program,
    pub groups: usize,
    pub parameters: Parameters,
    /// With their shares of the learning rate. Their gradients are stored, and Adam runs on them last.
    plain_trainable: Vec<(Slot, f32)>,
    stem: Option<Stem>,
    /// The first layer that the stem does not stand for.
    first_layer: usize,
    maps: Vec<Pages<Line>>,
    gradients: Vec<Pages<Line>>,
    notes: Vec<Notes>,
    /// Scratch space for [`conv::update`].
    turned: Vec<Line>,
    #[cfg(target_arch = "x86_64")]
    paired: Option<Paired>,
}

/// What a layer keeps from the forward pass for the backward pass.
#[derive(Default)]
struct Notes {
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
            let len = |map: usize| if map < first { 0 } else { groups * program.maps[map].elements() + tile::BLOCK };
            (0..program.maps.len()).map(|map| Pages::zeroed(len(map))).collect::<Result<_>>()
        };
        let (maps, gradients) = (buffers(first_layer)?, buffers(first_layer.max(1))?);

        let (mut notes, mut turned_len, mut plain_trainable) = (Vec::new(), 0, Vec::new());
        for layer in &program.layers {
            let mut note = Notes::default();
            match &layer.kind {
                LayerKind::Convolution(conv) => {
                    let sizes = Sizes::new(layer, &conv.links, groups);
                    turned_len = turned_len.max(conv::turned_len(sizes));
                    if conv.expansion.is_some() {
                        note.folded_kernel = Line::zeros(sizes.kernel_line(sizes.panels(), 0, 0));
                    }
                }
                LayerKind::Channelwise(_) => note.statistics = vec![Statistics::IDENTITY; layer.output.channels],
                _ => {}
            }
            notes.push(note);
            plain_trainable.extend(layer.kind.plain_trainable().map(|slot| (slot, layer.rate)));
        }
        let turned = Line::zeros(turned_len);
        Ok(Self {
            #[cfg(target_arch = "x86_64")]
            paired: if trainee.allows_bf16 { Paired::new(isa, &program, groups)? } else { None },
            program,
            groups,
            parameters,
            plain_trainable,
            stem,
            first_layer,
            maps,
            gradients,
            notes,
            turned,
        })
    }

    pub fn forward<S: Simd>(&mut self, pass: &Pass<S>) -> Vec<[f32; 3]> {
        match &mut self.stem {
            Some(stem) => stem.forward(pass, &self.parameters, &pass.features, &mut self.maps[self.first_layer]),
            None => stem::copy_features(pass, &pass.features, &mut self.maps[0]),
        }
        for index in self.first_layer..self.program.layers.len() {
            self.forward_layer(pass, index);
        }
        let (angles, scale) = (&self.maps[self.maps.len() - 1], self.program.output_scale);
        let angles_of =
            |sample: usize| std::array::from_fn(|angle| scale * angles[sample / LANES * 3 + angle].0[sample % LANES]);
        (0..pass.samples).map(angles_of).collect()
    }

    fn forward_layer<S: Simd>(&mut self, pass: &Pass<S>, index: usize) {
        let (layer, notes, parameters) = (&self.program.layers[index], &mut self.notes[index], &mut self.parameters);
        let (earlier, later) = self.maps.split_at_mut(layer.target);
        let (inputs, y) = (inputs(layer, earlier), &mut later[0]);
        let x = inputs.x;
        let geometry = |links| (Sizes::new(layer, links, self.groups), links);
        match &layer.kind {
            LayerKind::Convolution(conv) => {
                let (sizes, links) = geometry(&conv.links);
                #[cfg(target_arch = "x86_64")]
                if const { has_wide_registers::<S>() }
                    && let Some(paired) = self.paired.as_mut().filter(|_| Paired::suits(sizes, conv))
                {
                    return paired.forward(pass, (sizes, conv), parameters, (x, y));
                }
                let kernel = match conv.expansion {
                    Some(factors) => {
                        if !notes.folded_is_current {
                            Expansion::new(sizes, conv.weight, factors).fold(
                                pass,
                                parameters,
                                &mut notes.folded_kernel,
                            );
                        }
                        notes.folded_is_current = pass.step.is_none();
                        &notes.folded_kernel
                    }
                    None => parameters.lines(conv.weight),
                };
                let bias = conv.bias.map(|bias| parameters.floats(bias));
                conv::forward((pass, Plain(pass.crew.simd)), (sizes, links), (kernel, bias), x, y);
            }
            LayerKind::Depthwise { links, weight } => {
                depthwise::forward(pass, geometry(links), parameters.floats(*weight), x, y)
            }
            LayerKind::Channelwise(kind) => {
                channelwise::forward(pass, (kind, &mut notes.statistics), parameters, inputs, y)
            }
            LayerKind::Elementwise { rectifies, .. } => elementwise::forward(pass, (x, inputs.skip), *rectifies, y),
            LayerKind::MaxPool(links) => pool::forward(pass, geometry(links), x, y),
            LayerKind::Join(first) => elementwise::copy_channels(
                pass,
                layer.input.channels,
                (x, layer.input, 0),
                (y, layer.output, *first),
                false,
            ),
            LayerKind::Dropout(dropout) => elementwise::drop_channels(pass, (*dropout, layer.input), x, y),
        }
    }

    /// `slopes` is the loss' gradient with respect to each sample's angles.
    pub fn backward<S: Simd>(&mut self, pass: &Pass<S>, slopes: &[[f32; 3]], update: Update) {
        let last = self.gradients.len() - 1;
        for (line, gradient) in self.gradients[last][..3 * self.groups].iter_mut().enumerate() {
            let slope = |lane: usize| slopes.get(line / 3 * LANES + lane).map_or(0.0, |slopes| slopes[line % 3]);
            gradient.0 = std::array::from_fn(|lane| self.program.output_scale * slope(lane));
        }
        for index in (self.first_layer..self.program.layers.len()).rev() {
            self.backward_layer(pass, index, update.scaled(self.program.layers[index].rate));
        }
        if let Some(stem) = &self.stem {
            let update = update.scaled(self.program.layers[self.first_layer - 1].rate);
            stem.update(
                pass,
                (&mut self.parameters, update),
                &pass.features[..pass.samples],
                &self.gradients[self.first_layer],
            );
        }
        self.parameters.update_plain(pass.crew, &self.plain_trainable, update);
    }

    fn backward_layer<S: Simd>(&mut self, pass: &Pass<S>, index: usize, update: Update) {
        let (layer, notes, parameters) = (&self.program.layers[index], &self.notes[index], &mut self.parameters);
        let (earlier, later) = self.gradients.split_at_mut(layer.target);
        let (inputs, y, dy) = (inputs(layer, &self.maps), &self.maps[layer.target], &mut later[0]);
        let (x, mode) = (inputs.x, layer.source.gradient);
        let dx = &mut *earlier[layer.source.map];
        let geometry = |links| (Sizes::new(layer, links, self.groups), links);
        match &layer.kind {
            #[cfg(target_arch = "x86_64")]
            LayerKind::Convolution(conv)
                if const { has_wide_registers::<S>() }
                    && let Some(paired) = &mut self.paired
                    && let (sizes, _) = geometry(&conv.links)
                    && Paired::suits(sizes, conv) =>
            {
                paired.backward(pass, (sizes, conv), (parameters, update), ([x, dy], (dx, mode)), &mut self.turned);
            }
            LayerKind::Convolution(conv) => {
                let ((sizes, links), plain) = (geometry(&conv.links), (pass, Plain(pass.crew.simd)));
                let kernel =
                    if conv.expansion.is_some() { &notes.folded_kernel } else { parameters.lines(conv.weight) };
                conv::input_gradient(plain, (sizes, links), kernel, dy, (dx, mode));
                conv::update(plain, (sizes, conv), (parameters, update), (x, dy), &mut self.turned);
            }
            LayerKind::Depthwise { links, weight } => {
                let weight = (&floats(&parameters.weights)[weight.range()], &mut parameters.gradients[weight.range()]);
                depthwise::backward(pass, geometry(links), weight, (x, dy), (dx, mode));
            }
            LayerKind::Channelwise(kind) => {
                channelwise::backward(pass, (kind, &notes.statistics), parameters, (inputs, dy), (dx, mode))
            }
            LayerKind::Elementwise { rectifies, .. } => {
                if *rectifies {
                    elementwise::unrectify(pass, y, dy);
                }
                elementwise::pass_back(pass, dy, (dx, mode));
            }
            _ if mode == InputGradient::Unused => {}
            LayerKind::MaxPool(links) => pool::backward(pass, geometry(links), (x, y, dy), (dx, mode)),
            LayerKind::Join(first) => {
                let (from, to) = ((&**dy, layer.output, *first), (dx, layer.input, 0));
                elementwise::copy_channels(pass, layer.input.channels, from, to, mode == InputGradient::Add);
            }
            LayerKind::Dropout(dropout) => elementwise::drop_channels(pass, (*dropout, layer.input), dy, dx),
        }
        // `dy` now holds a skip connection's gradient, and is not needed again in this step.
        match layer.kind.skip() {
            Some(skip) if skip.gradient == InputGradient::Write => std::mem::swap(&mut earlier[skip.map], dy),
            Some(skip) => elementwise::pass_back(pass, dy, (&mut earlier[skip.map], skip.gradient)),
            None => {}
        }
    }
}

fn inputs<'a>(layer: &Layer, maps: &'a [Pages<Line>]) -> Inputs<'a> {
    Inputs { shape: layer.input, x: &maps[layer.source.map], skip: layer.kind.skip().map(|skip| &*maps[skip.map]) }
}
