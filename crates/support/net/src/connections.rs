//! Bounds the number of client connections.
//!
//! At the bound, those longest without a request make way for newcomers. A client that never finishes its
//! headers is among them, so no number of such clients keeps others out.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

/// Longer than cloud load balancers keep a connection idle, so that they close first and lose no request.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_mins(11);
/// This share of the bound is freed at once, so that the search is not repeated for each newcomer.
const EVICTED_AT_ONCE: usize = 50;

pub(crate) struct Connection {
    /// Cancelled when the connection is to be closed for being idle.
    pub evicted: CancellationToken,
    pub peer: IpAddr,
    /// Its next answer is its last. Asking a token would take a lock.
    is_closing: AtomicBool,
    origin: Instant,
    requests: AtomicU32,
    last_used_micros: AtomicU64,
}

/// Marks a request as under way.
pub(crate) struct Busy(Arc<Connection>);

impl Connection {
    pub fn busy(self: &Arc<Self>) -> Busy {
        self.requests.fetch_add(1, Relaxed);
        Busy(Arc::clone(self))
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing.load(Relaxed)
    }

    fn idle_since(&self) -> Option<Instant> {
        let last_used = self.origin + Duration::from_micros(self.last_used_micros.load(Relaxed));
        (self.requests.load(Relaxed) == 0).then_some(last_used)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.last_used_micros.store(self.0.origin.elapsed().as_micros() as u64, Relaxed);
        self.0.requests.fetch_sub(1, Relaxed);
    }
}

pub(crate) struct Connections {
    most: usize,
    /// One that is referenced only from here has closed.
    open: Vec<Arc<Connection>>,
}

impl Connections {
    pub fn new(most: usize) -> Self {
        Self { most, open: Vec::new() }
    }

    /// None if the bound is reached and every connection has a request under way.
    pub fn add(&mut self, peer: IpAddr) -> Option<Arc<Connection>> {
        if self.open.len() >= self.most {
            self.make_room();
        }
        (self.open.len() < self.most).then(|| {
            let (evicted, is_closing, requests, last_used_micros) = Default::default();
            let connection = Arc::new(Connection {
                evicted,
                peer,
                is_closing,
                origin: Instant::now(),
                requests,
                last_used_micros,
            });
            self.open.push(Arc::clone(&connection));
            connection
        })
    }

    /// Evicts those idle for `longer_than`, and returns how many are left.
    pub fn close_idle(&mut self, longer_than: Duration) -> usize {
        self.evict(|since| since.elapsed() > longer_than);
        self.open.len()
    }

    pub fn close_after_answering(&self) {
        self.open.iter().for_each(|connection| connection.is_closing.store(true, Relaxed));
    }

    fn make_room(&mut self) {
        if self.close_idle(IDLE_TIMEOUT) >= self.most {
            let mut idle: Vec<Instant> =
                self.open.iter().filter_map(|connection| connection.idle_since()).collect();
            idle.sort_unstable();
            if let Some(&newest) = idle.iter().take(self.most.div_ceil(EVICTED_AT_ONCE)).next_back() {
                self.evict(|since| since <= newest);
            }
        }
    }

    fn evict(&mut self, is_stale: impl Fn(Instant) -> bool) {
        self.open.retain(|connection| {
            let goes = Arc::strong_count(connection) == 1 || connection.idle_since().is_some_and(&is_stale);
            if goes {
                connection.is_closing.store(true, Relaxed);
                connection.evicted.cancel();
            }
            !goes
        });
    }
}
