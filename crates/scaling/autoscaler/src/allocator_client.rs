//! Tells an allocator what a service needs, and keeps its grant until that expires.

use std::time::{Duration, Instant};

use alse_dashboard::status::{Condition, Problem};
use alse_net::allocator::AllocatorOptions;
use alse_scale::{Decision, Sample};
use alse_wire::grants::{Needs, Report};

use crate::learner::Learner;

pub(crate) struct AllocatorClient {
    options: AllocatorOptions,
    client: reqwest::Client,
    /// Whether demand is in requests, which is what gates count.
    counts_requests: bool,
    grant: Option<(u32, Instant)>,
    next_report: Instant,
    pub problem: Option<Problem>,
}

impl AllocatorClient {
    pub fn new(options: AllocatorOptions, client: reqwest::Client, counts_requests: bool) -> Self {
        Self { options, client, counts_requests, grant: None, next_report: Instant::now(), problem: None }
    }

    /// With none in force, the service scales as it would with no allocator.
    pub fn replicas(&self) -> Option<u32> {
        self.grant.filter(|&(_, expires)| Instant::now() < expires).map(|(replicas, _)| replicas)
    }

    pub async fn report(&mut self, learner: &Learner, sample: &Sample, decision: Decision) {
        if Instant::now() < self.next_report {
            return;
        }
        let locked = learner.scaler().await;
        let planner = &locked.planner;
        let ([now, soon], size) = (planner.needs(sample, decision), decision.replicas.max(1));
        let replica_rate = planner.capacity().map(|curve| curve.capacity(size) / f64::from(size));
        // A capacity that has never been reached is no reason to hold a tenant back.
        let replica_rate = replica_rate
            .filter(|&rate| rate > 0.0 && self.counts_requests && !planner.is_capacity_a_lower_bound());
        let scaler = Some(Needs { now, soon, by_hour: planner.needs_by_hour(), replica_rate });
        drop(locked);
        match self.options.ask(&self.client, Report { scaler, ..Report::default() }).await {
            Ok((grant, expires)) => {
                let considered = grant.is_considered.then_some((grant.replicas, expires));
                (self.grant, self.problem) = (considered.or(self.grant), None);
                self.next_report =
                    Instant::now() + Duration::from_millis(grant.report_in_ms.min(u32::MAX.into()));
            }
            Err(error) => self.problem = Some(Condition::Granted.fails("AllocatorUnreachable", error)),
        }
    }
}
