//! Model-agnostic meta-learning (Finn, Abbeel and Levine 2017).
//!
//! With `g` the query loss's gradient at the adapted weights, the meta-gradient follows from going back through the
//! inner steps: each one turns `g` into `g - rate H g`, where `H` is the support loss's Hessian at that step.
//! First-order MAML stops at `g`.

use rayon::prelude::*;

use super::Matrix;
use super::learner::{Adapted, Batch, Descent, Learner, Pass, through_relu};
use super::low_rank::{DenseLayer, LowRank};
use crate::simd::lanes::{Lanes, vectorized, with_lanes};
use crate::simd::line::Line;
use crate::train::adam::Update;

/// Gradients are summed within such chunks and then over them, so that the number of threads changes nothing.
const TASKS_PER_CHUNK: usize = 4;

#[derive(Clone)]
pub struct MetaTask {
    pub support: Batch,
    pub query: Batch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    First,
    Second,
}

/// Trains a learner's starting weights, with Adam, so that `descent` on a task's support set fits its query set.
pub struct Maml {
    learner: Learner,
    descent: Descent,
    order: Order,
    learning_rate: f32,
    /// For each line of each tensor.
    moments: Vec<Vec<[Line; 2]>>,
    steps: usize,
}

impl Maml {
    pub fn new(learner: Learner, descent: Descent, order: Order, learning_rate: f32) -> Self {
        let moments = tensors(learner.layers()).map(|tensor| vec![[Line::ZERO; 2]; tensor.lines.len()]).collect();
        Self { learner, descent, order, learning_rate, moments, steps: 0 }
    }

    pub fn learner(&self) -> &Learner {
        &self.learner
    }

    /// Takes one step on a batch of tasks, and returns their mean query loss before it.
    pub fn step(&mut self, tasks: &[MetaTask]) -> f32 {
        let (loss, gradients) = self.gradient(tasks);
        let update = Update::without_decay(self.steps, self.learning_rate.into());
        let mut layers = self.learner.layers().to_vec();
        for ((weights, gradient), moments) in tensors_mut(&mut layers).zip(tensors(&gradients)).zip(&mut self.moments) {
            with_lanes!(self.learner.isa, |lanes| vectorized!(lanes, || {
                for ((weight, gradient), moments) in weights.lines.iter_mut().zip(&gradient.lines).zip(moments) {
                    update.apply(weight, moments, gradient.load(lanes));
                }
            }));
        }
        (self.learner, self.steps) = (Learner::new(self.learner.isa, layers), self.steps + 1);
        loss
    }

    /// The mean query loss of `tasks` after adaptation, and its gradient with respect to the starting weights.
    pub fn gradient(&self, tasks: &[MetaTask]) -> (f32, Vec<DenseLayer>) {
        let share = 1.0 / tasks.len() as f32;
        let of_chunk = |chunk: &[MetaTask]| {
            let mut sums = zeros_like(&self.learner);
            (chunk.iter().map(|task| self.add_gradient(task, share, &mut sums)).sum::<f32>(), sums)
        };
        let chunks: Vec<_> = tasks.par_chunks(TASKS_PER_CHUNK).map(of_chunk).collect();
        let (mut loss, mut sums) = (0.0, zeros_like(&self.learner));
        for (chunk_loss, chunk_sums) in chunks {
            loss += chunk_loss;
            tensors_mut(&mut sums).zip(tensors(&chunk_sums)).for_each(|(sum, part)| sum.combine(part, |a, b| a + b));
        }
        (share * loss, sums)
    }

    /// Adds `share` of a task's meta-gradient to `sums`, and returns its query loss.
    fn add_gradient(&self, task: &MetaTask, share: f32, sums: &mut [DenseLayer]) -> f32 {
        let mut steps = Vec::new();
        let adapted = self.learner.descend(&task.support, self.descent, |pass| {
            if self.order == Order::Second {
                steps.push(pass);
            }
        });
        let (shots, queries) = (task.support.inputs.rows(), task.query.inputs.rows());
        let mut gradient = self.learner.no_changes(queries + shots, queries + 2 * steps.len() * shots);
        let query = adapted.pass(&task.query, share);
        query.add_to(&mut gradient, false);
        for (step, pass) in steps.iter().enumerate().rev() {
            let first_errors = self.go_back(&adapted, &task.support, pass, step * shots, &mut gradient);
            if step + 1 == steps.len() {
                gradient[0].push(&task.support.inputs, &first_errors);
            } else {
                gradient[0].push_again(&first_errors);
            }
        }
        gradient.iter().zip(sums).for_each(|(gradient, sum)| gradient.add_to(sum));
        query.loss
    }

    /// Takes `gradient` back through the inner step that made `pass`, before which the weights' change had `rank`.
    /// The first layer's part is returned, as errors on the support's inputs.
    ///
    /// `-rate H gradient` is the derivative of that step's change along `gradient`. The change is the inputs times the
    /// errors, so this differentiates the forward pass and then the backward pass (Pearlmutter 1994).
    fn go_back(
        &self,
        adapted: &Adapted,
        support: &Batch,
        pass: &Pass,
        rank: usize,
        gradient: &mut [LowRank],
    ) -> Matrix {
        let first_outputs = Matrix::zeros(support.inputs.rows(), pass.errors[0].columns());
        // The derivatives of each layer's inputs but the first's, which are fixed.
        let (mut moved_inputs, mut moved) = (Vec::new(), first_outputs);
        for (layer, direction) in gradient.iter().enumerate() {
            if layer > 0 {
                moved.combine(&pass.inputs[layer], through_relu);
                let outputs = adapted.times_weight(layer, &moved, rank);
                moved_inputs.push(std::mem::replace(&mut moved, outputs));
            }
            direction.add_forward(&mut moved, &pass.inputs[layer], direction.rank);
            moved.add_to_each_row(&direction.bias);
        }

        let slope = -self.descent.rate * support.curvature();
        let mut moved_errors = moved;
        moved_errors.combine(&support.targets, |output, target| if target.is_nan() { 0.0 } else { slope * output });
        for (layer, direction) in gradient.iter_mut().enumerate().skip(1).rev() {
            let mut earlier = adapted.times_transposed(layer, &moved_errors, rank);
            direction.add_backward(&mut earlier, &pass.errors[layer], direction.rank);
            earlier.combine(&pass.inputs[layer], through_relu);
            direction.push(&pass.inputs[layer], &moved_errors);
            direction.push_to_weight(&moved_inputs[layer - 1], &pass.errors[layer]);
            moved_errors = earlier;
        }
        moved_errors
    }
}

fn zeros_like(learner: &Learner) -> Vec<DenseLayer> {
    let zeros = |like: &Matrix| Matrix::zeros(like.rows(), like.columns());
    learner.layers().iter().map(|layer| DenseLayer { weight: zeros(&layer.weight), bias: zeros(&layer.bias) }).collect()
}

fn tensors(layers: &[DenseLayer]) -> impl Iterator<Item = &Matrix> {
    layers.iter().flat_map(|layer| [&layer.weight, &layer.bias])
}

fn tensors_mut(layers: &mut [DenseLayer]) -> impl Iterator<Item = &mut Matrix> {
    layers.iter_mut().flat_map(|layer| [&mut layer.weight, &mut layer.bias])
}
