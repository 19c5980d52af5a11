//! What scalers and gates tell an allocator, and what it grants them. They are upgraded apart, so fields may be added
//! but never changed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Context;
use reqwest::Client;
use serde::{Deserialize, Serialize};

use crate::client;
use crate::values::{Name, Url};

const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub region: String,
    /// One or the other.
    pub scaler: Option<Needs>,
    pub gate: Option<Traffic>,
}

/// In replicas.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Needs {
    pub now: u32,
    pub soon: u32,
    /// For each hour from now, as far as it can tell.
    pub by_hour: Vec<u32>,
    /// Requests a second that one serves.
    pub replica_rate: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    pub name: String,
    /// Requests a second.
    pub tenants: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grant {
    /// From when the report was sent.
    pub ttl_ms: u64,
    pub report_in_ms: u64,
    pub replicas: u32,
    /// False while the region is new or just back, and waits for other grants to expire. It should not shrink a fleet.
    pub is_considered: bool,
    /// Requests a second, for those of a gate's tenants that are held back.
    pub tenants: BTreeMap<String, f64>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with allocator.urls and allocator.region")]
pub struct AllocatorOptions {
    pub urls: Vec<Url>,
    pub region: Name,
}

impl AllocatorOptions {
    /// Asks each in turn, since only the leader answers. Also returns when the grant expires.
    pub async fn ask(&self, client: &Client, report: Report) -> anyhow::Result<(Grant, Instant)> {
        let (report, mut failure) = (Report { region: self.region.0.clone(), ..report }, None);
        for url in &self.urls {
            let sent = Instant::now();
            match client::call::<Grant>(
                client.post(url.0.join("/v1/grants")?).json(&report),
                TIMEOUT,
                "an allocator",
            )
            .await
            {
                Ok(grant) => {
                    let expires = sent
                        .checked_add(Duration::from_millis(grant.ttl_ms))
                        .context("the grant never ends")?;
                    return Ok((grant, expires));
                }
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.context("allocator.urls is empty")?)
    }
}
