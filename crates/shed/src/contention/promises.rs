//! One controller for each tenant with a target: while the tenant misses it, its turns come sooner and its
//! longest wait is shorter.
//!
//! It never sheds. If it did so on latency that all tenants share, the strictest would be refused first.

use std::time::Duration;

use alse_control::{Controller, Tuning};

use crate::{Percentile, Permit, Recent, Tenant};

const TENANTS: usize = 1 << 14;
/// A step is taken after enough answers to expect this many late ones, however long they take to come.
const LATE_A_STEP: f64 = 2.0;
const STEP: Duration = Duration::from_secs(1);
/// The share of the misses that the percentile allows which is aimed for.
const AIM: f64 = 0.7;
const WORST_ERROR: f64 = 4.0;
const LATENESS_MEMORY: f64 = 0.9;

#[derive(Debug)]
pub(crate) struct Promises {
    allowed: f64,
    tenants: Recent<Promise>,
}

#[derive(Debug)]
struct Promise {
    /// Its output is the share of the wait to take away.
    controller: Box<Controller>,
    answers: f64,
    late: f64,
    /// Those that the service alone made late, and their running share.
    late_anyway: f64,
    hopeless: f64,
}

impl Promises {
    pub fn new(percentile: Percentile) -> Self {
        Self { allowed: 1.0 - percentile.quantile(), tenants: Recent::new(TENANTS) }
    }

    pub fn set_percentile(&mut self, percentile: Percentile) {
        self.allowed = 1.0 - percentile.quantile();
    }

    pub fn share_of_wait(&self, tenant: Tenant) -> f64 {
        self.tenants.get(tenant.share.into()).map_or(1.0, |promise| 1.0 - promise.controller.output())
    }

    pub fn note(&mut self, permit: &Permit, held: Duration) {
        let Some(target) = permit.target() else { return };
        let promise = self.tenants.entry(permit.tenant.share.into(), Promise::new);
        promise.answers += 1.0;
        promise.late += f64::from(permit.waited + held > target);
        promise.late_anyway += f64::from(held > target);
        if promise.answers * self.allowed >= LATE_A_STEP {
            let [late, late_anyway] =
                [promise.late, promise.late_anyway].map(|count| count / promise.answers);
            promise.hopeless = LATENESS_MEMORY * promise.hopeless + (1.0 - LATENESS_MEMORY) * late_anyway;
            // If no wait would be short enough, a shorter one only costs the tenant its share.
            let error =
                if promise.hopeless > 2.0 * self.allowed { -1.0 } else { late / (AIM * self.allowed) - 1.0 };
            promise.controller.step(STEP, Some(error.min(WORST_ERROR)), 0.0);
            (promise.answers, promise.late, promise.late_anyway) = Default::default();
        }
    }
}

impl Promise {
    fn new() -> Self {
        let controller =
            Box::new(Controller::new(Tuning { kp: 0.02, ki: 0.04, max: 0.8, ..Tuning::default() }));
        Self { controller, answers: 0.0, late: 0.0, late_anyway: 0.0, hopeless: 0.0 }
    }
}
