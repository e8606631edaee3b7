//! Training on tuned CPU kernels.
//!
//! Maps are laid out as `[group of 16 samples, position, channel, sample]`. With the samples in a vector's lanes, odd
//! widths waste nothing, weights are used as scalars and so need no transposed copy, and taps on padding are skipped for
//! each position. All buffers are allocated once.

mod channelwise;
mod conv;
mod crew;
mod depthwise;
mod expansion;
pub(crate) mod lanes;
pub(crate) mod parameters;
mod pool;
mod stem;
pub(crate) mod tile;

use anyhow::Result;
use fearless_simd::{Simd, dispatch};
use half::f16;

use self::channelwise::{Inputs, Statistics};
use self::conv::Sizes;
use self::crew::{Crew, Foreman};
use self::expansion::Expansion;
use self::lanes::{LANES, Line, floats};
use self::parameters::Parameters;
use self::stem::Stem;
use super::Learner;
use super::adam::Update;
use super::batches::Step;
use super::layout::Slot;
use super::loss::Criterion;
use super::program::{Kind, Layer, Program, Target};
use crate::features::{Example, Examples};
use crate::network::Shape;
use crate::simd::Isa;
use crate::weights::{Model, Weights};

/// A learner for batches of up to `capacity` samples.
pub(super) fn learner(isa: Isa, model: &Model, criterion: Criterion, capacity: usize) -> Result<Box<dyn Learner>> {
    let head = Head::new(model, capacity.div_ceil(LANES))?;
    let foreman = Foreman::new();
    Ok(dispatch!(isa.level, simd => Box::new(CpuLearner { simd, foreman, criterion, head }) as Box<dyn Learner>))
}

struct CpuLearner<S> {
    simd: S,
    foreman: Foreman,
    criterion: Criterion,
    head: Head,
}

impl<S: Simd> Learner for CpuLearner<S> {
    fn learn(&mut self, examples: &Examples, steps: &[Step]) -> Result<Vec<f32>> {
        let mut losses = Vec::with_capacity(steps.len());
        self.foreman.for_each(self.simd, steps.len(), |crew, index| {
            let Step { batch, update } = &steps[index];
            let (pass, features) = self.head.begin(crew, examples, batch, true);
            let (loss, slopes) = self.criterion.evaluate(&self.head.forward(&pass, &features), batch);
            self.head.backward(&pass, &features[..batch.len()], &slopes, *update);
            losses.push(loss);
        });
        Ok(losses)
    }

    fn predict(&mut self, examples: &Examples) -> Result<Vec<[f32; 3]>> {
        let batches: Vec<_> = examples.rows.chunks(self.head.groups * LANES).collect();
        let mut predictions = Vec::with_capacity(examples.rows.len());
        self.foreman.for_each(self.simd, batches.len(), |crew, index| {
            let (pass, features) = self.head.begin(crew, examples, batches[index], false);
            predictions.extend(self.head.forward(&pass, &features));
        });
        Ok(predictions)
    }

    fn weights(&self) -> Result<Weights> {
        Ok(self.head.program.layout.unpack(floats(&self.head.parameters.weights)))
    }

    fn first_moments(&self) -> Result<Weights> {
        let moments: Vec<_> = self.head.parameters.moments.iter().map(|[first, _]| *first).collect();
        Ok(self.head.program.layout.unpack_trainable(floats(&moments)))
    }
}

/// One batch on its way through the head.
struct Pass<'a, S> {
    crew: &'a Crew<'a, S>,
    training: bool,
    samples: usize,
    /// For each group, 1 in the lanes that hold a sample and 0 in those that only fill it up.
    masks: Vec<Line>,
}

struct Head {
    program: Program,
    groups: usize,
    parameters: Parameters,
    plain_trainable: Vec<Slot>,
    stem: Option<Stem>,
    maps: Vec<Vec<Line>>,
    gradients: Vec<Vec<Line>>,
    notes: Vec<Notes>,
    /// Scratch space for [`conv::update`].
    turned: Vec<Line>,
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
    fn new(model: &Model, groups: usize) -> Result<Self> {
        let program = Program::new(&model.network, Target { panel_width: LANES, folds_expansions: true })?;
        let mut parameters = Parameters::zeros(program.layout.len());
        program.layout.pack(model, parameters.floats_mut())?;
        let stem = program.layers.first().and_then(Stem::new);

        // Tiles that overhang the last channel read, and then ignore, a few lines past the end.
        let map = |shape: Shape| Line::zeros(groups * shape.elements() + tile::BLOCK);
        let outputs = || program.layers.iter().map(|layer| map(layer.output));
        let maps =
            [if stem.is_some() { Vec::new() } else { map(program.input) }].into_iter().chain(outputs()).collect();
        let gradients = [Vec::new()].into_iter().chain(outputs()).collect();

        let (mut notes, mut turned_len) = (Vec::new(), 0);
        for layer in &program.layers {
            let mut note = Notes::default();
            match &layer.kind {
                Kind::Convolution(conv) => {
                    let sizes = Sizes::new(layer, &conv.links, groups);
                    turned_len = turned_len.max(conv::turned_len(sizes));
                    if conv.expansion.is_some() {
                        note.folded_kernel = Line::zeros(sizes.kernel_line(sizes.panels(), 0, 0));
                    }
                }
                Kind::Channelwise(_) => note.statistics = vec![Statistics::IDENTITY; layer.output.channels],
                Kind::Depthwise { .. } | Kind::MaxPool(_) => {}
            }
            notes.push(note);
        }
        let (plain_trainable, turned) = (program.plain_trainable(), Line::zeros(turned_len));
        Ok(Self { program, groups, parameters, plain_trainable, stem, maps, gradients, notes, turned })
    }

    /// The pass of `batch`, and the features for every lane. Spare lanes repeat a sample, so that they stay finite.
    fn begin<'a, S: Simd>(
        &self,
        crew: &'a Crew<'a, S>,
        examples: &'a Examples,
        batch: &[Example],
        training: bool,
    ) -> (Pass<'a, S>, Vec<&'a [f16]>) {
        let samples = batch.len();
        let mask = |group| Line(std::array::from_fn(|lane| f32::from(group * LANES + lane < samples)));
        let features = (0..self.groups * LANES).map(|lane| examples.features(&batch[lane.min(samples - 1)]));
        (Pass { crew, training, samples, masks: (0..self.groups).map(mask).collect() }, features.collect())
    }

    fn forward<S: Simd>(&mut self, pass: &Pass<S>, features: &[&[f16]]) -> Vec<[f32; 3]> {
        match &mut self.stem {
            Some(stem) => stem.forward(pass, &self.parameters, features, &mut self.maps[1]),
            None => stem::copy_features(pass, features, &mut self.maps[0]),
        }
        for index in usize::from(self.stem.is_some())..self.program.layers.len() {
            self.forward_layer(pass, index);
        }
        let angles = &self.maps[self.program.layers.len()];
        let angle = |sample: usize, angle: usize| {
            self.program.output_scale * angles[sample / LANES * 3 + angle].0[sample % LANES]
        };
        (0..pass.samples).map(|sample| std::array::from_fn(|index| angle(sample, index))).collect()
    }

    fn forward_layer<S: Simd>(&mut self, pass: &Pass<S>, index: usize) {
        let (layer, notes, parameters) = (&self.program.layers[index], &mut self.notes[index], &mut self.parameters);
        let (earlier, later) = self.maps.split_at_mut(index + 1);
        let (x, y) = (&earlier[index], &mut later[0]);
        let geometry = |links| (Sizes::new(layer, links, self.groups), links);
        match &layer.kind {
            Kind::Convolution(conv) => {
                let (sizes, links) = geometry(&conv.links);
                let kernel = match conv.expansion {
                    Some(factors) => {
                        if !notes.folded_is_current {
                            Expansion::new(sizes, conv.weight, factors).fold(
                                pass,
                                parameters,
                                &mut notes.folded_kernel,
                            );
                        }
                        notes.folded_is_current = !pass.training;
                        &notes.folded_kernel
                    }
                    None => parameters.lines(conv.weight),
                };
                conv::forward(pass, (sizes, links), (kernel, conv.bias.map(|bias| parameters.floats(bias))), x, y);
            }
            Kind::Depthwise { links, weight } => {
                depthwise::forward(pass, geometry(links), parameters.floats(*weight), x, y)
            }
            Kind::Channelwise(kind) => {
                let inputs = inputs(layer, kind.skip, earlier, index);
                channelwise::forward(pass, (kind, &mut notes.statistics), parameters, inputs, y);
            }
            Kind::MaxPool(links) => pool::forward(pass, geometry(links), x, y),
        }
    }

    /// `slopes` is the loss' gradient with respect to each sample's angles.
    fn backward<S: Simd>(&mut self, pass: &Pass<S>, features: &[&[f16]], slopes: &[[f32; 3]], update: Update) {
        let last = self.program.layers.len();
        for (line, gradient) in self.gradients[last][..3 * self.groups].iter_mut().enumerate() {
            let slope = |lane: usize| slopes.get(line / 3 * LANES + lane).map_or(0.0, |slopes| slopes[line % 3]);
            gradient.0 = std::array::from_fn(|lane| self.program.output_scale * slope(lane));
        }
        for index in (usize::from(self.stem.is_some())..last).rev() {
            self.backward_layer(pass, index, update);
        }
        if let Some(stem) = &mut self.stem {
            stem.update(pass, (&mut self.parameters, update), features, &self.gradients[1]);
        }
        self.parameters.update_plain(pass.crew, &self.plain_trainable, update);
    }

    fn backward_layer<S: Simd>(&mut self, pass: &Pass<S>, index: usize, update: Update) {
        let (layer, notes, parameters) = (&self.program.layers[index], &self.notes[index], &mut self.parameters);
        let (earlier, later) = self.gradients.split_at_mut(index + 1);
        let (x, dy) = (self.maps[index].as_slice(), &mut later[0]);
        let dx = (earlier[index].as_mut_slice(), layer.input_gradient);
        let geometry = |links| (Sizes::new(layer, links, self.groups), links);
        match &layer.kind {
            Kind::Convolution(conv) => {
                let (sizes, links) = geometry(&conv.links);
                let kernel =
                    if conv.expansion.is_some() { &notes.folded_kernel } else { parameters.lines(conv.weight) };
                conv::input_gradient(pass, (sizes, links), kernel, dy, dx);
                conv::update(pass, (sizes, conv), (parameters, update), (x, dy), &mut self.turned);
            }
            Kind::Depthwise { links, weight } => {
                let weight = (&floats(&parameters.weights)[weight.range()], &mut parameters.gradients[weight.range()]);
                depthwise::backward(pass, geometry(links), weight, (x, dy), dx);
            }
            Kind::Channelwise(kind) => {
                let inputs = inputs(layer, kind.skip, &self.maps, index);
                channelwise::backward(pass, (kind, &notes.statistics), parameters, (inputs, dy), dx);
                if let Some(skip) = kind.skip {
                    // `dy` now holds the skip connection's gradient, and is not needed again in this step.
                    std::mem::swap(&mut earlier[skip], dy);
                }
            }
            Kind::MaxPool(links) => pool::backward(pass, geometry(links), (x, &self.maps[index + 1], dy), dx),
        }
    }
}

fn inputs<'a>(layer: &Layer, skip: Option<usize>, maps: &'a [Vec<Line>], index: usize) -> Inputs<'a> {
    Inputs { shape: layer.input, x: &maps[index], skip: skip.map(|skip| maps[skip].as_slice()) }
}
