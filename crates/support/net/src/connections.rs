//! Accepts a listener's connections, and bounds their number and their idle time.
//!
//! At the bound, those longest without a request make way for newcomers. A client that never finishes its
//! headers is among them, so no number of such clients keeps others out.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use prometheus::IntGauge;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Interval, interval};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::accept::{Acceptor, is_out_of_descriptors};

/// Longer than cloud load balancers keep a connection idle, so that they close first and lose no request.
const IDLE_TIMEOUT: Duration = Duration::from_mins(11);
/// Time for an idle connection to say goodbye.
pub const IDLE_GRACE: Duration = Duration::from_millis(250);
/// A client that acknowledges nothing for this long, being gone or not reading, is disconnected.
pub const UNRESPONSIVE_AFTER: Duration = Duration::from_secs(60);
const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// This share of the bound is freed at once, so that the search is not repeated for each newcomer.
const EVICTED_AT_ONCE: usize = 50;

pub struct Connection {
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
pub struct Busy(Arc<Connection>);

impl Connection {
    pub fn busy(self: &Arc<Self>) -> Busy {
        self.requests.fetch_add(1, Relaxed);
        Busy(Arc::clone(self))
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing.load(Relaxed)
    }

    pub fn is_busy(&self) -> bool {
        self.idle_since().is_none()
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

pub struct Bounds {
    pub most: usize,
    /// None leaves it to the idle time-out, since load balancers and browsers connect ahead of need.
    pub first_request_within: Option<Duration>,
}

pub struct Connections {
    /// None once it drains.
    acceptor: Option<Acceptor>,
    bounds: Bounds,
    /// One that is referenced only from here has closed.
    open: Vec<Arc<Connection>>,
    gauge: Option<IntGauge>,
    sweeps: Interval,
    /// Since the last sweep.
    turned_away: u64,
}

impl Connections {
    pub fn new(listener: TcpListener, bounds: Bounds, gauge: Option<IntGauge>) -> Self {
        let (acceptor, sweeps) = (Some(Acceptor::new(listener)), interval(SWEEP_EVERY));
        Self { acceptor, bounds, open: Vec::new(), gauge, sweeps, turned_away: 0 }
    }

    /// It may be dropped, and called again. Idle connections are closed only while it is awaited.
    pub async fn accept(&mut self) -> (TcpStream, Arc<Connection>) {
        while let Some(acceptor) = &mut self.acceptor {
            tokio::select! {
                _ = self.sweeps.tick() => self.sweep(),
                accepted = acceptor.accept() => match accepted {
                    Ok((stream, peer)) => match self.add(peer.ip().to_canonical()) {
                        Some(connection) if tune(&stream).is_ok() => return (stream, connection),
                        // Its client has already gone.
                        Some(_) => {}
                        None => self.turned_away += 1,
                    },
                    Err(error) if is_out_of_descriptors(&error) => self.close_idle(IDLE_GRACE),
                    // The acceptor has logged it.
                    Err(_) => {}
                },
            }
        }
        std::future::pending().await
    }

    pub fn close_idle(&mut self, longer_than: Duration) {
        self.evict(|_, since| since.elapsed() > longer_than);
    }

    /// Stops listening, and makes each connection's next answer its last.
    pub fn drain(&mut self) {
        self.open.iter().for_each(|connection| connection.is_closing.store(true, Relaxed));
        self.acceptor = None;
    }

    fn sweep(&mut self) {
        let while_unused = self.bounds.first_request_within.unwrap_or(IDLE_TIMEOUT);
        self.evict(|connection, since| {
            since.elapsed() > if since == connection.origin { while_unused } else { IDLE_TIMEOUT }
        });
        self.gauge.iter().for_each(|gauge| gauge.set(self.open.len() as i64));
        if let count @ 1.. = std::mem::take(&mut self.turned_away) {
            warn!(
                count,
                most = self.bounds.most,
                "new connections were closed, since all that are allowed are busy"
            );
        }
    }

    /// None if the bound is reached and every connection has a request under way.
    fn add(&mut self, peer: IpAddr) -> Option<Arc<Connection>> {
        if self.open.len() >= self.bounds.most {
            self.make_room();
        }
        (self.open.len() < self.bounds.most).then(|| {
            let (evicted, is_closing, requests, last_used_micros) = Default::default();
            let origin = Instant::now();
            let connection =
                Arc::new(Connection { evicted, peer, is_closing, origin, requests, last_used_micros });
            self.open.push(Arc::clone(&connection));
            connection
        })
    }

    fn make_room(&mut self) {
        self.close_idle(IDLE_TIMEOUT);
        if self.open.len() >= self.bounds.most {
            let mut idle: Vec<Instant> =
                self.open.iter().filter_map(|connection| connection.idle_since()).collect();
            idle.sort_unstable();
            if let Some(&newest) = idle.iter().take(self.bounds.most.div_ceil(EVICTED_AT_ONCE)).next_back() {
                self.evict(|_, since| since <= newest);
            }
        }
    }

    fn evict(&mut self, is_stale: impl Fn(&Connection, Instant) -> bool) {
        self.open.retain(|connection| {
            let goes = Arc::strong_count(connection) == 1
                || connection.idle_since().is_some_and(|since| is_stale(connection, since));
            if goes {
                connection.is_closing.store(true, Relaxed);
                connection.evicted.cancel();
            }
            !goes
        });
    }
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(stream);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(UNRESPONSIVE_AFTER))?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(UNRESPONSIVE_AFTER))?;
    stream.set_nodelay(true)
}
