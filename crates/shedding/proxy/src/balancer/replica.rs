//! One replica: whether it is in service, and how much it has to do.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use alse_config::Origin;
use serde::Serialize;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::upstream::{Dialer, Upstream};

/// The share of a full load that a slow start begins at.
const FIRST_WEIGHT: f64 = 0.1;
const DOWN: u64 = u64::MAX;

pub(super) struct Replica {
    pub upstream: Upstream,
    pub went_down: Notify,
    pub removed: CancellationToken,
    in_flight: AtomicU32,
    /// When its slow start ends, in milliseconds of the balancer's time.
    warm_at: AtomicU64,
}

#[derive(Debug, Serialize)]
pub struct ReplicaStatus {
    pub address: SocketAddr,
    pub in_service: bool,
    pub in_flight: u32,
}

impl Replica {
    pub fn new(origin: Origin, address: SocketAddr) -> Self {
        let (went_down, removed, in_flight) = Default::default();
        Self {
            upstream: Upstream::new(Dialer { address, origin }),
            went_down,
            removed,
            in_flight,
            warm_at: DOWN.into(),
        }
    }

    pub fn is_up(&self) -> bool {
        self.warm_at.load(Relaxed) != DOWN
    }

    pub fn set_up(&self, warm_at: Duration) {
        self.warm_at.store(warm_at.as_millis() as u64, Relaxed);
    }

    pub fn set_down(&self) {
        if self.warm_at.swap(DOWN, Relaxed) != DOWN {
            self.went_down.notify_one();
        }
    }

    /// Requests in flight, each counting for more during a slow start. Infinite while it is down.
    pub fn load(&self, now: Duration, slow_start: Duration) -> f64 {
        let in_flight = f64::from(self.in_flight.load(Relaxed));
        match self.warm_at.load(Relaxed) {
            DOWN => f64::INFINITY,
            warm_at => match Duration::from_millis(warm_at).checked_sub(now).filter(|left| !left.is_zero()) {
                Some(left) => in_flight / (1.0 - left.div_duration_f64(slow_start)).max(FIRST_WEIGHT),
                None => in_flight,
            },
        }
    }

    pub fn status(&self) -> ReplicaStatus {
        ReplicaStatus {
            address: self.upstream.dialer.address,
            in_service: self.is_up(),
            in_flight: self.in_flight.load(Relaxed),
        }
    }
}

/// Counts against its replica until dropped.
pub(crate) struct InFlight(pub(super) Arc<Replica>);

impl InFlight {
    pub(super) fn new(replica: &Arc<Replica>) -> Self {
        replica.in_flight.fetch_add(1, Relaxed);
        Self(Arc::clone(replica))
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_start_takes_a_tenth_of_a_share_at_first_and_a_whole_one_at_its_end() {
        let (replica, slow_start) = (
            Arc::new(Replica::new(Origin::plain("a".parse().unwrap()), ([127, 0, 0, 1], 1).into())),
            Duration::from_secs(10),
        );
        let _request = InFlight::new(&replica);
        assert_eq!(replica.load(Duration::ZERO, slow_start), f64::INFINITY);
        replica.set_up(slow_start);
        assert_eq!(
            [0, 5, 10, 99].map(|second| replica.load(Duration::from_secs(second), slow_start)),
            [10.0, 2.0, 1.0, 1.0]
        );
    }
}
