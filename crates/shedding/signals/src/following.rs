//! Takes the ratio from another gate. Whatever becomes of that one, a ratio lapses with its time to live.

use std::time::Duration;

use alse_shed::Reason;
use alse_shed::rate_control::Allowance;
use anyhow::Context;
use reqwest::Url;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tracing::{info, warn};

use crate::Signals;
use crate::proto::Traffic;
use crate::proto::signals_client::SignalsClient;
use crate::rate_loop::CONTRACT;

/// Shorter than any leader's tick, so that following adds little delay.
const REPORT_EVERY: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_LIFE: Duration = Duration::from_secs(15);

pub(crate) async fn follow(signals: Signals, leader: Url) {
    let mut was_connected = true;
    loop {
        let Err(error) = exchange(&signals, &leader, &mut was_connected).await;
        if std::mem::take(&mut was_connected) {
            warn!(
                host = leader.host_str(),
                error = format!("{error:#}"),
                "the gate that this one follows is lost"
            );
        }
        signals.0.rate_loop.lock().show(None, 0.0, signals.0.gate.contracts().expire(signals.0.gate.now()));
        sleep(REPORT_EVERY).await;
    }
}

async fn exchange(
    signals: &Signals,
    leader: &Url,
    was_connected: &mut bool,
) -> anyhow::Result<std::convert::Infallible> {
    let (gate, (reports, reported)) = (&signals.0.gate, mpsc::channel(1));
    let open = async {
        let mut client = SignalsClient::new(alse_net::client::channel(leader)?);
        let mut call = tonic::Request::new(ReceiverStream::new(reported));
        if let Some(bearer) = alse_net::security::identity::bearer() {
            call.metadata_mut().insert("authorization", bearer.parse()?);
        }
        anyhow::Ok(client.follow(call).await?.into_inner())
    };
    let mut ratios = timeout(TIMEOUT, open).await.context("no answer")??;
    gate.take_traffic();
    loop {
        let since = gate.now();
        sleep(REPORT_EVERY).await;
        let (counts, seconds) = (gate.take_traffic(), (gate.now() - since).as_secs_f64());
        let [offered, admitted, unwatched] =
            [counts.offered, counts.admitted, counts.unwatched].map(|count| count.max(0.0) / seconds);
        timeout(TIMEOUT, reports.send(Traffic { offered, admitted, unwatched }))
            .await
            .context("it does not read")??;
        let ratio = timeout(TIMEOUT, ratios.message()).await.context("no answer")??.context("it hung up")?;
        if !std::mem::replace(was_connected, true) {
            info!(host = leader.host_str(), "the gate that this one follows is back");
        }
        let rate = ratio.requests_per_second.filter(|rate| rate.is_finite() && *rate > 0.0);
        let reason = if ratio.signal == CONTRACT { Reason::Contract } else { Reason::Signal };
        let allowance = rate.map(|rate| Allowance { rate, burst: ratio.burst_seconds.max(0.0), reason });
        gate.allow(allowance, Duration::from_millis(ratio.ttl_ms.into()).min(MAX_LIFE));
        signals.0.rate_loop.lock().show(
            rate.map(|rate| (rate, ratio.signal.as_str())),
            offered,
            gate.contracts().expire(gate.now()),
        );
    }
}
