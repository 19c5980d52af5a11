//! The slots that callers hold, until they complete them or go silent.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use alse_layer::Slot;
use alse_shed::Outcome;
use parking_lot::Mutex;
use prometheus::{IntCounter, Registry, register_int_counter_with_registry};
use tokio::time::Instant;

/// The limit bounds most leases. This bounds those that pass it, as when the gate only observes.
const MOST_OPEN: usize = 100_000;
const EXPIRE_EVERY: Duration = Duration::from_millis(100);

pub(super) struct Leases {
    table: Mutex<Table>,
    expired: IntCounter,
}

#[derive(Default)]
struct Table {
    open: HashMap<u64, Lease>,
    /// The newest open lease of each lineage.
    by_lineage: HashMap<u64, u64>,
}

struct Lease {
    slot: Slot,
    lineage: Option<u64>,
    lasts: Duration,
    since: Instant,
}

impl Leases {
    pub fn start(registry: &Registry) -> prometheus::Result<Arc<Self>> {
        let expired = register_int_counter_with_registry!(
            "alse_leases_expired_total",
            "Leases that nobody completed.",
            registry
        )?;
        let leases = Arc::new(Self { table: Mutex::default(), expired });
        tokio::spawn(expire(Arc::downgrade(&leases)));
        Ok(leases)
    }

    pub fn has_room(&self) -> bool {
        self.table.lock().open.len() < MOST_OPEN
    }

    pub fn open(&self, key: u64, slot: Slot, lineage: Option<u64>, lasts: Duration) {
        let table = &mut *self.table.lock();
        table.close(key);
        table.by_lineage.extend(lineage.map(|lineage| (lineage, key)));
        table.open.insert(key, Lease { slot, lineage, lasts, since: Instant::now() });
    }

    /// False if it is not open.
    pub fn renew(&self, key: u64, lasts: Duration, change: impl FnOnce(&mut Slot)) -> bool {
        let mut table = self.table.lock();
        let Some(lease) = table.open.get_mut(&key) else { return false };
        (lease.since, lease.lasts) = (Instant::now(), lasts);
        change(&mut lease.slot);
        true
    }

    /// An event is also a sign of life, so the lease's time starts again.
    pub fn advance(&self, lineage: u64, phase: usize) {
        let Table { open, by_lineage } = &mut *self.table.lock();
        if let Some(lease) = by_lineage.get(&lineage).and_then(|key| open.get_mut(key)) {
            lease.slot.move_to(phase);
            (lease.since, lease.lasts) =
                (Instant::now(), lease.lasts.max(super::LEASE_TARGETS * lease.slot.target()));
        }
    }

    pub fn close(&self, key: u64) -> Option<Slot> {
        self.table.lock().close(key)
    }

    pub fn close_of(&self, lineage: u64) -> Option<Slot> {
        let table = &mut *self.table.lock();
        table.close(*table.by_lineage.get(&lineage)?)
    }
}

impl Table {
    fn close(&mut self, key: u64) -> Option<Slot> {
        let Lease { slot, lineage, .. } = self.open.remove(&key)?;
        if let Some(lineage) = lineage.filter(|lineage| self.by_lineage.get(lineage) == Some(&key)) {
            self.by_lineage.remove(&lineage);
        }
        Some(slot)
    }
}

async fn expire(weak: Weak<Leases>) {
    loop {
        tokio::time::sleep(EXPIRE_EVERY).await;
        let Some(leases) = weak.upgrade() else { return };
        let (table, now) = (&mut *leases.table.lock(), Instant::now());
        let overdue: Vec<u64> = table
            .open
            .iter()
            .filter(|(_, lease)| lease.since + lease.lasts <= now)
            .map(|(&key, _)| key)
            .collect();
        leases.expired.inc_by(overdue.len() as u64);
        // The caller may have crashed, which says nothing of the service.
        overdue
            .into_iter()
            .filter_map(|key| table.close(key))
            .for_each(|mut slot| slot.set_outcome(Outcome::Ignore));
    }
}
