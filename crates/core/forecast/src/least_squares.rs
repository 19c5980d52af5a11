//! Weighted ridge regression that learns one row at a time.
//!
//! It is solved by coordinate descent, which goes on from the last solution and can keep coefficients
//! from going negative. The penalty is relative to each feature's own size, so units do not matter.

use std::iter::Sum;
use std::ops::{AddAssign, Mul};

/// A refit sums this many rows at a time in single precision, which is exact enough for so few.
const BLOCK: usize = 128;
const LANES: usize = 8;

#[derive(Clone, Debug)]
pub(crate) struct LeastSquares {
    gram: Vec<f64>,
    moments: Vec<f64>,
    coefficients: Vec<f64>,
    rows: f64,
}

impl LeastSquares {
    pub fn new(features: usize) -> Self {
        let zeros = vec![0.0; features];
        Self { gram: vec![0.0; features * features], moments: zeros.clone(), coefficients: zeros, rows: 0.0 }
    }

    /// Earlier rows keep the share `kept` of their weight.
    pub fn add(&mut self, features: &[f64], outcome: f64, weight: f64, kept: f64) {
        for ((row, moment), feature) in
            self.gram.chunks_exact_mut(features.len()).zip(&mut self.moments).zip(features)
        {
            let weighted = weight * feature;
            row.iter_mut().zip(features).for_each(|(sum, other)| *sum = kept * *sum + weighted * other);
            *moment = kept * *moment + weighted * outcome;
        }
        self.rows = kept * self.rows + 1.0;
    }

    /// Learns from these features, outcomes and weights alone. Keeps the solution, as the start of the next.
    pub fn replace_rows(&mut self, rows: &[(&[f32], f64, f64)]) {
        let size = self.moments.len();
        *self = Self { coefficients: std::mem::take(&mut self.coefficients), ..Self::new(size) };
        self.rows = rows.len() as f64;
        for block in rows.chunks(BLOCK) {
            let roots: Vec<f64> = block.iter().map(|(.., weight)| weight.sqrt()).collect();
            let column = |of: usize| {
                let cells =
                    block.iter().map(|(row, outcome, _)| row.get(of).map_or(*outcome, |&cell| cell.into()));
                Column::of(cells.zip(&roots).map(|(cell, root)| cell * root))
            };
            let (columns, outcomes): (Vec<_>, _) = ((0..size).map(column).collect(), column(size));
            for (index, own) in columns.iter().enumerate() {
                self.moments[index] += own.dot(&outcomes);
                let up_to_diagonal = &mut self.gram[index * size..][..=index];
                up_to_diagonal.iter_mut().zip(&columns).for_each(|(sum, other)| *sum += own.dot(other));
            }
        }
        for row in 0..size {
            (0..row).for_each(|column| self.gram[column * size + row] = self.gram[row * size + column]);
        }
    }

    /// The penalty is worth `prior_rows` rows in which the outcome ignored the feature.
    pub fn improve(&mut self, sweeps: usize, prior_rows: f64, least: f64) {
        let (size, penalty) = (self.moments.len(), prior_rows / self.rows.max(1.0));
        for (index, row) in (0..sweeps).flat_map(|_| self.gram.chunks_exact(size).enumerate()) {
            if row[index] > f64::MIN_POSITIVE {
                let others = dot(row, &self.coefficients) - row[index] * self.coefficients[index];
                self.coefficients[index] =
                    ((self.moments[index] - others) / (row[index] * (1.0 + penalty))).max(least);
            }
        }
    }

    pub fn predict(&self, features: &[f64]) -> f64 {
        dot(features, &self.coefficients)
    }

    pub fn rows(&self) -> f64 {
        self.rows
    }
}

/// One feature of a block of rows, as shares of its largest value, so that no product overflows.
struct Column {
    shares: [f32; BLOCK],
    largest: f64,
}

impl Column {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let (mut cells, mut largest) = ([0.0; BLOCK], f64::MIN_POSITIVE);
        for (cell, value) in cells.iter_mut().zip(values) {
            *cell = value;
            if value.abs() > largest {
                largest = value.abs();
            }
        }
        let inverse = 1.0 / largest;
        Self { shares: cells.map(|cell| (cell * inverse) as f32), largest }
    }

    fn dot(&self, other: &Self) -> f64 {
        f64::from(dot(&self.shares, &other.shares)) * self.largest * other.largest
    }
}

/// Keeps several sums, because the compiler may not reorder a single one to use vector instructions.
#[inline]
pub(crate) fn dot<T: Copy + Default + Mul<Output = T> + AddAssign + Sum>(left: &[T], right: &[T]) -> T {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    let mut sums = [T::default(); LANES];
    for (left, right) in left.iter().zip(right) {
        (0..LANES).for_each(|lane| sums[lane] += left[lane] * right[lane]);
    }
    sums.into_iter().chain(left_rest.iter().zip(right_rest).map(|(&left, &right)| left * right)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_in_blocks_give_the_fit_of_rows_one_by_one_in_any_unit() {
        for unit in [1e-20, 1.0, 1e28] {
            let row = |index: i32| [1, 2, 3].map(|wave| unit * ((index * wave) as f32).sin());
            let features: Vec<_> = (0..300).map(row).collect();
            let rows: Vec<_> = (1..)
                .zip(&features)
                .map(|(weight, row)| (&row[..], f64::from(2.0 * row[0] - row[2]), f64::from(weight)))
                .collect();
            let (mut singly, mut in_blocks) = (LeastSquares::new(3), LeastSquares::new(3));
            for &(row, outcome, weight) in &rows {
                singly.add(&[0, 1, 2].map(|index| row[index].into()), outcome, weight, 1.0);
            }
            in_blocks.add(&[1.0; 3], 100.0, 1.0, 1.0);
            in_blocks.replace_rows(&rows);
            singly.improve(20, 10.0, f64::MIN);
            in_blocks.improve(20, 10.0, f64::MIN);
            for (one, other) in singly.coefficients.iter().zip(&in_blocks.coefficients) {
                assert!((one - other).abs() < 1e-5, "{unit}: {singly:?} {in_blocks:?}");
            }
        }
    }
}
