//! Feeds batches to a head's CUDA graphs.

use std::sync::Arc;

use anyhow::{Result, ensure};
use bytemuck::Zeroable;
use engine_task::{Criterion, SMOOTHING};
use half::f16;

use super::arguments as on_gpu;
use super::graph::Layers;
use super::{BLOCK, LANES};
use crate::cuda::{Address, Buffer, Gpu, Graph, Stream, address_of};
use crate::features::{Example, Examples};
use crate::train::adam::{BETA1, BETA2};
use crate::train::batches::Step;
use crate::train::lowering::{Target, lower};
use crate::train::program::Program;
use crate::train::trainee::Trainee;
use crate::train::{Learner, NORM_MOMENTUM};
use crate::weights::Weights;

/// Batches that are queued before the host waits for their results.
const ROUND: usize = 128;
/// Predictions take this many groups at once, since launches cost more than the arithmetic.
const PREDICTION_GROUPS: usize = 4;
/// Room for a round's features, when they are not resident.
const STAGING_BYTES: usize = 64 << 20;

pub(in crate::train) fn learner(gpu: &Gpu, trainee: &Trainee, capacity: usize) -> Result<Box<dyn Learner>> {
    let program = lower(trainee, Target { panel_width: BLOCK, folds_expansions: false })?;
    ensure!(i32::try_from(program.layout.len()).is_ok(), "the head has too many weights for the GPU kernels");
    let mut packed = vec![0.0; program.layout.len()];
    program.layout.pack(&trainee.model, &mut packed)?;

    let stream = gpu.stream()?;
    let training_groups = capacity.div_ceil(LANES);
    let prediction_groups = training_groups.max(PREDICTION_GROUPS);
    let layers = Layers::new(&stream, &program, training_groups, prediction_groups)?;
    let zeros = |bytes| Buffer::zeros(&stream, bytes);
    let round_samples = ROUND * prediction_groups * LANES;
    let buffers = Buffers {
        weights: Buffer::holding(&stream, &packed)?,
        first_moments: zeros(size_of_val(packed.as_slice()))?,
        second_moments: zeros(size_of_val(packed.as_slice()))?,
        steps: zeros(ROUND * size_of::<on_gpu::Step>())?,
        features: zeros(round_samples * size_of::<Address>())?,
        labels: zeros(round_samples * trainee.criterion.label_width * size_of::<f32>())?,
        next_step: zeros(size_of::<i32>())?,
        results: zeros(round_samples * program.outputs() * size_of::<f32>())?,
        staging: None,
    };
    let record = |groups: usize, training: bool| -> Result<Pass> {
        let head = buffers.arguments(&program, trainee.criterion, groups, training);
        Ok(Pass { graph: layers.record(&program, head)?, lanes: groups * LANES })
    };
    let (training, prediction) = (record(training_groups, true)?, record(prediction_groups, false)?);
    Ok(Box::new(GpuLearner {
        training,
        prediction,
        feeder: Feeder { gpu: gpu.clone(), stream, buffers },
        program,
        _layers: layers,
    }))
}

struct GpuLearner {
    training: Pass,
    prediction: Pass,
    feeder: Feeder,
    program: Program,
    _layers: Layers,
}

struct Pass {
    graph: Graph,
    /// The most samples that it takes.
    lanes: usize,
}

impl Learner for GpuLearner {
    fn learn(&mut self, examples: &Examples, steps: &[Step]) -> Result<Vec<f32>> {
        let batches: Vec<_> = steps
            .iter()
            .map(|step| (step.batch.as_slice(), on_gpu::Step { update: step.update, seed: step.seed, samples: 0 }))
            .collect();
        self.feeder.run(&self.training, examples, &batches, 1)
    }

    fn predict(&mut self, examples: &Examples) -> Result<Vec<f32>> {
        let batches: Vec<_> =
            examples.rows.chunks(self.prediction.lanes).map(|batch| (batch, on_gpu::Step::zeroed())).collect();
        let outputs = self.program.outputs();
        let mut results = self.feeder.run(&self.prediction, examples, &batches, outputs * self.prediction.lanes)?;
        results.truncate(outputs * examples.rows.len());
        Ok(results)
    }

    fn weights(&self) -> Result<Weights> {
        Ok(self.program.layout.unpack(&self.feeder.buffers.weights.read(self.program.layout.len())?))
    }

    fn first_moments(&self) -> Result<Weights> {
        Ok(self.program.layout.unpack_trainable(&self.feeder.buffers.first_moments.read(self.program.layout.len())?))
    }
}

struct Buffers {
    weights: Buffer,
    first_moments: Buffer,
    second_moments: Buffer,
    steps: Buffer,
    features: Buffer,
    labels: Buffer,
    next_step: Buffer,
    results: Buffer,
    staging: Option<Buffer>,
}

impl Buffers {
    fn arguments(&self, program: &Program, criterion: Criterion, groups: usize, training: bool) -> on_gpu::Head {
        on_gpu::Head {
            weights: self.weights.address,
            first_moments: self.first_moments.address,
            second_moments: self.second_moments.address,
            steps: self.steps.address,
            features: self.features.address,
            labels: self.labels.address,
            next_step: self.next_step.address,
            results: self.results.address,
            groups: groups as i32,
            training: training.into(),
            targets: criterion.targets as i32,
            loss: criterion.loss as i32,
            huber_delta: criterion.huber_delta,
            geodesic: criterion.geodesic,
            output_scale: program.output_scale,
            beta1: BETA1,
            beta2: BETA2,
            norm_momentum: NORM_MOMENTUM,
            smoothing: SMOOTHING,
            unused: 0,
        }
    }
}

struct Feeder {
    gpu: Gpu,
    stream: Arc<dyn Stream>,
    buffers: Buffers,
}

impl Feeder {
    /// Replays `pass` for each batch, and gives `results_each` numbers for each.
    fn run(
        &mut self,
        pass: &Pass,
        examples: &Examples,
        batches: &[(&[Example], on_gpu::Step)],
        results_each: usize,
    ) -> Result<Vec<f32>> {
        let copies = self.gpu.resident(&examples.shards)?;
        let resident =
            copies.iter().map(|copy| copy.as_ref().map(address_of).transpose()).collect::<Result<Vec<_>>>()?;
        let map_bytes = examples.shards.first().map_or(0, |shard| shard.shape().elements() * size_of::<f16>());
        let batch_bytes = pass.lanes * map_bytes;
        let round_len = if resident.contains(&None) { (STAGING_BYTES / batch_bytes).clamp(1, ROUND) } else { ROUND };
        let mut results = Vec::new();
        for round in batches.chunks(round_len) {
            let (mut samples, mut labels, mut staged) = (Vec::new(), Vec::new(), Vec::new());
            for (batch, _) in round {
                for example in *batch {
                    let features = match resident[example.shard as usize] {
                        Some(shard) => shard + (example.map as usize * map_bytes) as Address,
                        None => {
                            let offset = size_of_val(staged.as_slice());
                            staged.extend_from_slice(&examples.features(example));
                            self.staging(round_len * batch_bytes)?.address + offset as Address
                        }
                    };
                    samples.push(features);
                    labels.extend_from_slice(examples.label(example));
                }
                // Spare lanes repeat a sample, so that they stay finite.
                samples.resize(samples.len().next_multiple_of(pass.lanes), samples[samples.len() - 1]);
                labels.resize(samples.len() * examples.task.label_width(), f32::NAN);
            }
            if !staged.is_empty() {
                self.staging(round_len * batch_bytes)?.write(&staged)?;
            }
            let steps: Vec<_> =
                round.iter().map(|&(batch, step)| on_gpu::Step { samples: batch.len() as i32, ..step }).collect();
            self.buffers.features.write(&samples)?;
            self.buffers.labels.write(&labels)?;
            self.buffers.steps.write(&steps)?;
            self.buffers.next_step.write(&[0i32])?;
            round.iter().try_for_each(|_| (pass.graph)())?;
            results.extend(self.buffers.results.read(round.len() * results_each)?);
        }
        Ok(results)
    }

    fn staging(&mut self, bytes: usize) -> Result<&mut Buffer> {
        let buffer = match self.buffers.staging.take() {
            Some(buffer) if buffer.len() >= bytes => buffer,
            _ => Buffer::zeros(&self.stream, bytes)?,
        };
        Ok(self.buffers.staging.insert(buffer))
    }
}
