//! Expiring limits that an outside authority has granted tenants. They tighten a tenant's terms, never loosen them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use alse_shed::Terms;
use arc_swap::ArcSwapOption;
use parking_lot::RwLock;

#[derive(Clone, Copy, Debug, Default)]
pub struct Contract {
    /// Each a second.
    pub requests: Option<f64>,
    pub tokens: Option<f64>,
    pub max_concurrency: Option<u32>,
    /// On the gate's clock.
    pub until: Duration,
}

type Allotment = (HashMap<Box<[u8]>, f64>, Duration);

#[derive(Default)]
pub struct Contracts {
    has_any: AtomicBool,
    allotted: ArcSwapOption<Allotment>,
    granted: RwLock<HashMap<Box<[u8]>, Contract>>,
}

impl Contracts {
    pub const MOST: usize = 10_000;

    /// It replaces the tenant's last. False if there is no room.
    pub fn grant(&self, tenant: &[u8], contract: Contract) -> bool {
        let mut granted = self.granted.write();
        let has_room = granted.len() < Self::MOST || granted.contains_key(tenant);
        if has_room {
            granted.insert(tenant.into(), contract);
            self.has_any.store(true, Relaxed);
        }
        has_room
    }

    /// Returns how many are left.
    pub fn expire(&self, now: Duration) -> usize {
        let mut granted = self.granted.write();
        granted.retain(|_, contract| contract.until > now);
        self.has_any.store(!granted.is_empty(), Relaxed);
        granted.len()
            + self
                .allotted
                .load()
                .iter()
                .filter(|allotted| allotted.1 > now)
                .map(|allotted| allotted.0.len())
                .sum::<usize>()
    }

    /// An allocator's rates, which replace its last and hold beside any contracts.
    pub fn allot(&self, rates: HashMap<Box<[u8]>, f64>, until: Duration) {
        self.allotted.store((!rates.is_empty()).then(|| (rates, until).into()));
    }

    pub(crate) fn tighten(&self, now: Duration, tenant: &[u8], terms: Option<&Terms>) -> Option<Terms> {
        let allotted = self
            .allotted
            .load()
            .as_ref()
            .filter(|allotted| allotted.1 > now)
            .and_then(|allotted| allotted.0.get(tenant).copied());
        let own = self
            .has_any
            .load(Relaxed)
            .then(|| self.granted.read().get(tenant).copied())
            .flatten()
            .filter(|contract| contract.until > now);
        let (contract, terms) =
            (own.or(allotted.map(|_| Contract::default()))?, terms.unwrap_or(&Terms::USUAL));
        Some(Terms {
            granted: [contract.requests.into_iter().chain(allotted).reduce(f64::min), contract.tokens],
            max_concurrency: terms.max_concurrency.into_iter().chain(contract.max_concurrency).min(),
            ..*terms
        })
    }
}
