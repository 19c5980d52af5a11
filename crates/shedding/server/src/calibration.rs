//! The admin route by which `alse calibrate` has a ratio shed.

use alse_gate::Gate;
use alse_net::api::Invalid;
use alse_shed::Totals;
use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};

pub fn routes(gate: Gate) -> Router {
    Router::new().route("/calibration", post(shed)).with_state(gate)
}

async fn shed(State(gate): State<Gate>, Json(ratio): Json<f64>) -> Result<Json<Totals>, Invalid> {
    let policy = gate.policy();
    let complaint = if !(0.0..=1.0).contains(&ratio) {
        "expected a ratio from 0 to 1"
    } else if policy.settings.observe {
        "the gate only observes, so it cannot shed"
    } else if !policy.phases.is_empty() {
        "a gate with phases has several knees, and cannot be calibrated"
    } else if ratio > policy.settings.max_shed {
        "the next step is over the gate's max_shed"
    } else {
        return Ok(Json(gate.probe(ratio)));
    };
    Err(Invalid(complaint.to_owned()))
}
