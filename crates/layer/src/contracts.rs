//! Expiring limits that an outside authority has granted tenants. They tighten a tenant's terms, never loosen them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use alse_shed::Terms;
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

#[derive(Default)]
pub struct Contracts {
    has_any: AtomicBool,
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
    }

    pub(crate) fn tighten(&self, now: Duration, tenant: &[u8], terms: Option<&Terms>) -> Option<Terms> {
        let granted = self.has_any.load(Relaxed).then(|| self.granted.read())?;
        let (contract, terms) =
            (granted.get(tenant).filter(|contract| contract.until > now)?, terms.unwrap_or(&Terms::USUAL));
        Some(Terms {
            granted: [contract.requests, contract.tokens],
            max_concurrency: terms.max_concurrency.into_iter().chain(contract.max_concurrency).min(),
            ..*terms
        })
    }
}
