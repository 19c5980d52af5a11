//! Opens TCP connections to the service, and keeps the circuit breaker informed.

use std::io;
use std::time::{Duration, Instant};

use alse_shed::{Breaker, Refusal};
use http::uri::Authority;
use hyper_util::rt::TokioIo;
use prometheus::IntGauge;
use tokio::net::TcpStream;
use tracing::{error, info};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Dialer {
    pub authority: Authority,
    breaker: Breaker,
    circuit_open: IntGauge,
    origin: Instant,
}

impl Dialer {
    pub fn new(authority: Authority, circuit_open: IntGauge) -> Self {
        Self { authority, breaker: Breaker::default(), circuit_open, origin: Instant::now() }
    }

    pub fn check_circuit(&self) -> Result<(), Refusal> {
        self.breaker.check(self.origin.elapsed())
    }

    pub fn is_circuit_open(&self) -> bool {
        self.breaker.is_open()
    }

    pub(super) async fn connect(&self) -> io::Result<TokioIo<TcpStream>> {
        let address = format!("{}:{}", self.authority.host(), self.authority.port_u16().unwrap_or(80));
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await;
        let stream = connected.map_err(io::Error::from).flatten().inspect_err(|error| {
            if self.breaker.unreachable(self.origin.elapsed()) {
                self.circuit_open.set(1);
                error!(upstream = %self.authority, %error, "the upstream stays unreachable: circuit open");
            }
        })?;
        self.note_reached();
        stream.set_nodelay(true)?;
        Ok(TokioIo::new(stream))
    }

    pub(super) fn note_reached(&self) {
        if self.breaker.reached() {
            self.circuit_open.set(0);
            info!(upstream = %self.authority, "the upstream is back: circuit closed");
        }
    }
}
