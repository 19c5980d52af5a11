//! One controller for each tenant with a target: while the tenant misses it, its turns come sooner and its
//! longest wait is shorter.
//!
//! It never sheds. If it did so on latency that all tenants share, the strictest would be refused first.

use std::time::Duration;

use alse_control::{Controller, Ewma, Tuning};

use crate::{LruMap, Percentile, Permit, Tenant};

const TENANTS: usize = 1 << 14;
/// A step is taken after enough answers to expect this many late ones, however long they take to come.
const LATE_A_STEP: f64 = 2.0;
const STEP: Duration = Duration::from_secs(1);
/// The share of the misses that the percentile allows which is aimed for.
const AIM: f64 = 0.7;
const WORST_ERROR: f64 = 4.0;
/// Each step has a tenth of the weight.
const LATENESS_SMOOTHING: Duration = Duration::from_millis(9_491);

#[derive(Debug)]
pub(crate) struct TenantTargets {
    allowed: f64,
    tenants: LruMap<TenantTarget>,
}

#[derive(Debug)]
struct TenantTarget {
    /// Its output is the share of the wait to take away.
    controller: Box<Controller>,
    answers: f64,
    late: f64,
    /// Those that the service alone made late, and their running share.
    late_anyway: f64,
    unavoidable: Ewma,
}

impl TenantTargets {
    pub fn new(percentile: Percentile) -> Self {
        Self { allowed: 1.0 - percentile.quantile(), tenants: LruMap::new(TENANTS) }
    }

    pub fn set_percentile(&mut self, percentile: Percentile) {
        self.allowed = 1.0 - percentile.quantile();
    }

    pub fn share_of_wait(&self, tenant: Tenant) -> f64 {
        self.tenants.get(tenant.share.into()).map_or(1.0, |tenant| 1.0 - tenant.controller.output())
    }

    pub fn note(&mut self, permit: &Permit, held: Duration) {
        let Some(target) = permit.target() else { return };
        let tenant = self.tenants.entry(permit.tenant.share.into(), TenantTarget::new);
        tenant.answers += 1.0;
        tenant.late += f64::from(permit.waited + held > target);
        tenant.late_anyway += f64::from(held > target);
        if tenant.answers * self.allowed >= LATE_A_STEP {
            let [late, late_anyway] = [tenant.late, tenant.late_anyway].map(|count| count / tenant.answers);
            let unavoidable = tenant.unavoidable.update(STEP, late_anyway);
            // If no wait would be short enough, a shorter one only costs the tenant its share.
            let error =
                if unavoidable > 2.0 * self.allowed { -1.0 } else { late / (AIM * self.allowed) - 1.0 };
            tenant.controller.step(STEP, Some(error.min(WORST_ERROR)), 0.0);
            (tenant.answers, tenant.late, tenant.late_anyway) = Default::default();
        }
    }
}

impl TenantTarget {
    fn new() -> Self {
        let controller =
            Box::new(Controller::new(Tuning { kp: 0.02, ki: 0.04, max: 0.8, ..Tuning::default() }));
        Self {
            controller,
            answers: 0.0,
            late: 0.0,
            late_anyway: 0.0,
            unavoidable: Ewma::starting_at(0.0, LATENESS_SMOOTHING),
        }
    }
}
