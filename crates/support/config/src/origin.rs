//! Where a service is.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use http::uri::Authority;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub authority: Authority,
    pub is_secure: bool,
}

impl Origin {
    pub fn plain(authority: Authority) -> Self {
        Self { authority, is_secure: false }
    }

    pub fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(if self.is_secure { 443 } else { 80 })
    }

    /// Whether requests sent to it would come back to a listener on `address`.
    pub fn is_at(&self, address: SocketAddr) -> bool {
        let host = self.authority.host().trim_matches(['[', ']']);
        let ip = if host == "localhost" { Ok(Ipv4Addr::LOCALHOST.into()) } else { host.parse::<IpAddr>() };
        self.port() == address.port()
            && ip.is_ok_and(|ip| ip == address.ip() || (ip.is_loopback() && address.ip().is_unspecified()))
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}://{}", if self.is_secure { "https" } else { "http" }, self.authority)
    }
}
