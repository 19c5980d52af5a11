//! A linear layer as one operation.
//!
//! Made of candle's own operations, it spends most of its time on broadcasting the bias, on summing the bias's
//! gradient, and on a gradient for inputs that need none.

use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, CustomOp3, DType, Layout, Result, Shape, Tensor, bail};

/// `input × matrix + bias`, for an input with a row for each example.
pub(crate) struct Affine;

impl CustomOp3 for Affine {
    fn name(&self) -> &'static str {
        "affine"
    }

    fn cpu_fwd(
        &self,
        input: &CpuStorage,
        input_layout: &Layout,
        matrix: &CpuStorage,
        matrix_layout: &Layout,
        bias: &CpuStorage,
        bias_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let ((rows, inputs), outputs) = (input_layout.shape().dims2()?, matrix_layout.shape().dims2()?.1);
        let mut product = input.matmul(matrix, (1, rows, outputs, inputs), input_layout, matrix_layout)?;
        let (CpuStorage::F32(values), Some((start, end))) = (&mut product, bias_layout.contiguous_offsets())
        else {
            bail!("its weights are not plain single-precision numbers")
        };
        let bias = &bias.as_slice::<f32>()?[start..end];
        for row in values.chunks_exact_mut(outputs) {
            row.iter_mut().zip(bias).for_each(|(value, bias)| *value += bias);
        }
        Ok((product, (rows, outputs).into()))
    }

    fn bwd(
        &self,
        input: &Tensor,
        matrix: &Tensor,
        _bias: &Tensor,
        _output: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let ones = Tensor::ones((1, input.dim(0)?), DType::F32, input.device())?;
        Ok((
            input.track_op().then(|| gradient.matmul(&matrix.detach().t()?)).transpose()?,
            Some(input.detach().t()?.matmul(gradient)?),
            Some(ones.matmul(gradient)?),
        ))
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Var};

    use super::*;

    #[test]
    fn it_has_the_value_and_the_gradients_of_a_product_and_a_sum() -> Result<()> {
        let variable = |rows: usize, columns: usize| {
            Var::from_vec(
                (0..rows * columns).map(|cell| cell as f32 - 4.0).collect(),
                (rows, columns),
                &Device::Cpu,
            )
        };
        let (input, matrix, bias) = (variable(5, 3)?, variable(3, 2)?, variable(1, 2)?);
        let results = |output: Tensor| {
            let gradients = output.sqr()?.sum_all()?.backward()?;
            let each = [&input, &matrix, &bias].map(|variable| gradients.get(variable).unwrap());
            each.into_iter().chain([&output]).map(Tensor::to_vec2::<f32>).collect::<Result<Vec<_>>>()
        };
        assert_eq!(
            results(input.apply_op3(&matrix, &bias, Affine)?)?,
            results(input.matmul(&matrix)?.broadcast_add(&bias)?)?
        );
        Ok(())
    }
}
