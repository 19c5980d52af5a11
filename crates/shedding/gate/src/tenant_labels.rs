//! Request counters by tenant, for a bounded number of tenants, found without a lock.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use alse_shed::{Priority, Tenant};
use alse_wire::demand::Class;
use prometheus::{IntCounter, IntCounterVec};

use crate::demand::Total;

/// The label of requests that name no tenant.
pub const NO_TENANT: &str = "(none)";
/// The first tenants seen get labels of their own, and the rest share one.
const LABELS: usize = 128;
const PROBES: usize = 8;
const MAX_ID_BYTES: usize = 64;

pub(crate) struct Counters {
    /// By whether the request was shed.
    pub requests: [IntCounter; 2],
    /// By whether it was a retry, and then the same.
    pub demand: [[Total; 2]; 2],
    /// By a contract.
    pub held_back: Total,
}

struct Label {
    name: String,
    by_priority: Box<[Counters; 4]>,
}

impl Label {
    fn new(family: &IntCounterVec, name: &str) -> Self {
        let counters = |priority: Priority| Counters {
            requests: ["false", "true"]
                .map(|shedded| family.with_label_values(&[name, priority.name(), shedded])),
            demand: Default::default(),
            held_back: Total::default(),
        };
        Self { name: name.to_owned(), by_priority: Box::new(Priority::ALL.map(counters)) }
    }
}

pub(crate) struct TenantLabels {
    family: IntCounterVec,
    named: Vec<OnceLock<(Box<[u8]>, Label)>>,
    unnamed: Label,
    others: Label,
}

impl TenantLabels {
    pub fn new(family: IntCounterVec) -> Self {
        Self {
            named: (0..LABELS).map(|_| OnceLock::new()).collect(),
            unnamed: Label::new(&family, NO_TENANT),
            others: Label::new(&family, "(other)"),
            family,
        }
    }

    pub fn of(&self, id: &[u8], tenant: Tenant, priority: Priority) -> &Counters {
        let label = match id.len() {
            0 => &self.unnamed,
            1..=MAX_ID_BYTES => self.find_or_claim(id, tenant).unwrap_or(&self.others),
            _ => &self.others,
        };
        &label.by_priority[priority as usize]
    }

    /// Those that have had any demand.
    pub fn classes(&self) -> Vec<Class> {
        let mut classes = Vec::new();
        for label in self.labels() {
            for (priority, counters) in Priority::ALL.iter().zip(&*label.by_priority) {
                for (is_retry, totals) in [false, true].into_iter().zip(&counters.demand) {
                    let [served, refused] = totals.each_ref().map(Total::read);
                    if served.requests + refused.requests > 0 {
                        let (tenant, priority) = (label.name.clone(), priority.name().to_owned());
                        classes.push(Class { tenant, priority, is_retry, served, refused });
                    }
                }
            }
        }
        classes
    }

    /// Retries aside.
    pub fn wanted(&self) -> BTreeMap<String, u64> {
        let wanted = |counters: &Counters| {
            counters.demand[0]
                .iter()
                .chain([&counters.held_back])
                .map(|total| total.read().requests)
                .sum::<u64>()
        };
        self.labels().map(|label| (label.name.clone(), label.by_priority.iter().map(wanted).sum())).collect()
    }

    fn labels(&self) -> impl Iterator<Item = &Label> {
        self.named.iter().filter_map(|place| Some(&place.get()?.1)).chain([&self.unnamed, &self.others])
    }

    fn find_or_claim(&self, id: &[u8], tenant: Tenant) -> Option<&Label> {
        let claim = || (id.into(), Label::new(&self.family, &String::from_utf8_lossy(id)));
        let mut places =
            (0..PROBES).map(|probe| self.named[(tenant.index() + probe) % LABELS].get_or_init(claim));
        places.find(|(owner, _)| **owner == *id).map(|(_, label)| label)
    }
}
