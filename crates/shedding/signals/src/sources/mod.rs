//! The signals that the gate fetches for itself.

mod container;
mod runtime;
pub(crate) mod scrape;

use std::time::Duration;

use alse_net::client;
use alse_net::promql::{Answer, Prometheus};
use anyhow::{Context, bail, ensure};
use reqwest::{Client, Url};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};
use tonic_health::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::series::Reading;
use crate::settings::{INTERVALS_TO_LIVE, USUAL_INTERVAL};
use crate::{Signal, Signals, Source};

/// A probe that fails counts as this many times its target, and is given no longer.
const FAILED_PROBE: f64 = 2.0;

pub(crate) async fn poll(signals: Signals, signal: Signal, tick: Duration) {
    if matches!(signal.source, Source::Pushed | Source::Otlp(_) | Source::Spans { .. }) {
        return;
    }
    let (mut poller, mut ticks) =
        (Poller { signals, signal, client: None, prometheus: None, counters: None }, interval(tick));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let deadline = poller.signal.stale_after;
        if let Err(error) = timeout(deadline, poller.read(tick)).await.context("no answer").flatten() {
            poller.signals.0.cache.fail(
                poller.signals.0.gate.now(),
                &poller.signal.name,
                format!("{error:#}"),
            );
        }
    }
}

struct Poller {
    signals: Signals,
    signal: Signal,
    client: Option<Client>,
    prometheus: Option<Prometheus>,
    /// A container's, as of the last time.
    counters: Option<[f64; 2]>,
}

impl Poller {
    async fn read(&mut self, tick: Duration) -> anyhow::Result<()> {
        let (gate, cache, name) = (&self.signals.0.gate, &self.signals.0.cache, &self.signal.name);
        // The cache itself counts and logs what it rejects, and there is no sender to tell.
        let report = |value| drop(cache.report(gate.now(), name, Reading::Value { series: 0, value }));
        let mut client =
            || anyhow::Ok(self.client.insert(self.client.clone().map_or_else(client::client, Ok)?).clone());
        let longest = Duration::from_secs_f64(FAILED_PROBE * self.signal.target.min(1e6));
        let probed = |outcome: anyhow::Result<()>, since: Instant| {
            report(if outcome.is_ok() { since.elapsed() } else { longest }.as_secs_f64());
            outcome
        };
        let since = Instant::now();
        match &self.signal.source {
            Source::Container(container) => {
                container.read(gate.now(), &mut self.counters)?.into_iter().for_each(report)
            }
            Source::Runtime(runtime) => report(runtime.watch(tick).await),
            Source::HttpProbe(url) => probed(probe_http(client()?, url, longest).await, since)?,
            Source::GrpcProbe(url) => {
                probed(timeout(longest, probe_grpc(url)).await.context("no answer").flatten(), since)?
            }
            Source::Query { prometheus: server, query } => {
                let prometheus =
                    self.prometheus.take().map_or_else(|| Prometheus::at(*server.clone()), Ok)?;
                // A lookback shorter than the scrape interval would find nothing for most of each interval.
                let lookback = self.signal.stale_after.max(USUAL_INTERVAL.mul_f64(INTERVALS_TO_LIVE));
                let answer = self.prometheus.insert(prometheus).no_older_than(query, lookback).await;
                let outcome = answer.and_then(|Answer { value, partial }| {
                    // A signal with no value protects nothing, so a part of one is still used.
                    value.into_iter().for_each(report);
                    match partial {
                        Some(why) => bail!("the answer is partial: {why}"),
                        None => value.map(drop).context("it gives no number"),
                    }
                });
                outcome.with_context(|| format!("the query {query}"))?;
            }
            Source::Scrape { page, metric } => {
                let (status, text) =
                    client::fetch(client()?.get(page.clone()), self.signal.stale_after).await?;
                ensure!(status.is_success(), "the page answered {status}");
                let (arrived, metric) = (gate.now(), metric.clone());
                // Megabytes take long enough to hold decisions up.
                let points = spawn_blocking(move || scrape::points(&text, &metric)).await??;
                cache.report_points(arrived, name, &points);
            }
            Source::Pushed | Source::Otlp(_) | Source::Spans { .. } => {}
        }
        Ok(())
    }
}

async fn probe_http(client: Client, url: &Url, within: Duration) -> anyhow::Result<()> {
    let (status, _) = client::fetch(client.get(url.clone()), within).await?;
    ensure!(status.as_u16() < 400, "it answered {status}");
    Ok(())
}

/// The URL's path names the service.
async fn probe_grpc(url: &Url) -> anyhow::Result<()> {
    let mut health = HealthClient::new(client::channel(url)?);
    let answer = health
        .check(HealthCheckRequest { service: url.path().trim_matches('/').to_owned() })
        .await?
        .into_inner();
    ensure!(
        answer.status() == ServingStatus::Serving.into(),
        "it answered {}",
        answer.status().as_str_name()
    );
    Ok(())
}
