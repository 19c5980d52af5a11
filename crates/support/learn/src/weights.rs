//! A network's weights by name, and the layers that use them.
//!
//! A network is a function of these. A layer that finds no weights draws them, so running it once defines them all.

use std::collections::BTreeMap;

use candle_core::{D, Device, Error, Result, Tensor, Var};
use parking_lot::Mutex;

use crate::adam::AdamW;
use crate::affine::Affine;

#[derive(Debug, Default)]
pub(crate) struct Weights {
    pub tensors: Mutex<BTreeMap<String, Tensor>>,
    /// Only while they are being defined. candle's own randomness takes no seed.
    rng: Option<Mutex<fastrand::Rng>>,
}

/// Weights that learn, and a slowly moving average of them, which is steadier.
pub(crate) struct TrainedWeights {
    pub weights: Weights,
    pub average: Weights,
    adam: AdamW,
}

impl Weights {
    pub fn define(seed: u64, network: impl Fn(&Self) -> Result<Tensor>) -> Result<Self> {
        let weights = Self { rng: Some(fastrand::Rng::with_seed(seed).into()), ..Self::default() };
        network(&weights).map(|_| Self { rng: None, ..weights })
    }

    pub fn of(tensors: BTreeMap<String, Tensor>) -> Self {
        Self { tensors: tensors.into(), rng: None }
    }

    /// Drawn evenly within `size` of zero.
    pub fn get(&self, name: &str, shape: (usize, usize), size: f32) -> Result<Tensor> {
        let mut tensors = self.tensors.lock();
        if let Some(rng) = self.rng.as_ref().filter(|_| !tensors.contains_key(name)) {
            let values: Vec<f32> =
                (0..shape.0 * shape.1).map(|_| size * (2.0 * rng.lock().f32() - 1.0)).collect();
            tensors.insert(name.to_owned(), Tensor::from_vec(values, shape, &Device::Cpu)?);
        }
        let fitting = tensors.get(name).filter(|tensor| tensor.dims() == [shape.0, shape.1]);
        fitting.cloned().ok_or_else(|| Error::Msg(format!("it has no weights {name} of the right shape")))
    }

    /// Over the last dimension.
    pub fn linear(&self, name: &str, input: &Tensor, outputs: usize) -> Result<Tensor> {
        self.affine(name, input, outputs, (1.5 / input.dim(D::Minus1)? as f32).sqrt())
    }

    /// The same, starting from nearly zero, so that an untrained network says nothing.
    pub fn head(&self, name: &str, input: &Tensor, outputs: usize) -> Result<Tensor> {
        self.affine(name, input, outputs, 1e-3)
    }

    pub fn normalised(&self, name: &str, input: &Tensor) -> Result<Tensor> {
        let centred = input.broadcast_sub(&input.mean_keepdim(D::Minus1)?)?;
        let gain = (self.get(name, (1, input.dim(D::Minus1)?), 0.0)? + 1.0)?;
        centred
            .broadcast_div(&(centred.sqr()?.mean_keepdim(D::Minus1)? + 1e-5)?.sqrt()?)?
            .broadcast_mul(&gain)
    }

    fn affine(&self, name: &str, input: &Tensor, outputs: usize, size: f32) -> Result<Tensor> {
        let (mut shape, inputs) = (input.dims().to_vec(), input.dim(D::Minus1)?);
        let (matrix, bias) =
            (self.get(name, (inputs, outputs), size)?, self.get(&format!("{name}.bias"), (1, outputs), 0.0)?);
        if shape.len() == 2 {
            return input.apply_op3(&matrix, &bias, Affine);
        }
        shape.splice(shape.len() - 1.., [outputs]);
        input.reshape(((), inputs))?.apply_op3(&matrix, &bias, Affine)?.reshape(shape)
    }

    pub fn copy(&self) -> Result<Self> {
        self.map(|_, tensor| tensor.detach().copy())
    }

    fn map(&self, mut change: impl FnMut(&str, &Tensor) -> Result<Tensor>) -> Result<Self> {
        self.tensors
            .lock()
            .iter()
            .map(|(name, tensor)| Ok((name.clone(), change(name, tensor)?)))
            .collect::<Result<_>>()
            .map(Self::of)
    }
}

impl TrainedWeights {
    pub fn new(start: &Weights, rate: f64, decay: f64) -> Result<Self> {
        let mut variables = Vec::new();
        let weights = start.map(|_, tensor| {
            Ok(variables.push_mut(Var::from_tensor(&tensor.copy()?)?).as_tensor().clone())
        })?;
        let adam = AdamW::new(variables, rate, decay);
        Ok(Self { weights, average: start.copy()?, adam })
    }

    pub fn set_rate(&mut self, rate: f64) {
        self.adam.rate = rate;
    }

    /// One step down the Huber loss of `errors`, which turns from squared to absolute at `bend`. A batch that is not
    /// finite teaches nothing.
    pub fn descend(&mut self, errors: &Tensor, weights: &Tensor, bend: f32) -> Result<()> {
        // The loss's slope, as a constant, has the same gradient for a few operations less.
        let slope = (errors.detach().clamp(-bend, bend)? * weights)?;
        let loss = (errors * slope)?.mean_all()?;
        if loss.to_scalar::<f32>()?.is_finite() { self.adam.step(&loss.backward()?) } else { Ok(()) }
    }

    /// Moves the average this share of the way.
    pub fn settle(&mut self, share: f64) -> Result<()> {
        let learned = self.weights.tensors.lock();
        self.average = self
            .average
            .map(|name, old| old.affine(1.0 - share, 0.0)? + learned[name].detach().affine(share, 0.0)?)?;
        Ok(())
    }
}

pub(crate) fn rows(values: Vec<f32>, width: usize) -> Result<Tensor> {
    Tensor::from_vec(values, ((), width), &Device::Cpu)
}
