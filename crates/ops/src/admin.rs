//! The admin listener: health, readiness, status and metrics.

use std::io;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub struct Admin {
    pub registry: Registry,
    /// Also called before each scrape, so that it can bring gauges up to date.
    pub status: Box<dyn Fn() -> serde_json::Value + Send + Sync>,
    pub draining: CancellationToken,
}

impl Admin {
    pub async fn serve(self, listener: TcpListener) -> io::Result<()> {
        let routes = Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness))
            .route("/status", get(async |State(admin): State<Arc<Self>>| Json((admin.status)())))
            .route("/metrics", get(metrics))
            .fallback((StatusCode::NOT_FOUND, "Try /healthz, /readyz, /status or /metrics.\n"));
        axum::serve(listener, routes.with_state(Arc::new(self))).await
    }
}

/// Overload is no reason to be unready: that would move the load onto the other replicas.
async fn readiness(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    if admin.draining.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}

async fn metrics(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    (admin.status)();
    match TextEncoder::new().encode_to_string(&admin.registry.gather()) {
        Ok(text) => Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    }
}
