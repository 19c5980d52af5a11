//! The admin route by which `alse calibrate` has a ratio shed.

use std::net::SocketAddr;

use alse_layer::Gate;
use alse_shed::Totals;
use axum::extract::{ConnectInfo, State};
use axum::routing::post;
use axum::{Json, Router};
use http::{HeaderMap, StatusCode, header::ORIGIN};

pub fn routes(gate: Gate) -> Router {
    Router::new().route("/calibration", post(shed)).with_state(gate)
}

async fn shed(
    State(gate): State<Gate>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    Json(ratio): Json<f64>,
) -> Result<Json<Totals>, (StatusCode, &'static str)> {
    let policy = gate.policy();
    if !peer.ip().to_canonical().is_loopback() || headers.contains_key(ORIGIN) {
        Err((
            StatusCode::FORBIDDEN,
            "calibration is allowed only from the gate's own host, and not from a browser",
        ))
    } else if !(0.0..=1.0).contains(&ratio) {
        Err((StatusCode::BAD_REQUEST, "expected a ratio from 0 to 1"))
    } else if policy.settings.observe {
        Err((StatusCode::CONFLICT, "the gate only observes, so it cannot shed"))
    } else if !policy.phases.is_empty() {
        Err((StatusCode::CONFLICT, "a gate with phases has several knees, and cannot be calibrated"))
    } else if ratio > policy.settings.max_shed {
        Err((StatusCode::CONFLICT, "the next step is over the gate's max_shed"))
    } else {
        Ok(Json(gate.probe(ratio)))
    }
}
