//! Small row-major matrices, and the one product that the learner is made of.

use crate::simd::Isa;
use crate::simd::lanes::{Lanes, vectorized, with_lanes};
use crate::simd::line::{LANES, Line, floats, floats_mut, splat};
use crate::simd::tile::{add_outer, array};

/// The rows of a register tile: one support set of the paper's tasks.
const TILE_ROWS: usize = 5;

/// Each row fills whole vectors. What lies past its last column is never read as a result.
#[derive(Clone)]
pub struct Matrix {
    rows: usize,
    columns: usize,
    pub(super) lines: Vec<Line>,
}

impl Matrix {
    pub fn zeros(rows: usize, columns: usize) -> Self {
        Self { rows, columns, lines: Line::zeros(rows * columns.div_ceil(LANES)) }
    }

    /// Panics unless each row has `columns` values.
    pub fn from_rows(columns: usize, rows: impl ExactSizeIterator<Item = impl AsRef<[f32]>>) -> Self {
        let mut matrix = Self::zeros(rows.len(), columns);
        rows.enumerate().for_each(|(index, row)| matrix.row_mut(index).copy_from_slice(row.as_ref()));
        matrix
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    pub fn row(&self, index: usize) -> &[f32] {
        &floats(&self.lines[index * self.stride()..])[..self.columns]
    }

    pub fn row_mut(&mut self, index: usize) -> &mut [f32] {
        let start = index * self.stride();
        &mut floats_mut(&mut self.lines[start..])[..self.columns]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        (0..self.rows).map(|index| self.row(index))
    }

    pub fn to_vec(&self) -> Vec<f32> {
        self.iter().flatten().copied().collect()
    }

    /// All values with the padding, for element-wise work on matrices of one shape.
    pub(super) fn padded_mut(&mut self) -> &mut [f32] {
        floats_mut(&mut self.lines)
    }

    /// Replaces each value by what `combine` makes of it and of the value at its place in `other`.
    pub(super) fn combine(&mut self, other: &Self, combine: impl Fn(f32, f32) -> f32) {
        assert_eq!((self.rows, self.columns), (other.rows, other.columns));
        self.padded_mut().iter_mut().zip(floats(&other.lines)).for_each(|(own, other)| *own = combine(*own, *other));
    }

    pub(super) fn add_to_each_row(&mut self, row: &Self) {
        (0..self.rows).for_each(|index| add(self.row_mut(index), row.row(0)));
    }

    /// Adds every row of `rows` to this matrix's only one.
    pub(super) fn add_each_row(&mut self, rows: &Self) {
        rows.iter().for_each(|row| add(self.row_mut(0), row));
    }

    pub(super) fn transposed(&self) -> Self {
        let mut transposed = Self::zeros(self.columns, self.rows);
        transposed.set_columns(0, self);
        transposed
    }

    pub(super) fn set_rows(&mut self, first: usize, rows: &Self) {
        let start = first * self.stride();
        self.lines[start..][..rows.lines.len()].copy_from_slice(&rows.lines);
    }

    /// Writes the rows of `rows` as columns.
    pub(super) fn set_columns(&mut self, first: usize, rows: &Self) {
        let stride = self.stride() * LANES;
        for (column, values) in (first..).zip(rows.iter()) {
            self.padded_mut().chunks_exact_mut(stride).zip(values).for_each(|(row, value)| row[column] = *value);
        }
    }

    /// Adds the first `depth` columns of `left` times the first `depth` rows of `right`, which may be wider than this.
    pub(super) fn add_product(&mut self, isa: Isa, left: &Self, right: &Self, depth: usize) {
        assert!(left.rows == self.rows && depth <= left.columns.min(right.rows) && self.columns <= right.columns);
        let mut line = 0;
        with_lanes!(isa, |lanes| vectorized!(lanes, || {
            while depth > 0 && line < self.stride() {
                line += self.add_widest_panel(lanes, [left, right], depth, line);
            }
        }));
    }

    /// Computes as many vectors of each row from `line` on as fit the registers, and returns their number.
    #[inline(always)]
    fn add_widest_panel<L: Lanes>(&mut self, lanes: L, operands: [&Self; 2], depth: usize, line: usize) -> usize {
        match self.stride() - line {
            4.. if L::WIDTH == LANES => self.add_panel::<L, 4>(lanes, operands, depth, line),
            2.. if L::WIDTH == LANES => self.add_panel::<L, 2>(lanes, operands, depth, line),
            _ => self.add_panel::<L, 1>(lanes, operands, depth, line),
        }
    }

    #[inline(always)]
    fn add_panel<L: Lanes, const V: usize>(
        &mut self,
        lanes: L,
        [left, right]: [&Self; 2],
        depth: usize,
        first_line: usize,
    ) -> usize {
        let (stride, right_stride) = (self.stride(), right.stride());
        for first_row in (0..self.rows).step_by(TILE_ROWS) {
            // A tile that overhangs the matrix repeats its last row, and drops the repeats.
            let scalars: [&[f32]; TILE_ROWS] =
                array(&[][..], |row| &left.row((first_row + row).min(self.rows - 1))[..depth]);
            let mut tile = [[splat(lanes, 0.0); V]; TILE_ROWS];
            for (index, start) in (0..depth).map(|index| (index, index * right_stride + first_line)) {
                let vectors = &right.lines[start..][..V];
                add_outer(lanes, &mut tile, |row| scalars[row][index], |line| vectors[line].load(lanes));
            }
            for (row, sums) in (first_row..self.rows).zip(tile) {
                for (line, sum) in self.lines[row * stride + first_line..].iter_mut().zip(sums) {
                    line.store_or_add(sum, true);
                }
            }
        }
        V
    }

    fn stride(&self) -> usize {
        self.columns.div_ceil(LANES)
    }
}

fn add(sums: &mut [f32], values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
}
