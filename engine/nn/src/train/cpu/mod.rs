//! Training on tuned CPU kernels.
//!
//! Maps are laid out as `[plane, position, group of 16 samples]`, with the samples in a vector's lanes. A plane is one
//! channel in f32, or two in bfloat16. So odd widths waste little, taps on padding are skipped for each position, and all
//! layers but the convolutions work on one plane after another, in the cache.

mod channelwise;
mod conv;
mod cores;
mod depthwise;
mod elementwise;
mod expansion;
mod head;
mod input;
mod kernel_gradient;
mod maps;
mod parameters;
mod pass;
mod planewise;
mod pool;
mod stem;

use anyhow::Result;
use engine_task::Criterion;

use self::cores::Reservation;
use self::head::Head;
use self::pass::Pass;
use super::Learner;
use super::batches::Step;
use super::lowering::{Target, lower};
use super::program::{LayerKind, Program};
use super::trainee::Trainee;
use crate::features::Examples;
use crate::simd::Isa;
use crate::simd::lanes::with_lanes;
use crate::simd::line::{LANES, floats};
use crate::simd::words::Words;
use crate::weights::Weights;

const READ_AHEAD_STEPS: usize = 4;

/// A learner for batches of up to `capacity` samples.
pub(super) fn learner(isa: Isa, trainee: &Trainee, capacity: usize) -> Result<Box<dyn Learner>> {
    let program = lower(trainee, Target { panel_width: LANES, folds_expansions: true })?;
    // A join must not part the two channels of a plane.
    let joins_planes =
        program.layers.iter().all(|layer| !matches!(layer.kind, LayerKind::Join(first) if first % 2 == 1));
    if trainee.allows_bf16 && joins_planes {
        #[cfg(target_arch = "x86_64")]
        if let Some(lanes) = crate::simd::bf16::Bf16::new(isa) {
            return learner_on(lanes, trainee, program, capacity);
        }
    }
    with_lanes!(isa, |lanes| learner_on(lanes, trainee, program, capacity))
}

fn learner_on<L: Words>(lanes: L, trainee: &Trainee, program: Program, capacity: usize) -> Result<Box<dyn Learner>> {
    let head = Head::new::<L>(program, &trainee.model, capacity.div_ceil(LANES))?;
    Ok(Box::new(CpuLearner { lanes, criterion: trainee.criterion, head, _core: Reservation::one() }))
}

struct CpuLearner<L> {
    lanes: L,
    criterion: Criterion,
    head: Head,
    _core: Reservation,
}

impl<L: Words> Learner for CpuLearner<L> {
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
