//! Logistic regression that learns one row at a time, by the extended Kalman filter.

use crate::least_squares::dot;

#[derive(Clone, Debug)]
pub(crate) struct Logistic<const N: usize> {
    coefficients: [f64; N],
    covariance: [[f64; N]; N],
    /// The variance of each coefficient before any row, which it never exceeds.
    prior: f64,
}

impl<const N: usize> Logistic<N> {
    pub fn new(coefficients: [f64; N], prior: f64) -> Self {
        let covariance =
            std::array::from_fn(|row| std::array::from_fn(|column| prior * f64::from(row == column)));
        Self { coefficients, covariance, prior }
    }

    pub fn chance(&self, features: &[f64; N]) -> f64 {
        1.0 / (1.0 + (-dot(&self.coefficients, features)).exp())
    }

    /// `outcome` is from 0 to 1.
    pub fn learn(&mut self, features: &[f64; N], outcome: f64, weight: f64) {
        let chance = self.chance(features);
        let direction: [f64; N] = std::array::from_fn(|row| dot(&self.covariance[row], features));
        let (variance, curvature) = (dot(&direction, features), weight * chance * (1.0 - chance));
        // The curvature is nearly zero at a surprise, and would let that one row move the fit without bound.
        let error = weight * (outcome - chance);
        let step = error / (1.0 + variance * curvature.max(error.abs()));
        let shrink = curvature / (1.0 + variance * curvature);
        for ((coefficient, row), along) in
            self.coefficients.iter_mut().zip(&mut self.covariance).zip(direction)
        {
            *coefficient += step * along;
            row.iter_mut().zip(&direction).for_each(|(cell, other)| *cell -= shrink * (along * other));
        }
    }

    /// Lets the coefficients drift, by this share of the prior's variance, so that old rows fade.
    pub fn forget(&mut self, share: f64) {
        for (index, row) in self.covariance.iter_mut().enumerate() {
            row[index] += share * (self.prior - row[index]).max(0.0);
        }
    }
}
