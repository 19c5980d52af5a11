//! The slots that callers hold, until they complete them or go silent.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use alse_shed::Outcome;
use parking_lot::Mutex;
use prometheus::{IntCounter, Registry, register_int_counter_with_registry};
use tokio::time::Instant;

use crate::Slot;

/// The limit bounds most leases. This bounds those that pass it, as when the gate only observes.
const MAX_OPEN: usize = 100_000;
const DEFAULT_TARGETS: u32 = 10;
const MIN_DEFAULT_TIME: Duration = Duration::from_secs(1);
const EXPIRE_EVERY: Duration = Duration::from_millis(100);

pub struct Leases {
    table: Mutex<Table>,
    expired: IntCounter,
}

#[derive(Default)]
struct Table {
    open: HashMap<u64, Lease>,
    /// Pairs of a lineage and one of its leases.
    by_lineage: BTreeSet<(u64, u64)>,
}

struct Lease {
    slot: Slot,
    lasts: Duration,
    since: Instant,
    if_expired: Outcome,
}

impl Leases {
    pub const OF_A_STREAM: Duration = Duration::from_mins(10);

    pub fn default_time(slot: &Slot) -> Duration {
        (DEFAULT_TARGETS * slot.target()).max(MIN_DEFAULT_TIME)
    }

    pub fn start(registry: &Registry) -> prometheus::Result<Arc<Self>> {
        let expired = register_int_counter_with_registry!(
            "alse_leases_expired_total",
            "Leases that nobody completed.",
            registry
        )?;
        let leases = Arc::new(Self { table: Mutex::default(), expired });
        alse_telemetry::tasks::spawn("lease expiry", expire(Arc::downgrade(&leases)));
        Ok(leases)
    }

    pub fn has_room(&self) -> bool {
        self.table.lock().open.len() < MAX_OPEN
    }

    pub fn open(&self, key: u64, slot: Slot, lasts: Duration, if_expired: Outcome) {
        let table = &mut *self.table.lock();
        table.close(key);
        table.by_lineage.extend(slot.lineage.map(|lineage| (lineage, key)));
        table.open.insert(key, Lease { slot, lasts, since: Instant::now(), if_expired });
    }

    /// These two return false if it is not open.
    pub fn read(&self, key: u64, read: impl FnOnce(&Slot)) -> bool {
        self.table.lock().open.get(&key).map(|lease| read(&lease.slot)).is_some()
    }

    pub fn renew(&self, key: u64, lasts: Duration, change: impl FnOnce(&mut Slot)) -> bool {
        let mut table = self.table.lock();
        let Some(lease) = table.open.get_mut(&key) else { return false };
        (lease.since, lease.lasts) = (Instant::now(), lasts);
        change(&mut lease.slot);
        true
    }

    /// An event is also a sign of life, so the lease's time starts again. This and
    /// [`close_all_of`](Self::close_all_of) touch only the leases that are `allowed`.
    pub fn advance(&self, lineage: u64, phase: usize, allowed: impl Fn(&Slot) -> bool) {
        let table = &mut *self.table.lock();
        for key in table.keys_of(lineage, allowed) {
            table.open.entry(key).and_modify(|lease| {
                lease.slot.move_to(phase);
                (lease.since, lease.lasts) =
                    (Instant::now(), lease.lasts.max(Self::default_time(&lease.slot)));
            });
        }
    }

    pub fn close(&self, key: u64) -> Option<Slot> {
        self.table.lock().close(key)
    }

    pub fn close_all_of(&self, lineage: u64, allowed: impl Fn(&Slot) -> bool) -> Vec<Slot> {
        let table = &mut *self.table.lock();
        table.keys_of(lineage, allowed).into_iter().filter_map(|key| table.close(key)).collect()
    }
}

impl Table {
    fn keys_of(&self, lineage: u64, allowed: impl Fn(&Slot) -> bool) -> Vec<u64> {
        let keys = self.by_lineage.range((lineage, 0)..=(lineage, u64::MAX)).map(|&(_, key)| key);
        keys.filter(|key| allowed(&self.open[key].slot)).collect()
    }

    fn close(&mut self, key: u64) -> Option<Slot> {
        let Lease { slot, .. } = self.open.remove(&key)?;
        if let Some(lineage) = slot.lineage {
            self.by_lineage.remove(&(lineage, key));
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
        for key in overdue {
            let outcome = table.open[&key].if_expired;
            table.close(key).iter_mut().for_each(|slot| slot.set_outcome(outcome));
        }
    }
}
