//! The allocator's metrics.

use prometheus::{
    IntGauge, IntGaugeVec, Registry, register_int_gauge_vec_with_registry, register_int_gauge_with_registry,
};

use crate::Plan;

pub(crate) struct Gauges {
    pub is_leader: IntGauge,
    pub pool: IntGauge,
    granted: IntGaugeVec,
    needed: IntGaugeVec,
}

impl Gauges {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let by_region =
            |name: &str, help: &str| register_int_gauge_vec_with_registry!(name, help, &["region"], registry);
        Ok(Self {
            is_leader: register_int_gauge_with_registry!(
                "alse_allocator_leader",
                "1 while this process grants.",
                registry
            )?,
            pool: register_int_gauge_with_registry!(
                "alse_allocator_pool_replicas",
                "The size of the pool.",
                registry
            )?,
            granted: by_region("alse_allocator_granted_replicas", "A region's newest grant.")?,
            needed: by_region("alse_allocator_needed_replicas", "What a region needs, now or soon.")?,
        })
    }

    pub fn show(&self, plan: &Plan) {
        self.is_leader.set(1);
        for (region, row) in &plan.regions {
            self.granted.with_label_values(&[region]).set(row.granted.into());
            self.needed.with_label_values(&[region]).set(row.needed_now.max(row.needed_soon).into());
        }
    }
}
