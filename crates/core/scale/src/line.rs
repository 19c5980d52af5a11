//! The straight line through some points, by least squares.

#[derive(Clone, Copy, Debug)]
pub struct Line {
    pub slope: f64,
    pub intercept: f64,
    pub correlation: f64,
}

impl Line {
    /// It has NaN in it unless both coordinates vary.
    pub fn fit(points: &[(f64, f64)]) -> Self {
        let mean = |of: &dyn Fn(f64, f64) -> f64| {
            points.iter().map(|&(x, y)| of(x, y)).sum::<f64>() / points.len() as f64
        };
        let (mean_x, mean_y) = (mean(&|x, _| x), mean(&|_, y| y));
        let (covariance, variance) =
            (mean(&|x, y| (x - mean_x) * (y - mean_y)), mean(&|x, _| (x - mean_x).powi(2)));
        let correlation = covariance / (variance * mean(&|_, y| (y - mean_y).powi(2))).sqrt();
        let slope = covariance / variance;
        Self { slope, intercept: mean_y - slope * mean_x, correlation }
    }
}
