//! The file in which a calibration is kept. Any change to these types is a change of format.

use std::path::Path;
use std::time::Duration;

use alse_shed::Baseline;
use alse_shed::calibration::Knee;
use alse_store::Format;
use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    time: Timestamp,
    /// These three are at the knee.
    shed_ratio: f64,
    requests_per_second: f64,
    concurrency: f64,
    /// The geometric mean, well past the knee.
    latency_seconds: f64,
    tau_seconds: f64,
    kp: f64,
    ki: f64,
    kd: f64,
}

impl Format for Stored {
    const VERSION: u64 = 1;
}

pub fn write(path: &Path, knee: &Knee, [kp, ki, kd]: [f64; 3]) -> anyhow::Result<()> {
    let stored = Stored {
        version: Stored::VERSION,
        time: Timestamp::now(),
        shed_ratio: knee.ratio,
        requests_per_second: knee.rate,
        concurrency: knee.concurrency,
        latency_seconds: knee.relieved.typical,
        tau_seconds: knee.tau,
        kp,
        ki,
        kd,
    };
    let text = serde_json::to_string_pretty(&stored)? + "\n";
    alse_store::files::replace(path, text.as_bytes())
        .with_context(|| format!("cannot write {}", path.display()))
}

/// None if there has been no calibration yet.
pub fn read(path: &Path) -> anyhow::Result<Option<Baseline>> {
    if !path.try_exists().with_context(|| format!("cannot read {}", path.display()))? {
        return Ok(None);
    }
    let parsed = alse_config::text_of(path).and_then(|text| parse(&text));
    parsed.map(Some).with_context(|| format!("{} is no usable baseline", path.display()))
}

pub fn parse(text: &str) -> anyhow::Result<Baseline> {
    let Stored { concurrency, latency_seconds, .. } = Stored::decode(text.as_bytes())?;
    ensure!(concurrency > 0.0 && latency_seconds > 0.0, "concurrency and latency_seconds must be over 0");
    Ok(Baseline { concurrency, latency: Duration::try_from_secs_f64(latency_seconds)? })
}
