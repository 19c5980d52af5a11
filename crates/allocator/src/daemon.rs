//! Shares the pool out once a period, and answers reports with the grants that the ledger covers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alse_ops::admin::Admin;
use alse_ops::api::read;
use alse_ops::grants::{Grant, Report};
use alse_ops::health::Dependency;
use alse_ops::security::Security;
use alse_ops::security::access::{Caller, Denied};
use alse_scale::allocation::{Allocator, GRANT_PERIODS};
use anyhow::Context;
use axum::body::Bytes;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use http::StatusCode;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::{
    IntGauge, IntGaugeVec, Registry, register_int_gauge_vec_with_registry, register_int_gauge_with_registry,
};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::config::Config;
use crate::ledger::{Ledger, Office};
use crate::{Books, Plan, Shares};

struct Shared {
    books: Mutex<Books>,
    /// With the time at which they expire.
    granted: Mutex<Option<(Shares, Plan, Instant)>>,
    origin: Instant,
    period: Duration,
}

struct Gauges {
    is_leader: IntGauge,
    pool: IntGauge,
    granted: IntGaugeVec,
    needed: IntGaugeVec,
}

pub async fn run(config: Config, draining: CancellationToken) -> anyhow::Result<()> {
    let (registry, address, period) = (Registry::new(), config.allocate.listen.0, config.period());
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let security = Security::start(config.security.clone(), &registry)?;
    let mut office = Office::open(&config.allocate, security.keys.clone())?;
    let (store, gauges) =
        (Arc::new(Dependency::new(office.name(), &registry)?), Gauges::register(&registry)?);
    gauges.pool.set(config.pool().size.into());
    info!(admin = %listener.local_addr()?, "started: {config}");

    let shared = Arc::new(Shared {
        books: Books::new(config.clone(), Duration::ZERO).into(),
        granted: None.into(),
        origin: Instant::now(),
        period,
    });
    let (shown, failing) = (Arc::clone(&shared), Arc::clone(&store));
    let status = Box::new(move || json!({ "plan": shown.plan(), "failing": { "state": failing.error() } }));
    let routes = Router::new()
        .route("/v1/grants", post(grant))
        .route("/v1/plan", get(plan))
        .with_state(Arc::clone(&shared));
    let admin = Admin {
        registries: vec![registry],
        status,
        board: Default::default(),
        is_scaler: false,
        routes,
        draining: draining.clone(),
    };
    tokio::spawn(admin.serve(listener, security));
    let governing = async {
        loop {
            if let Some(Some(ledger)) = store.note(office.vacancy(2 * period).await) {
                store.note(lead(&shared, &config, &mut office, ledger, &gauges).await);
                gauges.is_leader.set(0);
            }
            sleep(period / 4).await;
        }
    };
    draining.run_until_cancelled(governing).await;
    Ok(())
}

/// Returns when another has taken over, or the ledger cannot be written.
async fn lead(
    shared: &Shared,
    config: &Config,
    office: &mut Office,
    inherited: Ledger,
    gauges: &Gauges,
) -> anyhow::Result<()> {
    let (pool, ttl) = (config.pool(), GRANT_PERIODS as u32 * shared.period);
    // Grants under another file, to other regions or for longer, cannot be counted here. They are waited out.
    if inherited.ttl_ms > ttl.as_millis() as u64
        || inherited.held.iter().any(|(region, &held)| held > 0 && !config.region.contains_key(region))
    {
        let until = Instant::now() + Duration::from_millis(inherited.ttl_ms.min(u32::MAX.into()));
        while Instant::now() < until {
            if !office.record(&inherited).await? {
                return Ok(());
            }
            sleep(shared.period).await;
        }
    }
    let held =
        config.region.keys().map(|region| inherited.held.get(region).map_or(0, |&held| held.min(pool.size)));
    let (mut allocator, mut runs_out) = (Allocator::new(pool, held), None);
    shared.books.lock().reopen(shared.origin.elapsed());
    loop {
        let (began, time) = (Instant::now(), Timestamp::now());
        let (shares, plan) = {
            let mut books = shared.books.lock();
            let shares = books.share_out(&mut allocator, shared.origin.elapsed(), time);
            (shares.clone(), Plan::new(&books, &shares, time))
        };
        let held = config.region.keys().cloned().zip(allocator.held()).collect();
        if !office.record(&Ledger { held, ttl_ms: ttl.as_millis() as u64 }).await? {
            *shared.granted.lock() = None;
            return Ok(());
        }
        if let (None, Some(time)) = (std::mem::replace(&mut runs_out, plan.runs_out), plan.runs_out) {
            warn!(%time, "on the forecast, the pool runs out");
        }
        gauges.show(&plan);
        *shared.granted.lock() = Some((shares, plan, began + ttl));
        sleep(shared.period).await;
    }
}

impl Shared {
    fn plan(&self) -> Option<Plan> {
        self.granted
            .lock()
            .as_ref()
            .filter(|(.., until)| *until > Instant::now())
            .map(|(_, plan, _)| plan.clone())
    }
}

fn not_leading() -> Response {
    (
        StatusCode::SERVICE_UNAVAILABLE,
        Json(json!({ "error": "this allocator is not the leader, or cannot write its ledger" })),
    )
        .into_response()
}

async fn plan(State(shared): State<Arc<Shared>>) -> Response {
    shared.plan().map_or_else(not_leading, |plan| Json(plan).into_response())
}

async fn grant(
    State(shared): State<Arc<Shared>>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Response {
    let is_listed = |address| {
        shared.books.lock().config.allocate.networks.iter().any(|network| network.0.contains(&address))
    };
    if caller.stranger_at.is_some_and(|address| !address.is_loopback() && !is_listed(address)) {
        return Denied("reports are taken only from loopback, `networks` and principals".into())
            .into_response();
    }
    let filed = read::<Report>(&body)
        .and_then(|report| Ok((shared.books.lock().file(shared.origin.elapsed(), report.clone())?, report)));
    let (region, report) = match filed {
        Ok(filed) => filed,
        Err(invalid) => return invalid.into_response(),
    };
    let granted = shared.granted.lock();
    let Some((shares, left)) = granted
        .as_ref()
        .and_then(|(shares, _, until)| Some((shares, until.checked_duration_since(Instant::now())?)))
    else {
        return not_leading();
    };
    let own_part = |(tenant, rate): (String, f64)| {
        shares.tenants[region]
            .get(&tenant)
            .map(|[wanted, granted]| (tenant, granted * (rate / wanted).min(1.0)))
    };
    let tenants: BTreeMap<String, f64> =
        report.gate.into_iter().flat_map(|gate| gate.tenants).filter_map(own_part).collect();
    let (ttl_ms, report_in_ms) = (left.as_millis() as u64, shared.period.as_millis() as u64 / 2);
    Json(Grant {
        ttl_ms,
        report_in_ms,
        replicas: shares.grants[region],
        is_considered: shares.is_settled[region],
        tenants,
    })
    .into_response()
}

impl Gauges {
    fn register(registry: &Registry) -> prometheus::Result<Self> {
        let by_region =
            |name: &str, help: &str| register_int_gauge_vec_with_registry!(name, help, &["region"], registry);
        Ok(Self {
            is_leader: register_int_gauge_with_registry!(
                "alse_allocator_leader",
                "1 while this process grants.",
                registry
            )?,
            pool: register_int_gauge_with_registry!(
                "alse_allocator_pool_replicas",
                "The size of the pool.",
                registry
            )?,
            granted: by_region("alse_allocator_granted_replicas", "A region's newest grant.")?,
            needed: by_region("alse_allocator_needed_replicas", "What a region needs, now or soon.")?,
        })
    }

    fn show(&self, plan: &Plan) {
        self.is_leader.set(1);
        for (region, row) in &plan.regions {
            self.granted.with_label_values(&[region]).set(row.granted.into());
            self.needed.with_label_values(&[region]).set(row.needed_now.max(row.needed_soon).into());
        }
    }
}
