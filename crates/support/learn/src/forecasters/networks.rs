//! The networks. Each maps a batch of inputs to one number apiece.

use alse_forecast::Part;
use alse_forecast::window::{FIXED, HORIZON, PRESENT, WINDOW};
use candle_core::{D, DType, Result, Tensor};
use candle_nn::ops::{sigmoid, softmax};

use crate::weights::Weights;

const PATCH: usize = 8;
const PATCHES: usize = WINDOW / PATCH;
const WIDTH: usize = 16;
const HEADS: usize = 2;
const HIDDEN: usize = 64;
const KERNEL: usize = 4;
/// Of LSTNet: its skip, in outputs of the convolution, and the values in its autoregression.
const SKIP: usize = 5;
const HIGHWAY: usize = 12;

pub(super) fn forward(part: Part, weights: &Weights, input: &Tensor) -> Result<Tensor> {
    match part {
        Part::PatchTst => patch_tst(weights, input),
        Part::Tide => tide(weights, input),
        Part::LstNet => lst_net(weights, input),
        _ => weights.head("head", &weights.linear("hidden", input, HIDDEN)?.relu()?, 1),
    }
}

/// Nie et al., 2023: each channel is cut into patches, and all go through one transformer encoder.
fn patch_tst(weights: &Weights, input: &Tensor) -> Result<Tensor> {
    let (batch, series) = (input.dim(0)?, 2 * input.dim(0)?);
    let patches = input.narrow(1, 0, 2 * WINDOW)?.reshape((series, PATCHES, PATCH))?;
    let tokens = weights.linear("embed", &patches, WIDTH)?.broadcast_add(&weights.get(
        "position",
        (PATCHES, WIDTH),
        0.1,
    )?)?;

    let normalised = weights.normalised("attend.norm", &tokens)?;
    let by_head = |name| {
        weights
            .linear(name, &normalised, WIDTH)?
            .reshape((series, PATCHES, HEADS, ()))?
            .transpose(1, 2)?
            .contiguous()
    };
    let scores = (by_head("query")?.matmul(&by_head("key")?.t()?)? / ((WIDTH / HEADS) as f64).sqrt())?;
    let attended =
        softmax(&scores, D::Minus1)?.matmul(&by_head("value")?)?.transpose(1, 2)?.reshape(tokens.shape())?;
    let tokens = (weights.linear("attend", &attended, WIDTH)? + tokens)?;
    let widened = weights.linear("widen", &weights.normalised("widen.norm", &tokens)?, 2 * WIDTH)?.relu()?;
    let tokens = (weights.linear("narrow", &widened, WIDTH)? + tokens)?;
    weights.head(
        "head",
        &Tensor::cat(&[tokens.reshape((batch, ()))?, input.narrow(1, 2 * WINDOW, FIXED)?], 1)?,
        1,
    )
}

/// Das et al., 2023: residual blocks encode and decode, a last one sees the horizon's own covariate, and a linear
/// path goes round them all.
fn tide(weights: &Weights, input: &Tensor) -> Result<Tensor> {
    let block = |name: &str, input: &Tensor, outputs| {
        let hidden = weights.linear(&format!("{name}.in"), input, HIDDEN)?.relu()?;
        weights.linear(&format!("{name}.out"), &hidden, outputs)?
            + weights.linear(&format!("{name}.skip"), input, outputs)?
    };
    let encoded = weights.normalised("encode.norm", &block("encode", input, 2 * WIDTH)?)?;
    let at_horizon =
        Tensor::cat(&[block("decode", &encoded, WIDTH / 2)?, input.narrow(1, WINDOW + HORIZON, 1)?], 1)?;
    weights.head("temporal", &block("temporal.block", &at_horizon, WIDTH / 2)?, 1)?
        + weights.head("linear", input, 1)?
}

/// Lai et al., 2018: a convolution, a GRU, a GRU that skips, and an autoregression beside them.
fn lst_net(weights: &Weights, input: &Tensor) -> Result<Tensor> {
    let (batch, steps) = (input.dim(0)?, WINDOW / KERNEL);
    let spans = input
        .narrow(1, 0, 2 * WINDOW)?
        .reshape((batch, 2, steps, KERNEL))?
        .transpose(1, 2)?
        .reshape((batch, steps, ()))?;
    let convolved = weights.linear("convolve", &spans, WIDTH)?.relu()?;
    let skipping = convolved.reshape((batch, steps / SKIP, SKIP, WIDTH))?.transpose(1, 2)?.reshape((
        batch * SKIP,
        (),
        WIDTH,
    ))?;
    let states = [
        gru(weights, "gru", &convolved, WIDTH)?,
        gru(weights, "skip", &skipping, WIDTH / 4)?.reshape((batch, ()))?,
        input.narrow(1, 2 * WINDOW, FIXED)?,
    ];
    let latest = Tensor::cat(
        &[
            input.narrow(1, PRESENT + 1 - HIGHWAY, HIGHWAY)?,
            input.narrow(1, WINDOW + HORIZON + 1 - HIGHWAY, HIGHWAY)?,
        ],
        1,
    )?;
    weights.head("head", &Tensor::cat(&states, 1)?, 1)? + weights.head("highway", &latest, 1)?
}

/// Its last state.
fn gru(weights: &Weights, name: &str, sequence: &Tensor, width: usize) -> Result<Tensor> {
    let (inputs, own) = (weights.linear(name, sequence, 3 * width)?, format!("{name}.state"));
    (0..sequence.dim(1)?).try_fold(
        Tensor::zeros((sequence.dim(0)?, width), DType::F32, sequence.device())?,
        |state, step| {
            let (input, carried) =
                (inputs.narrow(1, step, 1)?.squeeze(1)?, weights.linear(&own, &state, 3 * width)?);
            let gates = sigmoid(&(input.narrow(1, 0, 2 * width)? + carried.narrow(1, 0, 2 * width)?)?)?;
            let candidate = (input.narrow(1, 2 * width, width)?
                + (gates.narrow(1, 0, width)? * carried.narrow(1, 2 * width, width)?)?)?
            .tanh()?;
            &state + (gates.narrow(1, width, width)? * (candidate - &state)?)?
        },
    )
}
