//! Opens TCP connections to a replica.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) async fn dial(address: SocketAddr) -> io::Result<TokioIo<TcpStream>> {
    let stream = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
    stream.set_nodelay(true)?;
    Ok(TokioIo::new(stream))
}
