//! Accepts clients and serves them, until told to drain.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use alse_net::accept::{Acceptor, is_out_of_descriptors};
use alse_net::security::{Listener, Security, handshake};
use futures_util::future::BoxFuture;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{interval, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::Proxy;
use crate::client_connection::{ClientConnection, IDLE_GRACE};
use crate::connections::{Connections, IDLE_TIMEOUT};

/// A client that acknowledges nothing for this long, being gone or not reading, is disconnected.
const UNRESPONSIVE_AFTER: Duration = Duration::from_secs(60);
const HOUSEKEEPING_EVERY: Duration = Duration::from_secs(1);

impl Proxy {
    /// Serves until `draining` is cancelled, and then until open requests end or the drain times out.
    pub fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        security: Arc<Security>,
        draining: CancellationToken,
    ) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            self.balancer.follow_names().await;
            let mut connections = Connections::new(self.settings().max_connections);
            let (mut acceptor, mut housekeeping) = (Acceptor::new(listener), interval(HOUSEKEEPING_EVERY));
            loop {
                tokio::select! {
                    () = draining.cancelled() => break,
                    _ = housekeeping.tick() => {
                        self.balancer.close_idle();
                        self.connections_open.set(connections.close_idle(IDLE_TIMEOUT) as i64);
                    }
                    accepted = acceptor.accept() => match accepted {
                        Ok((stream, peer)) => if let Some(connection) = connections.add(peer.ip()) {
                            let client = ClientConnection { proxy: Arc::clone(&self), connection, draining: draining.clone() };
                            self.tasks.spawn(serve_client(stream, security.acceptor(Listener::Proxy), client));
                        },
                        Err(error) if is_out_of_descriptors(&error) => drop(connections.close_idle(IDLE_GRACE)),
                        Err(_) => {}
                    },
                }
            }
            connections.close_after_answering();
            drop(acceptor);
            info!(connections = self.tasks.len(), "draining");
            self.tasks.close();
            let drained = async {
                // A client that is about to send another request is told with its answer that it was the last.
                while timeout(IDLE_GRACE, self.tasks.wait()).await.is_err() {
                    connections.close_idle(IDLE_GRACE);
                }
            };
            if timeout(self.settings().drain_timeout, drained).await.is_err() {
                warn!(connections = self.tasks.len(), "the drain timed out");
            }
        })
    }
}

async fn serve_client(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    client: ClientConnection,
) -> io::Result<()> {
    tune(&stream)?;
    let evicted = &client.connection.evicted;
    let stream = match tls {
        Some(acceptor) => {
            let greeted = evicted.run_until_cancelled(Box::pin(handshake(acceptor, stream))).await;
            Either::Left(greeted.ok_or(io::ErrorKind::TimedOut)??)
        }
        None => Either::Right(stream),
    };
    client.serve(stream).await;
    Ok(())
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(stream);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(UNRESPONSIVE_AFTER))?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(UNRESPONSIVE_AFTER))?;
    stream.set_nodelay(true)
}
