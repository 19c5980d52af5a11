//! The sharpest rise in a history, request by request: the real gate under ALSE's scaler, and under the HPA rule.
//!
//! The service is a stand-in of a fixed shape, and a large fleet is scaled down, so that a run takes seconds.

use std::ops::Range;
use std::time::Duration;

use alse_scale::{Objective, Settings};
use alse_shed::Priority;

use super::{Demand, Fleet};
use crate::{Autoscaler, Autoscaling, Clients, Phase, Scenario, Work};

pub(super) const TARGET: f64 = 0.5;
pub(super) const MEAN_WORK: f64 = 0.1;
pub(super) const WORKERS_EACH: u32 = 4;
/// Requests a second that such a replica serves inside the target, with none refused.
pub(super) const REPLICA_RATE: f64 = 0.85 * WORKERS_EACH as f64 / MEAN_WORK;
const MAX_REPLICAS: f64 = 25.0;
const CRITICAL_SHARE: f64 = 0.1;
const MINUTES_BEFORE: usize = 20;
const RISE_MINUTES: usize = 5;

#[derive(Debug)]
pub struct SurgeReplay {
    pub minutes: Range<usize>,
    /// Demand at the top of the window, over that at its start.
    pub rise: f64,
    pub outcomes: [Outcome; 2],
}

#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub autoscaler: Autoscaler,
    /// Over the target.
    pub p95: f64,
    /// Requests that no attempt got through, and replica-hours, both at the real scale.
    pub lost: f64,
    pub replica_hours: f64,
    pub critical_served: f64,
}

impl SurgeReplay {
    pub const HPA_TARGET: f64 = 0.7;

    /// None unless some stretch from minute `first` on is long enough and has demand throughout.
    pub fn of(fleet: &Fleet, demand: &Demand, first: usize) -> Option<Self> {
        let after = (3 * fleet.settings.startup.as_secs() as usize / 60).clamp(20, 60);
        let minutes = sharpest_rise(demand, first, after)?;
        let rates: Vec<f64> = demand.minutes[minutes.clone()].iter().flatten().copied().collect();
        let peak = rates.iter().copied().fold(0.0, f64::max);
        let shrink = (MAX_REPLICAS * fleet.replica.capacity / peak).min(1.0);
        let to_model = shrink * REPLICA_RATE / fleet.replica.capacity;
        let shrunk = |replicas: u32| (f64::from(replicas) * shrink).ceil() as u32;

        let phase = |&rate: &f64| {
            let clients = |name, share: f64, priority| Clients {
                priority,
                retries: fleet.retries,
                ..Clients::new(name, share * rate * to_model, Work::around(MEAN_WORK))
            };
            let critical = clients("critical", CRITICAL_SHARE, Priority::Critical);
            let normal = clients("normal", 1.0 - CRITICAL_SHARE, Priority::Normal);
            Phase { seconds: 60.0, workers: 0, clients: vec![critical, normal] }
        };
        let (min, max) = (shrunk(fleet.settings.min), shrunk(fleet.settings.max));
        let objective = Objective::Latency(Duration::from_secs_f64(TARGET));
        let past = |minute| Some((demand.time(minute + 1), demand.minutes[minute]? * to_model));
        let first_workers = rates[0] * to_model * MEAN_WORK / Self::HPA_TARGET;
        let outcomes = [Autoscaler::Alse, Autoscaler::Hpa(Self::HPA_TARGET)].map(|autoscaler| {
            let autoscaling = Some(Autoscaling {
                autoscaler,
                settings: Settings { objective, min, max, ..fleet.settings.clone() },
                workers_each: WORKERS_EACH,
                first_size: ((first_workers / f64::from(WORKERS_EACH)).ceil() as u32).clamp(min, max),
                start: demand.time(minutes.start),
                history: (0..minutes.start).filter_map(past).collect(),
            });
            let phases: Vec<Phase> = rates.iter().map(phase).collect();
            let report = Scenario { autoscaling, ..Scenario::new(TARGET, phases) }.run();
            let all = report.during(0.0..60.0 * rates.len() as f64);
            Outcome {
                autoscaler,
                p95: all.tail(),
                lost: all.lost() as f64 / to_model,
                replica_hours: all.replica_hours() / shrink,
                critical_served: all.of("critical").served_share(),
            }
        });
        Some(Self { minutes, rise: peak / rates[0], outcomes })
    }
}

/// A rise is measured against the level before it, or a tenth of the record, so that idle hours do not win.
fn sharpest_rise(demand: &Demand, first: usize, after: usize) -> Option<Range<usize>> {
    let record = demand.minutes.iter().flatten().copied().fold(0.0, f64::max);
    let sum = |from: usize| demand.minutes[from..from + RISE_MINUTES].iter().flatten().sum::<f64>();
    let steepness = |&at: &usize| sum(at) / sum(at - RISE_MINUTES).max(0.1 * record * RISE_MINUTES as f64);
    let window = |at: usize| at - MINUTES_BEFORE..at + after;
    let starts = first.max(MINUTES_BEFORE)..=demand.minutes.len().checked_sub(after)?;
    let whole = starts.filter(|&at| {
        let rates = &demand.minutes[window(at)];
        rates[0] > Some(0.0) && rates.iter().all(Option::is_some)
    });
    whole.max_by(|a, b| steepness(a).total_cmp(&steepness(b))).map(window)
}
