//! Opens connections to a replica.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use alse_config::Origin;
use alse_net::client::{self, Alpn, CONNECT_TIMEOUT};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{sleep, timeout};
use tokio_util::either::Either;

/// A silent host is given up after about ten seconds. An HTTP/2 ping would tell as much, but gRPC servers close a
/// connection that pings more often than every five minutes.
const KEEP_ALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(4))
    .with_interval(Duration::from_secs(2))
    .with_retries(3);
const ACKNOWLEDGED_WITHIN: Duration = Duration::from_secs(10);
const RETRY_FULL_BACKLOG_EVERY: Duration = Duration::from_millis(10);

pub(crate) type Stream = Either<client::Stream, UnixStream>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

/// What a connection is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Requests that fit in the service's socket buffer.
    Http1,
    /// Uploads and tunnels, which a busy service may leave unread for long. Linux cannot be told to bear with that
    /// and yet give up on data that a vanished host never acknowledges.
    Http1Bulk,
    Http2,
}

pub(crate) struct Dialer {
    pub address: Address,
    /// The name that it was found by.
    pub origin: Origin,
}

impl Address {
    pub fn tcp(&self) -> Option<SocketAddr> {
        if let Self::Tcp(address) = self { Some(*address) } else { None }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

impl serde::Serialize for Address {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Dialer {
    pub async fn dial(&self, purpose: Purpose) -> io::Result<Stream> {
        let address = match &self.address {
            Address::Tcp(address) => *address,
            Address::Unix(path) => {
                return timeout(CONNECT_TIMEOUT, connect_unix(path)).await?.map(Either::Right);
            }
        };
        let name = self.origin.is_secure.then(|| self.origin.authority.host());
        let alpn = if purpose == Purpose::Http2 { Alpn::Http2 } else { Alpn::Any };
        let stream = client::connect(address, name, alpn).await?;
        let socket = SockRef::from(tcp_of(&stream));
        socket.set_tcp_keepalive(&KEEP_ALIVE)?;
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout((purpose != Purpose::Http1Bulk).then_some(ACKNOWLEDGED_WITHIN))?;
        Ok(Either::Left(stream))
    }
}

fn tcp_of(stream: &client::Stream) -> &TcpStream {
    match stream {
        Either::Left(plain) => plain,
        Either::Right(tls) => tls.get_ref().0,
    }
}

/// Where TCP would wait for room in the backlog, a Unix socket fails at once.
async fn connect_unix(path: &Path) -> io::Result<UnixStream> {
    loop {
        match UnixStream::connect(path).await {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => sleep(RETRY_FULL_BACKLOG_EVERY).await,
            connected => return connected,
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn every_connection_is_kept_alive_and_only_an_upload_may_go_unacknowledged() -> io::Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let dialer = Dialer {
            address: Address::Tcp(listener.local_addr()?),
            origin: Origin::plain("a".parse().unwrap()),
        };
        for (purpose, is_bounded) in
            [(Purpose::Http1, true), (Purpose::Http2, true), (Purpose::Http1Bulk, false)]
        {
            let Either::Left(stream) = dialer.dial(purpose).await? else { panic!("it is not TCP") };
            let socket = SockRef::from(tcp_of(&stream));
            let silence = socket.tcp_keepalive_time()?
                + socket.tcp_keepalive_retries()? * socket.tcp_keepalive_interval()?;
            assert!(socket.keepalive()? && silence.as_secs() <= 10);
            assert_eq!(socket.tcp_user_timeout()?.is_some(), is_bounded);
        }
        Ok(())
    }
}
