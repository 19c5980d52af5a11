//! `alse demo`: a surprise surge hits real processes under the real `alse scale`, with its clock sped up.

mod clients;
mod progress;
pub mod replica;

use std::time::Duration;

use crate::process;
use anyhow::Context;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::progress::Progress;
use crate::config::{ScaleConfig, ScaleFile};
use crate::scale::daemon::Daemon;

const SERVICE: &str = "shop";
const MIN_REPLICAS: u32 = 2;
/// Seconds, and requests a second.
const PHASES: [(u64, u32); 3] = [(12, 110), (20, 440), (22, 110)];

pub fn run() -> anyhow::Result<()> {
    let config = config()?;
    process::runtime()?.block_on(async {
        let draining = process::shutdown_signal()?;
        let daemon = Daemon::start(config, draining.clone()).await?;
        let told = draining.run_until_cancelled(tell(&daemon, &draining)).await;
        draining.cancel();
        daemon.finish().await.and(told.unwrap_or(Ok(())))
    })
}

fn config() -> anyhow::Result<ScaleConfig> {
    let program = std::env::current_exe()?.display().to_string();
    let file: ScaleFile = toml::Value::from(toml::toml! {
        admin = 0
        [service.shop]
        target.latency = "200ms"
        step = "1s"
        startup = "5s"
        min = MIN_REPLICAS
        max = 12
        fleet.run = [program, "demo-replica", "{port}", "--startup", "3s"]
        fleet.proxy = { listen = 0, warm_up = "/", warm_up_requests = 40, slow_start = "1s" }
    })
    .try_into()?;
    Ok(ScaleConfig { state: None, ..file.try_into()? })
}

async fn tell(daemon: &Daemon, draining: &CancellationToken) -> anyhow::Result<()> {
    let mut progress = Progress::begin(daemon.statuses.clone(), daemon.admin.context("no dashboard")?)?;
    while daemon.statuses.read(SERVICE, |status| status.latest.ready).flatten() < Some(MIN_REPLICAS) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let (ended, mut calls) = mpsc::unbounded_channel();
    tokio::spawn(draining.clone().run_until_cancelled_owned(clients::run(daemon.listens[0], ended)));
    let mut rows = tokio::time::interval_at(tokio::time::Instant::now() + progress::ROW, progress::ROW);
    while !calls.is_closed() {
        rows.tick().await;
        progress.row(std::iter::from_fn(|| calls.try_recv().ok()).collect())?;
    }
    Ok(progress.end()?)
}
