//! Drives the gate's feedback loops, and logs the changes that someone on call would want to know of.

use std::sync::Weak;
use std::time::Duration;

use alse_shed::Status;
use tokio::time::{MissedTickBehavior, interval};
use tracing::{info, warn};

use crate::gate::Shared;

const TIMER_RESOLUTION: Duration = Duration::from_millis(1);
const LOG_EVERY: Duration = Duration::from_secs(1);

pub(crate) async fn run(shared: Weak<Shared>, period: Duration) {
    let mut ticks = interval(period.max(TIMER_RESOLUTION));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let (mut logged, mut logged_at) = (Logged::default(), Duration::ZERO);
    loop {
        ticks.tick().await;
        let Some(shared) = shared.upgrade() else { return };
        let now = shared.now();
        shared.core.tick(now);
        if now >= logged_at + LOG_EVERY {
            logged.update(&shared.core.status());
            logged_at = now;
        }
    }
}

#[derive(Default)]
struct Logged {
    overloaded: bool,
    target_unreachable: bool,
}

impl Logged {
    fn update(&mut self, status: &Status) {
        let &Status { limit, shedding_ratio, offered_per_second, latency_seconds, target_seconds, .. } =
            status;
        match (self.overloaded, status.overloaded) {
            (false, true) if status.observe => {
                warn!(limit, shedding_ratio, offered_per_second, "overloaded: would shed")
            }
            (false, true) => warn!(limit, shedding_ratio, offered_per_second, "overloaded: shedding"),
            (true, false) => info!(limit, "no longer overloaded"),
            _ => {}
        }
        if status.target_unreachable && !self.target_unreachable {
            warn!(
                latency_seconds,
                target_seconds, "the service misses the target even unloaded; serving at capacity"
            );
        }
        *self = Self { overloaded: status.overloaded, target_unreachable: status.target_unreachable };
    }
}
