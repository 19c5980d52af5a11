//! Takes the lead when it can, and shares the pool out once a period.

use std::sync::Arc;
use std::time::{Duration, Instant};

use alse_allocate::{Allocator, GRANT_PERIODS};
use alse_dashboard::admin::Admin;
use alse_net::security::Security;
use alse_telemetry::dependency::Dependency;
use anyhow::Context;
use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use prometheus::Registry;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::config::Config;
use crate::gauges::Gauges;
use crate::ledger::{Ledger, LedgerStore, Vacancy};
use crate::routes::Shared;
use crate::{Plan, RegionReports};

pub fn run(config: Config, draining: CancellationToken) -> LocalBoxFuture<'static, anyhow::Result<()>> {
    Box::pin(async move {
        let (registry, address, period) = (Registry::new(), config.allocate.listen.0, config.period());
        let listener =
            TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        let security = Security::start(config.security.clone(), &registry)?;
        let mut ledger_store = LedgerStore::open(&config.allocate, security.keys.clone())?;
        let (store, gauges) =
            (Arc::new(Dependency::new(ledger_store.name(), &registry)?), Gauges::register(&registry)?);
        gauges.pool.set(config.pool().size.into());
        info!(admin = %listener.local_addr()?, "started: {config}");

        let shared = Arc::new(Shared {
            reports: RegionReports::new(config.clone(), Duration::ZERO).into(),
            granted: None.into(),
            origin: Instant::now(),
            period,
        });
        let (shown, failing) = (Arc::clone(&shared), Arc::clone(&store));
        let status =
            Box::new(move || json!({ "plan": shown.plan(), "failing": { "state": failing.error() } }));
        let admin = Admin { routes: shared.routes(), ..Admin::new(vec![registry], status, draining.clone()) };
        alse_telemetry::tasks::spawn("admin listener", admin.serve(listener, Arc::clone(&security)));
        let leading = async {
            loop {
                // Only a write, by this allocator or another, shows that writes work: a full disk can still be read.
                match store.note_use("read", ledger_store.vacancy(2 * period).await) {
                    Some(Vacancy::Open(ledger)) => {
                        let ended = lead(&shared, &config, &mut ledger_store, ledger, &gauges, &store).await;
                        store.note_use("write", ended);
                    }
                    Some(Vacancy::Taken) => _ = store.note_use("write", Ok(())),
                    Some(Vacancy::Unknown) | None => {}
                }
                gauges.is_leader.set(0);
                sleep(period / 4).await;
            }
        };
        draining.run_until_cancelled(leading).await;
        security.flush_audit().await;
        Ok(())
    })
}

/// Returns when another has taken over, or the ledger cannot be written.
async fn lead(
    shared: &Shared,
    config: &Config,
    ledger_store: &mut LedgerStore,
    inherited: Ledger,
    gauges: &Gauges,
    store: &Dependency,
) -> anyhow::Result<()> {
    let (pool, ttl) = (config.pool(), GRANT_PERIODS as u32 * shared.period);
    // Grants under another file, to other regions or for longer, cannot be counted here. They are waited out.
    if inherited.ttl_ms > ttl.as_millis() as u64
        || inherited.held.iter().any(|(region, &held)| held > 0 && !config.region.contains_key(region))
    {
        let until = Instant::now() + Duration::from_millis(inherited.ttl_ms.min(u32::MAX.into()));
        while Instant::now() < until {
            if !ledger_store.record(&inherited).await? {
                return Ok(());
            }
            store.note_use("write", Ok(()));
            sleep(shared.period).await;
        }
    }
    let held =
        config.region.keys().map(|region| inherited.held.get(region).map_or(0, |&held| held.min(pool.size)));
    let (mut allocator, mut runs_out) = (Allocator::new(pool, held), None);
    shared.reports.lock().reopen(shared.origin.elapsed());
    loop {
        let (began, time) = (Instant::now(), Timestamp::now());
        let (shares, plan) = {
            let mut reports = shared.reports.lock();
            let shares = reports.share_out(&mut allocator, shared.origin.elapsed(), time);
            (shares.clone(), Plan::new(&reports, &shares, time))
        };
        let held = config.region.keys().cloned().zip(allocator.held()).collect();
        if !ledger_store.record(&Ledger { held, ttl_ms: ttl.as_millis() as u64 }).await? {
            *shared.granted.lock() = None;
            info!("the ledger has changed in etcd, so this allocator does not lead");
            return Ok(());
        }
        if let (None, Some(time)) = (std::mem::replace(&mut runs_out, plan.runs_out), plan.runs_out) {
            warn!(%time, "on the forecast, the pool runs out");
        }
        store.note_use("write", Ok(()));
        gauges.show(&plan);
        *shared.granted.lock() = Some((shares, plan, began + ttl));
        sleep(shared.period).await;
    }
}
