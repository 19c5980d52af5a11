//! What each tenant's requests cost, over what an average served request does. It takes no lock.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::{Permit, Tenant};

/// The weight of one request in its tenant's cost, and in a mean over all tenants.
const TENANT_BLEND: f32 = 1.0 / 64.0;
const MEAN_BLEND: f32 = 1.0 / 256.0;
const RANGE: (f32, f32) = (0.01, 100.0);

#[derive(Debug)]
pub(crate) struct Costs {
    tenants: Box<[Average]>,
    /// Of the costs that routes declare, with 1 for any other request.
    declared: Average,
    tokens: Average,
}

/// A lost update under a race costs one sample, which is cheaper than a retry loop.
#[derive(Debug)]
struct Average(AtomicU32);

impl Average {
    fn new(value: f32) -> Self {
        Self(value.to_bits().into())
    }

    fn get(&self) -> f32 {
        f32::from_bits(self.0.load(Relaxed))
    }

    /// From zero, it starts at its first sample.
    fn add(&self, sample: f32, blend: f32) -> f32 {
        let old = self.get();
        let new = if old == 0.0 { sample } else { old + blend * (sample - old) };
        if new != old {
            self.0.store(new.to_bits(), Relaxed);
        }
        new
    }
}

impl Costs {
    pub fn new() -> Self {
        let tenants = (0..Tenant::SHARES).map(|_| Average::new(1.0)).collect();
        Self { tenants, declared: Average::new(1.0), tokens: Average::new(0.0) }
    }

    pub fn of(&self, tenant: Tenant) -> f64 {
        self.tenants[tenant.index()].get().into()
    }

    /// `held` is its time in a slot over the mean, if that is known. A cost that its route declares comes first.
    pub fn charge_time(&self, permit: &Permit, held: Option<f32>) {
        let mean = self.declared.add(permit.cost.unwrap_or(1.0), MEAN_BLEND);
        if let Some(cost) = permit.cost.map(|cost| cost / mean).or(held) {
            self.charge(permit.tenant, cost);
        }
    }

    pub fn charge_tokens(&self, permit: &Permit) {
        let tokens = permit.tokens.max(1) as f32;
        self.charge(permit.tenant, tokens / self.tokens.add(tokens, MEAN_BLEND));
    }

    fn charge(&self, tenant: Tenant, cost: f32) {
        self.tenants[tenant.index()].add(cost.clamp(RANGE.0, RANGE.1), TENANT_BLEND);
    }
}
