//! Answers reports with the grants that the ledger covers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alse_net::api::read;
use alse_net::security::{Caller, Denied};
use alse_wire::grants::{Grant, Report};
use axum::body::Bytes;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::json;

use crate::{Plan, RegionReports, Shares};

pub(crate) struct Shared {
    pub reports: Mutex<RegionReports>,
    /// With the time at which they expire.
    pub granted: Mutex<Option<(Shares, Plan, Instant)>>,
    pub origin: Instant,
    pub period: Duration,
}

impl Shared {
    pub fn routes(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/v1/grants", post(grant))
            .route("/v1/plan", get(plan))
            .with_state(Arc::clone(self))
    }

    pub fn plan(&self) -> Option<Plan> {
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
        shared.reports.lock().config.allocate.networks.iter().any(|network| network.0.contains(&address))
    };
    if caller.anonymous_address.is_some_and(|address| !address.is_loopback() && !is_listed(address)) {
        return Denied("reports are taken only from loopback, `networks` and principals".into())
            .into_response();
    }
    let filed = read::<Report>(&body).and_then(|report| {
        Ok((shared.reports.lock().file(shared.origin.elapsed(), report.clone())?, report))
    });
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
