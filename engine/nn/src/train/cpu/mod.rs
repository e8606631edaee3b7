//! Training on tuned CPU kernels.
//!
//! Maps are laid out as `[group of 16 samples, position, channel, sample]`. With the samples in a vector's lanes, odd
//! widths waste nothing, weights are used as scalars and so need no transposed copy, and taps on padding are skipped for
//! each position. All buffers are allocated once.

#[cfg(target_arch = "x86_64")]
mod bf16;
mod channelwise;
mod conv;
mod cores;
mod depthwise;
mod elementwise;
mod expansion;
mod head;
mod parameters;
mod pass;
mod pool;
mod stem;

use anyhow::Result;
use engine_task::Criterion;

use self::cores::Reservation;
use self::head::Head;
use self::pass::Pass;
use super::Learner;
use super::batches::Step;
use super::trainee::Trainee;
use crate::features::Examples;
use crate::simd::Isa;
use crate::simd::lanes::{Lanes, with_lanes};
use crate::simd::line::{LANES, floats};
use crate::weights::Weights;

const READ_AHEAD_STEPS: usize = 4;

/// A learner for batches of up to `capacity` samples.
pub(super) fn learner(isa: Isa, trainee: &Trainee, capacity: usize) -> Result<Box<dyn Learner>> {
    let (head, criterion) = (Head::new(isa, trainee, capacity.div_ceil(LANES))?, trainee.criterion);
    Ok(with_lanes!(isa, |lanes| Box::new(CpuLearner { lanes, criterion, head, _core: Reservation::one() })))
}

struct CpuLearner<L> {
    lanes: L,
    criterion: Criterion,
    head: Head,
    _core: Reservation,
}

impl<L: Lanes> Learner for CpuLearner<L> {
    fn learn(&mut self, examples: &Examples, steps: &[Step]) -> Result<Vec<f32>> {
        let mut losses = Vec::with_capacity(steps.len());
        cores::for_each(steps.len(), |pool, index| {
            let step = &steps[index];
            if let Some(later) = steps.get(index + READ_AHEAD_STEPS) {
                examples.read_ahead(&later.batch);
            }
            let mut pass = Pass::new(pool.workers(self.lanes), self.head.groups, examples, &step.batch);
            pass.step = Some(step);
            let (loss, slopes) = self.criterion.evaluate(&self.head.forward(&pass), &examples.labels_of(&step.batch));
            self.head.backward(&pass, &slopes, step.update);
            losses.push(loss);
        });
        Ok(losses)
    }

    fn predict(&mut self, examples: &Examples) -> Result<Vec<f32>> {
        let batches: Vec<_> = examples.rows.chunks(self.head.groups * LANES).collect();
        let mut predictions = Vec::new();
        cores::for_each(batches.len(), |pool, index| {
            let pass = Pass::new(pool.workers(self.lanes), self.head.groups, examples, batches[index]);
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
