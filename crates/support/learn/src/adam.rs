//! The AdamW optimiser, in one pass over the weights. candle's makes fourteen tensors for each variable at each step.

use candle_core::backprop::GradStore;
use candle_core::{Result, Tensor, Var};

/// The shares of the mean gradient, and of its mean square, that a step keeps.
const KEPT: [f32; 2] = [0.9, 0.99];
const EPSILON: f32 = 1e-8;
/// Keeps the means of a weight that has no gradient from fading into subnormal numbers, which are slow.
const TINY: f32 = 1e-30;

pub(crate) struct AdamW {
    pub rate: f64,
    decay: f64,
    steps: i32,
    /// Each with the mean gradient of every weight, and its mean square.
    variables: Vec<(Var, Vec<f32>, Vec<f32>)>,
}

impl AdamW {
    pub fn new(variables: Vec<Var>, rate: f64, decay: f64) -> Self {
        let with_means = |variable: Var| {
            let zeros = vec![0.0; variable.elem_count()];
            (variable, zeros.clone(), zeros)
        };
        Self { rate, decay, steps: 0, variables: variables.into_iter().map(with_means).collect() }
    }

    pub fn step(&mut self, gradients: &GradStore) -> Result<()> {
        self.steps = self.steps.saturating_add(1);
        let unbiased = KEPT.map(|kept| 1.0 / (1.0 - kept.powi(self.steps)));
        let (rate, undecayed) = (self.rate as f32, (1.0 - self.rate * self.decay) as f32);
        for (variable, means, squares) in &mut self.variables {
            let Some(gradient) = gradients.get(variable) else { continue };
            let (mut weights, gradient) =
                (variable.flatten_all()?.to_vec1::<f32>()?, gradient.flatten_all()?.to_vec1::<f32>()?);
            for ((weight, gradient), (mean, square)) in
                weights.iter_mut().zip(gradient).zip(means.iter_mut().zip(squares))
            {
                *mean = KEPT[0] * *mean + (1.0 - KEPT[0]) * gradient + TINY;
                *square = KEPT[1] * *square + (1.0 - KEPT[1]) * gradient * gradient + TINY;
                *weight = undecayed * *weight
                    - rate * unbiased[0] * *mean / ((unbiased[1] * *square).sqrt() + EPSILON);
            }
            variable.set(&Tensor::from_vec(weights, variable.shape(), variable.device())?)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;
    use candle_nn::{Optimizer, ParamsAdamW};

    use super::*;

    #[test]
    fn it_takes_the_same_steps_as_candles() -> Result<()> {
        let [own, theirs] = [(); 2].map(|()| Var::new(&[[1f32, -2.0], [2.5, 3.0]], &Device::Cpu).unwrap());
        let settings = ParamsAdamW { lr: 0.05, beta2: 0.99, weight_decay: 0.3, ..ParamsAdamW::default() };
        let mut adam = AdamW::new(vec![own.clone()], settings.lr, settings.weight_decay);
        let mut reference = candle_nn::AdamW::new(vec![theirs.clone()], settings)?;
        for _ in 0..30 {
            adam.step(&own.sqr()?.sum_all()?.backward()?)?;
            reference.backward_step(&theirs.sqr()?.sum_all()?)?;
        }
        assert!(own.sub(&theirs)?.abs()?.sum_all()?.to_scalar::<f32>()? < 1e-4);
        Ok(())
    }
}
