//! Sends each request to the replica with the fewest in flight.

mod health_checks;
mod names;
mod replica;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use alse_config::Origin;
use alse_shed::{Breaker, Refusal};
use http::{Request, Response};
use parking_lot::RwLock;
use prometheus::{IntGauge, Registry, register_int_gauge_with_registry};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};
use tracing::{error, info};

pub(crate) use self::replica::InFlight;
use self::replica::Replica;
pub use self::replica::ReplicaStatus;
use crate::failure::Failure;
use crate::upload::Upload;
use crate::upstream::Download;
use crate::{Settings, headers};

const MAX_HELD: usize = 10_000;
const DRAIN_POLL_EVERY: Duration = Duration::from_millis(20);

pub struct Balancer {
    pub(crate) settings: Settings,
    replicas: RwLock<Vec<Arc<Replica>>>,
    /// Rotates, so that ties do not all go to the first.
    turn: AtomicUsize,
    breaker: Breaker,
    circuit_open: IntGauge,
    came_up: Notify,
    is_wanted: Notify,
    room_to_hold: Semaphore,
    origin: Instant,
}

impl Balancer {
    pub(crate) fn new(settings: Settings, registry: &Registry) -> prometheus::Result<Arc<Self>> {
        let (replicas, turn, breaker, came_up, is_wanted) = Default::default();
        let circuit_open = register_int_gauge_with_registry!(
            "alse_circuit_open",
            "1 while the upstream stays unreachable.",
            registry
        )?;
        let (room_to_hold, origin) = (Semaphore::new(MAX_HELD), Instant::now());
        Ok(Arc::new(Self {
            settings,
            replicas,
            turn,
            breaker,
            circuit_open,
            came_up,
            is_wanted,
            room_to_hold,
            origin,
        }))
    }

    /// It gets requests once it is healthy and warm.
    pub fn add(self: &Arc<Self>, address: SocketAddr) {
        self.insert(
            Origin::plain(address.to_string().parse().expect("an address is an authority")),
            address,
            false,
        );
    }

    /// Sends it no more requests, and returns when it has finished its own or the drain has timed out.
    pub async fn drain(&self, address: SocketAddr) {
        let leaving = self.remove(|replica| replica.upstream.dialer.address == address);
        let finished = async {
            while leaving.iter().any(|replica| replica.status().in_flight > 0) {
                sleep(DRAIN_POLL_EVERY).await;
            }
        };
        let _ = timeout(self.settings.drain_timeout, finished).await;
    }

    pub fn replicas(&self) -> Vec<ReplicaStatus> {
        self.replicas.read().iter().map(|replica| replica.status()).collect()
    }

    /// Requests that wait because no replica is in service.
    pub fn held(&self) -> u32 {
        (MAX_HELD - self.room_to_hold.available_permits()) as u32
    }

    /// Returns when a request has been held since the last call.
    pub async fn until_wanted(&self) {
        self.is_wanted.notified().await;
    }

    pub fn is_circuit_open(&self) -> bool {
        self.breaker.is_open()
    }

    pub(crate) fn check_circuit(&self) -> Result<(), Refusal> {
        if self.breaker.is_failing() { self.breaker.check(self.now()) } else { Ok(()) }
    }

    /// Whether the host adds the replicas, and none is in service.
    pub(crate) fn is_awaiting_replica(&self) -> bool {
        self.settings.upstreams.is_empty() && !self.replicas.read().iter().any(|replica| replica.is_up())
    }

    pub(crate) async fn hold(&self) -> Result<(), Failure> {
        let _place = self.room_to_hold.try_acquire().map_err(|_| Failure::TimedOut)?;
        self.is_wanted.notify_one();
        let waiting = async {
            loop {
                let came_up = self.came_up.notified();
                if !self.is_awaiting_replica() {
                    break;
                }
                came_up.await;
            }
        };
        timeout(self.settings.upstream_timeout, waiting).await.map_err(|_| Failure::TimedOut)
    }

    /// A replica that cannot be reached is taken out of service, and the request goes to another.
    pub(crate) async fn send(&self, request: &mut Request<Upload>) -> Result<Response<Download>, Failure> {
        if self.is_awaiting_replica() {
            Box::pin(self.hold()).await?;
        }
        let mut chosen = self.choose().ok_or_else(|| io::Error::other("it has no address"))?;
        headers::address(request, self.settings.upstream_protocol, &chosen.0.upstream.dialer.origin);
        loop {
            let failure = match chosen.0.upstream.send(request).await {
                Ok(mut response) => {
                    self.note_reached();
                    response.body_mut().in_flight = Some(chosen);
                    return Ok(response);
                }
                Err(failure @ Failure::Unreachable(_)) => failure,
                Err(failure) => return Err(failure),
            };
            chosen.0.set_down();
            let Some(next) = self.choose().filter(|next| next.0.is_up()) else {
                if self.breaker.unreachable(self.now()) {
                    self.circuit_open.set(1);
                    error!(error = %failure, "the upstream stays unreachable: circuit open");
                }
                return Err(failure);
            };
            chosen = next;
        }
    }

    pub(crate) fn close_idle(&self) {
        self.replicas.read().iter().for_each(|replica| replica.upstream.close_idle());
    }

    /// With none in service it tries any, since the health check may be what is broken.
    fn choose(&self) -> Option<InFlight> {
        let replicas = self.replicas.read();
        if let [] | [_] = replicas[..] {
            return replicas.first().map(InFlight::new);
        }
        let (now, (later, first)) =
            (self.now(), replicas.split_at(self.turn.fetch_add(1, Relaxed) % replicas.len()));
        let loads =
            first.iter().chain(later).map(|replica| (replica, replica.load(now, self.settings.slow_start)));
        loads.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(replica, _)| InFlight::new(replica))
    }

    fn insert(self: &Arc<Self>, name: Origin, address: SocketAddr, is_warm: bool) {
        let mut replicas = self.replicas.write();
        if replicas.iter().all(|replica| replica.upstream.dialer.address != address) {
            let replica = Arc::new(Replica::new(name, address));
            if is_warm {
                replica.set_up(Duration::ZERO);
            }
            let checks = Arc::clone(self).check_health(Arc::clone(&replica));
            tokio::spawn(replica.removed.clone().run_until_cancelled_owned(checks));
            replicas.push(replica);
        }
    }

    fn remove(&self, leaves: impl Fn(&Replica) -> bool) -> Vec<Arc<Replica>> {
        let mut replicas = self.replicas.write();
        replicas
            .extract_if(.., |replica| leaves(replica))
            .inspect(|replica| replica.removed.cancel())
            .collect()
    }

    fn note_reached(&self) {
        if self.breaker.reached() {
            self.circuit_open.set(0);
            info!("the upstream is back: circuit closed");
        }
    }

    fn now(&self) -> Duration {
        self.origin.elapsed()
    }
}
