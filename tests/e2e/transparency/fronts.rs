//! What stands in front of the service: `alse proxy`, or a gateway that asks `alse gate`.

use std::net::SocketAddr;
use std::path::Path;

use alse_testkit::{Daemon, Server, gateway_config, start_gateway};

use crate::Setup;
use crate::services::Service;

#[derive(Clone, Copy, PartialEq)]
pub enum Front {
    /// With TLS towards the client, and towards the service.
    Proxy(bool, bool),
    /// A file in `deploy`.
    Gateway(&'static str),
}

pub struct RunningFront {
    pub address: SocketAddr,
    pub alse: Daemon,
    pub gateway: Option<Server>,
}

impl Front {
    pub fn is_nginx(self) -> bool {
        matches!(self, Self::Gateway(name) if name.starts_with("nginx"))
    }

    pub fn tls(self) -> (bool, bool) {
        match self {
            Self::Proxy(to_client, to_service) => (to_client, to_service),
            Self::Gateway(_) => (false, false),
        }
    }
}

impl RunningFront {
    /// `keys` is the folder of the certificates.
    pub async fn start(Setup(front, service): Setup, replicas: &[SocketAddr], keys: &Path) -> Self {
        // To compare with another build, such as the last release.
        let binary = std::env::var("ALSE").unwrap_or_else(|_| env!("CARGO_BIN_EXE_alse").into());
        // Nothing is shed for being slow, however busy the machine.
        let policy = "target_p95 = '10min'\ntenant.blocked.min_shed = 1";
        let Front::Gateway(name) = front else {
            let (to_client, to_service) = front.tls();
            let scheme = if to_service { "https" } else { "http" };
            let upstreams: Vec<_> = replicas.iter().map(|replica| format!("{scheme}://{replica}")).collect();
            let protocol = if service == Service::Node && to_service { "http2" } else { "auto" };
            let listeners = if to_client { "['proxy']" } else { "[]" };
            let [cert, key, ca] = ["site.pem", "site.key", "ca.pem"].map(|name| keys.join(name));
            let config = format!(
                "upstream_protocol = '{protocol}'\n[gate]\n{policy}
                 [security.tls]\ncert = {cert:?}\nkey = {key:?}\nca = {ca:?}\nlisteners = {listeners}"
            );
            let alse = Daemon::balancing(&binary, &upstreams, &config).await;
            return Self { address: alse.address, alse, gateway: None };
        };
        let (alse, mut config) = (Daemon::deciding(&binary, policy).await, gateway_config(name));
        if service == Service::Grpc {
            // As nginx.conf says to.
            config = config.replace(" backlog=", " http2 backlog=");
        }
        let gateway = start_gateway(&config, alse.address, replicas).await;
        Self { address: gateway.address, alse, gateway: Some(gateway) }
    }
}
