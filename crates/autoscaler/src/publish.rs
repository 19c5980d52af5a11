//! Puts what a service measured and decided on the board, and logs its problems as they come and go.

use std::time::Duration;

use alse_ops::board::{Board, Point, Problem, View};
use alse_scale::{Decision, Planner};
use jiff::Timestamp;
use tracing::{info, warn};

use crate::source::{Gates, LocalGate, Measurement};
use crate::spec;

const CURVE_POINTS: u32 = 24;
const WATCH_EVERY: Duration = Duration::from_secs(2);

pub(crate) fn measurement(view: &mut View, measurement: Measurement, forecast: Option<f64>) {
    let Measurement { sample, quantile, tenants, .. } = measurement;
    let [offered, refused, forecast, latency_seconds] =
        [sample.offered, sample.shed, forecast, sample.latency].map(|value| Some(value? as f32));
    let (time, ready, starting) = (sample.time, sample.ready, sample.starting);
    view.add_point(Point { time, offered, refused, forecast, latency_seconds, ready, starting });
    (view.quantile, view.tenants) = (quantile.or(view.quantile), tenants);
}

pub(crate) fn decision(view: &mut View, decision: Decision, planner: &Planner) {
    (view.wanted, view.reason) = (Some(decision.replicas), decision.reason.to_string());
    view.capacity_is_lower_bound = planner.is_capacity_a_lower_bound();
    let widest = (2 * decision.replicas).max(8);
    let sizes = (0..=widest).step_by(widest.div_ceil(CURVE_POINTS) as usize);
    view.capacity = planner
        .capacity()
        .map_or_else(Vec::new, |curve| sizes.map(|size| (size, curve.capacity(size))).collect());
}

pub(crate) fn problems(view: &mut View, problems: Vec<Problem>) {
    for problem in problems.iter().filter(|problem| !view.problems.iter().any(|old| old.is_like(problem))) {
        warn!(condition = ?problem.condition, cause = problem.cause, "{}", problem.message);
    }
    for old in
        view.problems.iter().filter(|old| problems.iter().all(|problem| problem.condition != old.condition))
    {
        info!(condition = ?old.condition, cause = old.cause, "no longer a problem");
    }
    view.problems = problems;
}

/// Keeps a gate that no scaler here looks after on the board.
pub async fn watch_gate(board: Board, name: String, gate: LocalGate) {
    let (view, mut looks) = (board.add(&name), tokio::time::interval(WATCH_EVERY));
    looks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    view.lock().target_seconds = Some(gate().target_seconds);
    let mut gates =
        Gates::local(spec::Gates { count: Some(spec::Count::Upstreams), ..spec::Gates::default() }, gate);
    loop {
        looks.tick().await;
        let measured = gates.measure(Timestamp::now()).await;
        measurement(&mut view.lock(), measured, None);
    }
}
