//! A change to a dense layer, kept as the rows that caused it.
//!
//! The gradient of a layer's weight is its inputs, transposed, times its errors. A few steps on a few images therefore
//! change the weight by a matrix of low rank. Using the factors spares each task a copy of the weights.

use super::Matrix;
use crate::simd::Isa;

/// A dense layer, or its gradient.
#[derive(Clone)]
pub struct DenseLayer {
    /// `[inputs, outputs]`.
    pub weight: Matrix,
    /// `[1, outputs]`.
    pub bias: Matrix,
}

/// The weight changes by `inputs` transposed times `errors`.
pub(super) struct LowRank {
    isa: Isa,
    inputs: Factor,
    errors: Factor,
    pub rank: usize,
    pub bias: Matrix,
}

/// The same values both ways round, so that every product runs along rows.
struct Factor {
    rows: Matrix,
    columns: Matrix,
}

impl Factor {
    fn new(capacity: usize, width: usize) -> Self {
        Self { rows: Matrix::zeros(capacity, width), columns: Matrix::zeros(width, capacity) }
    }

    fn set(&mut self, first: usize, rows: &Matrix) {
        self.rows.set_rows(first, rows);
        self.columns.set_columns(first, rows);
    }
}

impl LowRank {
    /// No change to `layer` yet, with space for `capacity` rows.
    pub fn new(isa: Isa, layer: &DenseLayer, capacity: usize) -> Self {
        let (inputs, outputs) = (layer.weight.rows(), layer.weight.columns());
        let [inputs, errors] = [inputs, outputs].map(|width| Factor::new(capacity, width));
        Self { isa, inputs, errors, rank: 0, bias: Matrix::zeros(1, outputs) }
    }

    /// Adds the gradient that a layer has for these inputs and errors.
    pub fn push(&mut self, inputs: &Matrix, errors: &Matrix) {
        self.push_to_weight(inputs, errors);
        self.bias.add_each_row(errors);
    }

    /// [`Self::push`] for the same inputs as last time, which adds no rank.
    pub fn push_again(&mut self, errors: &Matrix) {
        let first = self.rank - errors.rows();
        let mut sums = Matrix::from_rows(errors.columns(), (first..self.rank).map(|row| self.errors.rows.row(row)));
        sums.combine(errors, |earlier, error| earlier + error);
        self.errors.set(first, &sums);
        self.bias.add_each_row(errors);
    }

    pub fn push_to_weight(&mut self, inputs: &Matrix, errors: &Matrix) {
        self.inputs.set(self.rank, inputs);
        self.errors.set(self.rank, errors);
        self.rank += inputs.rows();
    }

    /// Adds `inputs` times the change of the weight, as it was at `rank`.
    pub fn add_forward(&self, outputs: &mut Matrix, inputs: &Matrix, rank: usize) {
        self.add_through(outputs, inputs, [&self.inputs, &self.errors], rank);
    }

    /// Adds `errors` times the transposed change of the weight, as it was at `rank`.
    pub fn add_backward(&self, earlier_errors: &mut Matrix, errors: &Matrix, rank: usize) {
        self.add_through(earlier_errors, errors, [&self.errors, &self.inputs], rank);
    }

    pub fn add_to(&self, layer: &mut DenseLayer) {
        layer.weight.add_product(self.isa, &self.inputs.columns, &self.errors.rows, self.rank);
        layer.bias.add_each_row(&self.bias);
    }

    fn add_through(&self, sums: &mut Matrix, values: &Matrix, [first, second]: [&Factor; 2], rank: usize) {
        let mut overlaps = Matrix::zeros(values.rows(), rank);
        overlaps.add_product(self.isa, values, &first.columns, values.columns());
        sums.add_product(self.isa, &overlaps, &second.rows, rank);
    }
}
