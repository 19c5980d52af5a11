//! Keeps what one core writes off the cache lines that others use.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const LANES: usize = 8;

#[derive(Debug, Default)]
#[repr(align(64))]
pub(crate) struct Apart<T>(T);

impl<T> Deref for Apart<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// Counts that are only ever added up, so that each thread may have its own.
#[derive(Debug, Default)]
pub(crate) struct Lanes<T>(Box<[Apart<T>; LANES]>);

impl<T> Lanes<T> {
    pub fn own(&self) -> &T {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static LANE: usize = THREADS.fetch_add(1, Relaxed) % LANES);
        &self.0[LANE.with(|&lane| lane)]
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(Deref::deref)
    }
}
