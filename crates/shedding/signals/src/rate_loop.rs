//! At each tick, hands the signals and the traffic to the rate controller, and its allowance to the gate.

use std::time::Duration;

use alse_shed::Reason;
use alse_shed::rate_control::{Allowance, Bound, Level, RateController, Traffic};
use serde::Serialize;
use tracing::{info, warn};

use crate::{Settings, Signals};

/// An allowance lapses after this many ticks.
pub(crate) const TICKS_TO_LIVE: u32 = 3;
pub(crate) const CONTRACT: &str = "contract";
const CONTRACT_BURST: f64 = 1.0;

pub(crate) struct RateLoop {
    rate_controller: RateController,
    /// For the whole service: a rate, and when it expires.
    pub contract: Option<(f64, Duration)>,
    /// For this gate and its followers together, with the name of what sets it.
    pub allowance: Option<(Allowance, String)>,
    pub offered: f64,
    pub status: Status,
    last_tick: Option<Duration>,
}

#[derive(Clone, Default, Serialize)]
pub(crate) struct Status {
    /// None unless it causes refusals.
    pub binding: Option<String>,
    pub allowed_per_second: Option<f64>,
    pub contracts: usize,
}

impl RateLoop {
    pub fn new(settings: &Settings) -> Self {
        let (contract, allowance, offered, status, last_tick) = Default::default();
        Self {
            rate_controller: RateController::new(settings.rate_controller, latency_target(settings)),
            contract,
            allowance,
            offered,
            status,
            last_tick,
        }
    }

    pub fn show(&mut self, allowed: Option<(f64, &str)>, offered: f64, contracts: usize) {
        let binding = allowed.filter(|&(rate, _)| offered > rate).map(|(_, name)| name.to_owned());
        let allowed_per_second = allowed.map(|(rate, _)| rate);
        match &binding {
            same if *same == self.status.binding => {}
            Some(signal) => warn!(signal, allowed_per_second, "shedding because a signal is over its target"),
            None => info!("no signal is limiting traffic"),
        }
        self.status = Status { binding, allowed_per_second, contracts };
    }
}

fn latency_target(settings: &Settings) -> f64 {
    settings.signals.iter().find(|signal| signal.is_latency).map_or(1.0, |signal| signal.target)
}

pub(crate) async fn run(signals: Signals, tick: Duration) {
    loop {
        tokio::time::sleep(tick).await;
        signals.step();
    }
}

impl Signals {
    pub(crate) fn step(&self) {
        let (shared, now, settings) = (&*self.0, self.0.gate.now(), self.0.settings.load());
        let rate_loop = &mut *shared.rate_loop.lock();
        rate_loop.contract.take_if(|(_, until)| *until <= now);
        let contracts = shared.gate.contracts().expire(now) + usize::from(rate_loop.contract.is_some());
        let dt = rate_loop
            .last_tick
            .replace(now)
            .map_or(settings.tick, |then| now - then)
            .max(Duration::from_millis(1));
        // Counting traffic puts a lock in every request's path, so it starts only when there is a use for it.
        if settings.signals.is_empty() && rate_loop.contract.is_none() && rate_loop.allowance.is_none() {
            return rate_loop.show(None, 0.0, contracts);
        }
        let (own, remote) =
            (shared.gate.take_traffic(), shared.followers.traffic(now, TICKS_TO_LIVE * settings.tick));
        let seconds = dt.as_secs_f64();
        let traffic = Traffic {
            offered: own.offered + remote.offered * seconds,
            admitted: own.admitted + remote.admitted * seconds,
            unwatched: own.unwatched + remote.unwatched * seconds,
        };
        // Where the gate sees requests finish, its limit holds latency far better than a late signal could.
        let is_blind = 2.0 * traffic.unwatched >= traffic.offered;
        let levels = shared.cache.levels(now);
        let worst = |of_latency: bool| {
            levels
                .iter()
                .filter(|(signal, ..)| (signal.is_latency && is_blind) == of_latency)
                .max_by(|a, b| a.1.total_cmp(&b.1))
        };
        let [latency, pressure] = [worst(true), worst(false)];
        let level = |worst: Option<&(_, _, Level)>| worst.map_or(Level::Absent, |&(.., level)| level);
        (rate_loop.rate_controller.settings, rate_loop.rate_controller.target) =
            (settings.rate_controller, latency_target(&settings));
        let by_signal = rate_loop
            .rate_controller
            .step(dt, traffic, level(latency), level(pressure))
            .and_then(|(allowance, bound)| {
                Some((allowance, if bound == Bound::Latency { latency } else { pressure }?.0.name.clone()))
            });
        let by_contract = rate_loop.contract.map(|(rate, _)| {
            (Allowance { rate, burst: CONTRACT_BURST, reason: Reason::Contract }, CONTRACT.to_owned())
        });

        let allowance = by_signal.into_iter().chain(by_contract).min_by(|a, b| a.0.rate.total_cmp(&b.0.rate));
        rate_loop.offered = traffic.offered / seconds;
        rate_loop.show(
            allowance.as_ref().map(|(allowance, name)| (allowance.rate, name.as_str())),
            rate_loop.offered,
            contracts,
        );
        let share = shared.followers.share(own.offered / seconds, rate_loop.offered);
        shared.gate.allow(
            allowance.as_ref().map(|&(all, _)| Allowance { rate: all.rate * share, ..all }),
            TICKS_TO_LIVE * settings.tick,
        );
        rate_loop.allowance = allowance;
    }
}
