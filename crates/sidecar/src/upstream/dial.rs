//! Opens connections to a replica.

use std::io;
use std::net::SocketAddr;

use alse_ops::client::{self, Speaking, Stream};
use alse_ops::values::Origin;
use hyper_util::rt::TokioIo;

pub(crate) struct Dialer {
    pub address: SocketAddr,
    /// The name that it was found by.
    pub origin: Origin,
}

impl Dialer {
    pub async fn dial(&self, speaking: Speaking) -> io::Result<TokioIo<Stream>> {
        let name = self.origin.is_secure.then(|| self.origin.authority.host());
        client::connect(self.address, name, speaking).await.map(TokioIo::new)
    }
}
