//! Training on tuned CPU kernels.
//!
//! Maps are laid out as `[group of 16 samples, position, channel, sample]`. With the samples in a vector's lanes, odd
//! widths waste nothing, weights are used as scalars and so need no transposed copy, and taps on padding are skipped for
//! each position. All buffers are allocated once.

mod channelwise;
mod conv;
mod crew;
mod depthwise;
mod elementwise;
mod expansion;
mod head;
pub(crate) mod lanes;
#[cfg(target_arch = "x86_64")]
mod paired;
mod parameters;
mod pool;
mod stem;
pub(crate) mod tile;

use anyhow::Result;
use fearless_simd::{Simd, dispatch};
use half::f16;

use self::crew::{Crew, Foreman};
use self::head::Head;
use self::lanes::{LANES, Line, floats};
use super::Learner;
use super::batches::Step;
use super::loss::Criterion;
use super::trainee::Trainee;
use crate::features::{Example, Examples};
use crate::simd::Isa;
use crate::weights::Weights;

const READ_AHEAD_STEPS: usize = 4;

/// A learner for batches of up to `capacity` samples.
pub(super) fn learner(isa: Isa, trainee: &Trainee, capacity: usize) -> Result<Box<dyn Learner>> {
    let (head, criterion) = (Head::new(isa, trainee, capacity.div_ceil(LANES))?, trainee.criterion);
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
            let step = &steps[index];
            if let Some(later) = steps.get(index + READ_AHEAD_STEPS) {
                examples.read_ahead(&later.batch);
            }
            let pass = Pass::new(crew, self.head.groups, examples, &step.batch, Some(step));
            let (loss, slopes) = self.criterion.evaluate(&self.head.forward(&pass), &step.batch);
            self.head.backward(&pass, &slopes, step.update);
            losses.push(loss);
        });
        Ok(losses)
    }

    fn predict(&mut self, examples: &Examples) -> Result<Vec<[f32; 3]>> {
        let batches: Vec<_> = examples.rows.chunks(self.head.groups * LANES).collect();
        let mut predictions = Vec::with_capacity(examples.rows.len());
        self.foreman.for_each(self.simd, batches.len(), |crew, index| {
            let pass = Pass::new(crew, self.head.groups, examples, batches[index], None);
            predictions.extend(self.head.forward(&pass));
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
    /// `None` outside training.
    step: Option<&'a Step>,
    samples: usize,
    /// For each group, 1 in the lanes that hold a sample and 0 in those that only fill it up.
    masks: Vec<Line>,
    /// The features for every lane. Spare lanes repeat a sample, so that they stay finite.
    features: Vec<&'a [f16]>,
}

impl<'a, S> Pass<'a, S> {
    fn new(
        crew: &'a Crew<'a, S>,
        groups: usize,
        examples: &'a Examples,
        batch: &[Example],
        step: Option<&'a Step>,
    ) -> Self {
        let samples = batch.len();
        let mask = |group| Line(std::array::from_fn(|lane| f32::from(group * LANES + lane < samples)));
        let features = (0..groups * LANES).map(|lane| examples.features(&batch[lane.min(samples - 1)]));
        Self { crew, step, samples, masks: (0..groups).map(mask).collect(), features: features.collect() }
    }
}
