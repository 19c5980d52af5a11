//! Asks an allocator for a grant.

use std::time::{Duration, Instant};

use alse_config::values::{Name, Url};
use alse_wire::grants::{Grant, Report};
use anyhow::Context;
use reqwest::Client;
use serde::Deserialize;

use crate::client;
use crate::promql::Author;

const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with allocator.urls and allocator.region")]
pub struct AllocatorOptions {
    pub urls: Vec<Url>,
    pub region: Name,
    #[serde(skip)]
    pub author: Author,
}

impl AllocatorOptions {
    /// Asks each in turn, since only the leader answers. Also returns when the grant expires.
    pub async fn ask(&self, client: &Client, report: Report) -> anyhow::Result<(Grant, Instant)> {
        let (report, mut failure) = (Report { region: self.region.0.clone(), ..report }, None);
        for url in &self.urls {
            let sent = Instant::now();
            match client::call_named::<Grant>(
                self.author,
                url.0.host_str().unwrap_or_default(),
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
