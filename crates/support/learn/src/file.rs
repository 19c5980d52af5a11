//! Model files: safetensors, with one JSON object under the metadata key `alse`. `docs/reference/stored-state.md` has
//! the format.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use candle_core::{Device, Tensor};
use safetensors::SafeTensors;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::weights::Weights;

const VERSION: u64 = 1;
const KEY: &str = "alse";
const MAX_BYTES: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u64,
    kind: String,
    seed: u64,
    settings: Value,
    /// Of the weights in order of name.
    sha256: String,
}

pub(crate) fn encode(
    kind: &str,
    seed: u64,
    settings: &impl Serialize,
    weights: &Weights,
) -> anyhow::Result<Vec<u8>> {
    let tensors = weights.tensors.lock();
    let header = Header {
        version: VERSION,
        kind: kind.to_owned(),
        seed,
        settings: serde_json::to_value(settings)?,
        sha256: digest(&tensors)?,
    };
    Ok(safetensors::serialize(
        tensors.iter(),
        Some([(KEY.to_owned(), serde_json::to_string(&header)?)].into()),
    )?)
}

/// `check` is given its kind, its settings and its weights. An error names the file.
pub(crate) fn read<S: DeserializeOwned, T>(
    path: &Path,
    check: impl FnOnce(&str, S, Weights) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "it is over 16 MiB");
        let (_, metadata) =
            SafeTensors::read_metadata(&bytes).context("it is cut short, damaged or not safetensors")?;
        let header: Value = serde_json::from_str(
            metadata.metadata().as_ref().and_then(|all| all.get(KEY)).context("it is not one of ALSE's")?,
        )?;
        ensure!(
            header["version"].as_u64() <= Some(VERSION),
            "it has format {}, from a newer ALSE",
            header["version"]
        );
        let Header { kind, settings, sha256, .. } =
            serde_json::from_value(header).context("it is damaged")?;
        let tensors = candle_core::safetensors::load_buffer(&bytes, &Device::Cpu)?.into_iter().collect();
        ensure!(digest(&tensors)? == sha256, "its weights are damaged");
        check(
            &kind,
            serde_json::from_value(settings)
                .with_context(|| format!("it is a {kind} model, which does not go here"))?,
            Weights::of(tensors),
        )
    };
    read().with_context(|| format!("the model {} is refused", path.display()))
}

fn digest(tensors: &BTreeMap<String, Tensor>) -> anyhow::Result<String> {
    let mut digest = Sha256::new();
    for tensor in tensors.values() {
        for value in tensor.flatten_all()?.to_vec1::<f32>()? {
            ensure!(value.is_finite(), "a weight is not a number");
            digest.update(value.to_le_bytes());
        }
    }
    Ok(hex::encode(digest.finalize()))
}
