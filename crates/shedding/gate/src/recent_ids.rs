//! Remembers ids in fixed memory and without a lock. A new id takes the place of an old one.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const IDS_REMEMBERED: usize = 1 << 16;

/// Ids must be secret hashes already.
pub(crate) struct RecentIds(Box<[AtomicU32]>);

impl RecentIds {
    pub fn new() -> Self {
        Self((0..IDS_REMEMBERED).map(|_| AtomicU32::new(0)).collect())
    }

    pub fn contains(&self, id: u64) -> bool {
        let (place, mark) = self.place(id);
        place.load(Relaxed) == mark
    }

    /// Returns whether it was there before.
    pub fn insert(&self, id: u64) -> bool {
        let (place, mark) = self.place(id);
        place.swap(mark, Relaxed) == mark
    }

    fn place(&self, id: u64) -> (&AtomicU32, u32) {
        (&self.0[id as usize % IDS_REMEMBERED], (id >> 32) as u32 | 1)
    }
}
