//! Opens connections to a replica.

use std::io;
use std::net::SocketAddr;

use alse_config::Origin;
use alse_net::client::{self, Alpn, Stream};

pub(crate) struct Dialer {
    pub address: SocketAddr,
    /// The name that it was found by.
    pub origin: Origin,
}

impl Dialer {
    pub async fn dial(&self, alpn: Alpn) -> io::Result<Stream> {
        let name = self.origin.is_secure.then(|| self.origin.authority.host());
        client::connect(self.address, name, alpn).await
    }
}
