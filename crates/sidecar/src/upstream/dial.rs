//! Opens connections to a replica.

use std::io;
use std::net::SocketAddr;

use alse_ops::Origin;
use alse_ops::client::{self, Speaking, Stream};

pub(crate) struct Dialer {
    pub address: SocketAddr,
    /// The name that it was found by.
    pub origin: Origin,
}

impl Dialer {
    pub async fn dial(&self, speaking: Speaking) -> io::Result<Stream> {
        let name = self.origin.is_secure.then(|| self.origin.authority.host());
        client::connect(self.address, name, speaking).await
    }
}
