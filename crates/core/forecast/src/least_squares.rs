//! Weighted ridge regression that learns one row at a time.
//!
//! It is solved by coordinate descent, which goes on from the last solution and can keep coefficients
//! from going negative. The penalty is relative to each feature's own size, so units do not matter.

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

    /// Keeps the solution, as the start of the next.
    pub fn forget_rows(&mut self) {
        *self =
            Self { coefficients: std::mem::take(&mut self.coefficients), ..Self::new(self.moments.len()) };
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

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}
