//! Request counters by tenant, for a bounded number of tenants, found without a lock.

use std::sync::OnceLock;

use alse_shed::{Priority, Tenant};
use prometheus::{IntCounter, IntCounterVec};

/// The first tenants seen get labels of their own, and the rest share one.
const LABELS: usize = 128;
const PROBES: usize = 8;
const LONGEST_ID: usize = 64;

/// By priority, and then by whether the request was shed.
struct Counters([[IntCounter; 2]; 4]);

impl Counters {
    fn new(family: &IntCounterVec, tenant: &str) -> Self {
        let counter =
            |priority: Priority, shedded| family.with_label_values(&[tenant, priority.name(), shedded]);
        Self(Priority::ALL.map(|priority| ["false", "true"].map(|shedded| counter(priority, shedded))))
    }
}

pub(crate) struct TenantLabels {
    family: IntCounterVec,
    named: Vec<OnceLock<(Box<[u8]>, Counters)>>,
    unnamed: Counters,
    others: Counters,
}

impl TenantLabels {
    pub fn new(family: IntCounterVec) -> Self {
        Self {
            named: (0..LABELS).map(|_| OnceLock::new()).collect(),
            unnamed: Counters::new(&family, "(none)"),
            others: Counters::new(&family, "(other)"),
            family,
        }
    }

    pub fn count(&self, id: &[u8], tenant: Tenant, priority: Priority, shedded: bool) {
        let counters = match id.len() {
            0 => &self.unnamed,
            1..=LONGEST_ID => self.find_or_claim(id, tenant).unwrap_or(&self.others),
            _ => &self.others,
        };
        counters.0[priority as usize][usize::from(shedded)].inc();
    }

    fn find_or_claim(&self, id: &[u8], tenant: Tenant) -> Option<&Counters> {
        let claim = || (id.into(), Counters::new(&self.family, &String::from_utf8_lossy(id)));
        let mut places =
            (0..PROBES).map(|probe| self.named[(tenant.index() + probe) % LABELS].get_or_init(claim));
        places.find(|(owner, _)| **owner == *id).map(|(_, counters)| counters)
    }
}
