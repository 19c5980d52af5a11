//! Takes connections, and says once when it cannot.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

const BACKLOG: u32 = 4_096;
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// At the limit, successes and failures alternate. This long with no failure is a recovery.
const RECOVERED_AFTER: Duration = Duration::from_secs(1);

/// Binds with a backlog that a spike of new connections fits in.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Raises the limit on open files as far as allowed, and returns it.
pub fn raise_file_limit() -> io::Result<u64> {
    rlimit::increase_nofile_limit(u64::MAX)
}

pub(crate) fn file_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

pub(crate) struct Acceptor {
    listener: TcpListener,
    failed_at: Option<Instant>,
}

impl Acceptor {
    pub fn new(listener: TcpListener) -> Self {
        Self { listener, failed_at: None }
    }

    /// An error is already logged, and the next call waits a little. It may be dropped, and called again.
    pub async fn accept(&mut self) -> io::Result<(TcpStream, SocketAddr)> {
        if let Some(failed_at) = self.failed_at {
            sleep_until(failed_at + RETRY_AFTER).await;
        }
        let accepted = self.listener.accept().await;
        match &accepted {
            Err(error) if self.failed_at.replace(Instant::now()).is_none() => {
                let advice = is_out_of_descriptors(error).then_some("raise the limit on open files");
                warn!(%error, advice, "cannot accept connections");
            }
            Ok(_) if self.failed_at.take_if(|then| then.elapsed() > RECOVERED_AFTER).is_some() => {
                info!("connections are accepted again");
            }
            _ => {}
        }
        accepted
    }
}
