//! Tells a retry from new demand by its request id.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const IDS_REMEMBERED: usize = 1 << 16;

/// Only refused ids count, because one id often travels with all the calls that a request fans out into.
/// A new id takes the place of an old one, so memory is fixed.
pub(crate) struct RefusedIds {
    hasher: RandomState,
    marks: Box<[AtomicU32]>,
}

impl RefusedIds {
    pub fn new() -> Self {
        Self { hasher: RandomState::new(), marks: (0..IDS_REMEMBERED).map(|_| AtomicU32::new(0)).collect() }
    }

    /// Whether `id` was refused before. It is remembered if it `is_refused` now.
    pub fn repeats(&self, id: &[u8], is_refused: bool) -> bool {
        !id.is_empty() && {
            let hash = self.hasher.hash_one(id);
            let (place, mark) = (&self.marks[hash as usize % IDS_REMEMBERED], (hash >> 32) as u32 | 1);
            mark == if is_refused { place.swap(mark, Relaxed) } else { place.load(Relaxed) }
        }
    }
}
