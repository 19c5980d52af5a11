//! What a user tells the proxy.

use std::time::Duration;

use alse_config::Origin;
use http::HeaderName;
use http::uri::PathAndQuery;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UpstreamProtocol {
    /// HTTP/2 for gRPC, and HTTP/1.1 for the rest.
    #[default]
    Auto,
    Http1,
    /// With prior knowledge. Upgrades still use HTTP/1.1, which alone has them.
    Http2,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// A name stands for all of its addresses. With none, the host adds replicas, and requests wait for the first.
    pub upstreams: Vec<Origin>,
    pub health_check: Option<PathAndQuery>,
    pub warm_up: Option<PathAndQuery>,
    pub warm_up_requests: u32,
    /// A new replica's share of requests rises to a full one over this long.
    pub slow_start: Duration,
    pub upstream_protocol: UpstreamProtocol,
    /// The longest wait for a response's headers, not counting time spent waiting for the client.
    pub upstream_timeout: Duration,
    pub drain_timeout: Duration,
    pub max_connections: usize,
    pub snapshot_bytes: u64,
    /// Request headers that are no credentials, beside the usual ones.
    pub snapshot_ignores: Vec<HeaderName>,
}

impl Settings {
    pub fn new(upstreams: Vec<Origin>) -> Self {
        Self {
            upstreams,
            health_check: None,
            warm_up: None,
            warm_up_requests: 100,
            slow_start: Duration::from_secs(10),
            upstream_protocol: UpstreamProtocol::Auto,
            upstream_timeout: Duration::from_mins(5),
            // Kubernetes kills a pod 30 s after SIGTERM.
            drain_timeout: Duration::from_secs(25),
            max_connections: 20_000,
            snapshot_bytes: 32 << 20,
            snapshot_ignores: Vec::new(),
        }
    }
}
