//! The small network that adapts, and its adaptation by gradient descent on the mean squared error.

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::Matrix;
use super::low_rank::{DenseLayer, LowRank};
use crate::simd::Isa;
use engine_task::random;

/// Labelled inputs, one to a row. A target that is NaN has no label.
#[derive(Clone)]
pub struct Batch {
    pub inputs: Matrix,
    pub targets: Matrix,
}

/// Plain gradient descent on a support set.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Descent {
    pub steps: usize,
    pub rate: f32,
}

/// Dense layers with a ReLU between each two.
#[derive(Clone)]
pub struct Learner {
    pub(super) isa: Isa,
    layers: Vec<DenseLayer>,
    /// The transposed weights of all layers but the first, for the backward pass.
    transposed: Vec<Matrix>,
}

/// A learner after some steps on a support set.
pub struct Adapted<'a> {
    learner: &'a Learner,
    changes: Vec<LowRank>,
}

/// What a pass leaves for each layer.
pub(super) struct Pass {
    pub inputs: Vec<Matrix>,
    /// The gradient with respect to the layer's outputs, times the factor that the pass was given.
    pub errors: Vec<Matrix>,
    pub loss: f32,
}

impl Batch {
    /// The second derivative of the mean squared error with respect to a labelled output.
    pub(super) fn curvature(&self) -> f32 {
        2.0 / self.targets.iter().flatten().filter(|target| !target.is_nan()).count().max(1) as f32
    }
}

impl Learner {
    pub fn new(isa: Isa, layers: Vec<DenseLayer>) -> Self {
        let transposed = layers[1..].iter().map(|layer| layer.weight.transposed()).collect();
        Self { isa, layers, transposed }
    }

    /// A fresh learner with these widths, from the input's to the output's, initialised as PyTorch's `Linear` is.
    pub fn random(isa: Isa, widths: &[usize], seed: u64) -> Self {
        let layer = |(index, &[inputs, outputs]): (usize, &[usize; 2])| {
            let (mut rng, bound) = (random::stream(seed, &format!("learner {index}")), (inputs as f32).sqrt().recip());
            let mut row = |_| (0..outputs).map(|_| rng.random_range(-bound..bound)).collect::<Vec<_>>();
            let [weight, bias] = [inputs, 1].map(|rows| Matrix::from_rows(outputs, (0..rows).map(&mut row)));
            DenseLayer { weight, bias }
        };
        Self::new(isa, widths.array_windows().enumerate().map(layer).collect())
    }

    pub fn layers(&self) -> &[DenseLayer] {
        &self.layers
    }

    pub fn predict(&self, inputs: &Matrix) -> Matrix {
        self.unadapted().predict(inputs)
    }

    pub fn adapt(&self, support: &Batch, descent: Descent) -> Adapted<'_> {
        self.descend(support, descent, drop)
    }

    /// How far a step of rate 1 on one of these images alone moves its outputs, as a share of their errors, on average.
    ///
    /// A rate divided by this means the same for any backbone and any size of learner.
    pub fn sensitivity(&self, batch: &Batch) -> f32 {
        let unadapted = self.unadapted();
        let (inputs, _) = unadapted.forward(&batch.inputs);
        let squares = |row: &[f32]| row.iter().map(|value| value * value).sum::<f32>();
        let (rows, outputs) = (batch.targets.rows(), batch.targets.columns());
        let mut total = 0.0;
        for output in 0..outputs {
            let mut unit = Matrix::zeros(rows, outputs);
            (0..rows).for_each(|row| unit.row_mut(row)[output] = f32::from(!batch.targets.row(row)[output].is_nan()));
            for (inputs, errors) in inputs.iter().zip(unadapted.backward(&inputs, unit)) {
                let norms =
                    inputs.iter().zip(errors.iter()).map(|(input, error)| (squares(input) + 1.0) * squares(error));
                total += norms.sum::<f32>();
            }
        }
        // The mean squared gradient of an output, times the curvature of a single image's loss.
        total * batch.curvature() / 2.0 * batch.curvature() * rows as f32
    }

    /// Adapts, and hands each step's pass to `record`.
    pub(super) fn descend(&self, support: &Batch, descent: Descent, mut record: impl FnMut(Pass)) -> Adapted<'_> {
        let shots = support.inputs.rows();
        let mut adapted = Adapted { learner: self, changes: self.no_changes(shots, descent.steps * shots) };
        for step in 0..descent.steps {
            let pass = adapted.pass(support, -descent.rate);
            pass.add_to(&mut adapted.changes, step > 0);
            record(pass);
        }
        adapted
    }

    /// Empty changes that can grow to these ranks in the first layer, whose inputs are fixed, and in the others.
    pub(super) fn no_changes(&self, first: usize, others: usize) -> Vec<LowRank> {
        let ranks = std::iter::once(first).chain(std::iter::repeat(others));
        self.layers.iter().zip(ranks).map(|(layer, rank)| LowRank::new(self.isa, layer, rank)).collect()
    }

    fn unadapted(&self) -> Adapted<'_> {
        Adapted { learner: self, changes: self.no_changes(0, 0) }
    }
}

impl Pass {
    /// `again` says that the last pass to be added was on the same batch.
    pub fn add_to(&self, changes: &mut [LowRank], again: bool) {
        for (layer, change) in changes.iter_mut().enumerate() {
            if again && layer == 0 {
                change.push_again(&self.errors[layer]);
            } else {
                change.push(&self.inputs[layer], &self.errors[layer]);
            }
        }
    }
}

impl Adapted<'_> {
    pub fn predict(&self, inputs: &Matrix) -> Matrix {
        self.forward(inputs).1
    }

    /// The mean squared error.
    pub fn loss(&self, batch: &Batch) -> f32 {
        loss(&residuals(self.predict(&batch.inputs), batch), batch)
    }

    /// The same function as a learner of its own.
    pub fn merged(&self) -> Learner {
        let mut layers = self.learner.layers.clone();
        self.changes.iter().zip(&mut layers).for_each(|(change, layer)| change.add_to(layer));
        Learner::new(self.learner.isa, layers)
    }

    /// Goes forward and back, with the errors multiplied by `factor`.
    pub(super) fn pass(&self, batch: &Batch, factor: f32) -> Pass {
        let (inputs, outputs) = self.forward(&batch.inputs);
        let mut errors = residuals(outputs, batch);
        let (loss, slope) = (loss(&errors, batch), factor * batch.curvature());
        errors.padded_mut().iter_mut().for_each(|error| *error *= slope);
        Pass { errors: self.backward(&inputs, errors), inputs, loss }
    }

    /// `inputs` times a layer's weight, as it was when its change had `rank`.
    pub(super) fn times_weight(&self, layer: usize, inputs: &Matrix, rank: usize) -> Matrix {
        let mut outputs = self.product(inputs, &self.learner.layers[layer].weight);
        self.changes[layer].add_forward(&mut outputs, inputs, rank);
        outputs
    }

    /// `errors` times a layer's transposed weight, as it was when its change had `rank`.
    pub(super) fn times_transposed(&self, layer: usize, errors: &Matrix, rank: usize) -> Matrix {
        let mut earlier = self.product(errors, &self.learner.transposed[layer - 1]);
        self.changes[layer].add_backward(&mut earlier, errors, rank);
        earlier
    }

    fn product(&self, left: &Matrix, right: &Matrix) -> Matrix {
        let mut product = Matrix::zeros(left.rows(), right.columns());
        product.add_product(self.learner.isa, left, right, right.rows());
        product
    }

    /// The inputs of each layer, and the outputs of the last.
    fn forward(&self, inputs: &Matrix) -> (Vec<Matrix>, Matrix) {
        let (mut all_inputs, mut values) = (Vec::new(), inputs.clone());
        for (layer, change) in self.changes.iter().enumerate() {
            if layer > 0 {
                values.padded_mut().iter_mut().for_each(|value| *value = if *value < 0.0 { 0.0 } else { *value });
            }
            let mut outputs = self.times_weight(layer, &values, change.rank);
            outputs.add_to_each_row(&self.learner.layers[layer].bias);
            outputs.add_to_each_row(&change.bias);
            all_inputs.push(std::mem::replace(&mut values, outputs));
        }
        (all_inputs, values)
    }

    /// The errors of each layer, from those of the last.
    fn backward(&self, inputs: &[Matrix], last: Matrix) -> Vec<Matrix> {
        let mut errors = vec![last];
        for layer in (1..inputs.len()).rev() {
            let mut earlier = self.times_transposed(layer, &errors[0], self.changes[layer].rank);
            earlier.combine(&inputs[layer], through_relu);
            errors.insert(0, earlier);
        }
        errors
    }
}

/// A derivative passes where the ReLU's output is positive.
pub(super) fn through_relu(derivative: f32, output: f32) -> f32 {
    if output > 0.0 { derivative } else { 0.0 }
}

fn residuals(mut outputs: Matrix, batch: &Batch) -> Matrix {
    outputs.combine(&batch.targets, |output, target| if target.is_nan() { 0.0 } else { output - target });
    outputs
}

fn loss(residuals: &Matrix, batch: &Batch) -> f32 {
    residuals.iter().flatten().map(|residual| residual * residual).sum::<f32>() * batch.curvature() / 2.0
}
