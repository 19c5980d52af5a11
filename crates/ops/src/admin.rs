//! The admin listener: the dashboard, health, readiness, status and metrics.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use axum::{Json, Router};
use prometheus::proto::MetricFamily;
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use serde::Deserialize;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::board::Board;
use crate::{dashboard, gauges};

pub type Report = Box<dyn Fn() -> serde_json::Value + Send + Sync>;

pub struct Admin {
    /// A family that is in several must be told apart by a label.
    pub registries: Vec<Registry>,
    /// Also called before each scrape, so that it can bring gauges up to date.
    pub status: Report,
    pub board: Board,
    pub role: Role,
    pub draining: CancellationToken,
}

pub enum Role {
    /// It serves its running totals to scalers, and has routes of its own.
    Gate { demand: Report, routes: Router },
    /// It publishes the board as metrics.
    Scaler,
}

#[derive(Deserialize)]
struct Choice {
    service: Option<String>,
}

impl Admin {
    pub async fn serve(self, listener: TcpListener) -> io::Result<()> {
        let own = match &self.role {
            Role::Gate { routes, .. } => routes.clone(),
            Role::Scaler => Router::new(),
        };
        let routes = Router::new()
            .route("/", get(page))
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness))
            .route("/status", get(status))
            .route("/demand", get(demand))
            .route("/metrics", get(metrics))
            .fallback((StatusCode::NOT_FOUND, "Try /, /healthz, /readyz, /status or /metrics.\n"));
        let routes = routes.with_state(Arc::new(self)).merge(own);
        axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await
    }

    fn metrics(&self) -> prometheus::Result<String> {
        (self.status)();
        let mut families: BTreeMap<String, MetricFamily> = BTreeMap::new();
        for mut family in self.registries.iter().flat_map(Registry::gather) {
            let metrics = family.take_metric();
            families.entry(family.name().to_owned()).or_insert(family).mut_metric().extend(metrics);
        }
        let mut families: Vec<MetricFamily> = families.into_values().collect();
        if matches!(self.role, Role::Scaler) {
            families.extend(gauges::collect(&self.board)?);
        }
        TextEncoder::new().encode_to_string(&families)
    }
}

async fn page(State(admin): State<Arc<Admin>>, Query(choice): Query<Choice>) -> impl IntoResponse {
    let page = dashboard::page(&admin.board, choice.service.as_deref());
    page.map(Html).ok_or((StatusCode::NOT_FOUND, "There is no such service.\n"))
}

async fn status(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    let mut status = (admin.status)();
    (status["version"], status["draining"]) =
        (env!("CARGO_PKG_VERSION").into(), admin.draining.is_cancelled().into());
    if matches!(admin.role, Role::Scaler) {
        status["services"] =
            admin.board.map(|name, view| (name.to_owned(), json!(view))).into_iter().collect();
    }
    Json(status)
}

/// Overload is no reason to be unready: that would move the load onto the other replicas.
async fn readiness(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    if admin.draining.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}

async fn demand(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    match &admin.role {
        Role::Gate { demand, .. } => Ok(Json(demand())),
        Role::Scaler => Err((StatusCode::NOT_FOUND, "This is a scaler, not a gate.\n")),
    }
}

async fn metrics(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    match admin.metrics() {
        Ok(text) => Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    }
}
