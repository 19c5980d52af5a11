//! The values of the `tenant` label. There are few, since each costs a metrics store eight series.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use alse_shed::Priority;
use alse_wire::tenant;
use prometheus::{IntCounter, IntCounterVec};

const MAX_LABELS: usize = 128;
pub(crate) const MAX_LABEL_BYTES: usize = 64;
const SHEDDED: [&str; 2] = ["false", "true"];

/// One tenant's series of `alse_requests_total`, by priority and by whether the request was shed.
pub(crate) struct Label(Box<[[IntCounter; 2]; 4]>);

impl Label {
    fn new(family: &IntCounterVec, name: &str) -> Self {
        let series = |priority: Priority| {
            SHEDDED.map(|shedded| family.with_label_values(&[name, priority.name(), shedded]))
        };
        Self(Priority::ALL.map(series).into())
    }

    pub fn count(&self, priority: Priority, is_shed: bool) {
        self.0[priority as usize][usize::from(is_shed)].inc();
    }
}

pub(crate) struct TenantLabels {
    pub none: Label,
    pub other: Label,
    family: IntCounterVec,
    free: AtomicUsize,
}

impl TenantLabels {
    pub fn new(family: IntCounterVec) -> Self {
        Self {
            none: Label::new(&family, tenant::NONE),
            other: Label::new(&family, tenant::OTHER),
            family,
            free: MAX_LABELS.into(),
        }
    }

    /// None once all are taken.
    pub fn claim(&self, name: &str) -> Option<Label> {
        let take = || self.free.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(1)).is_ok();
        (name.len() <= MAX_LABEL_BYTES && take()).then(|| Label::new(&self.family, name))
    }

    /// Ends the series of the tenant `from`, and starts those of `to` at zero.
    pub fn transfer(&self, _ended: Label, from: &str, to: &str) -> Label {
        for priority in Priority::ALL {
            for shedded in SHEDDED {
                // It fails only if the series is gone already.
                let _ = self.family.remove_label_values(&[from, priority.name(), shedded]);
            }
        }
        Label::new(&self.family, to)
    }
}
