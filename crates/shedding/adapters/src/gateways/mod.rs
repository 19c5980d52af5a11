//! The gate inside Envoy and nginx. `docs/guides/gateways.md` is the manual.

mod checks;
mod envoy;
mod nginx;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use alse_gate::{Gate, Leases};
use axum::Router;
use http::HeaderName;
use prometheus::Registry;

use self::checks::AccessLog;
pub use self::envoy::xds::Xds;
pub use self::nginx::log_entry;

/// Tells the rest of a gateway that the gate has seen a request, and names its lease if it has one.
const CHECKED: HeaderName = HeaderName::from_static("x-alse-checked");
/// A client of unknown address is in no trusted network.
const UNKNOWN_PEER: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

#[derive(Clone)]
pub struct Gateways {
    pub xds: Arc<Xds>,
    gate: Gate,
    leases: Arc<Leases>,
    log: Arc<AccessLog>,
}

impl Gateways {
    pub fn new(gate: Gate, leases: Arc<Leases>, registry: &Registry) -> prometheus::Result<Self> {
        let (xds, log) = (Xds::new(&gate.policy(), registry)?.into(), AccessLog::new(registry)?.into());
        Ok(Self { xds, gate, leases, log })
    }

    pub fn routes(&self) -> Router {
        envoy::routes(self).merge(nginx::routes(self))
    }
}
