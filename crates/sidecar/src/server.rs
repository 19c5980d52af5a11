//! Accepts clients and serves them, until told to drain.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use alse_ops::security::{Listener, Security, handshake};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{interval, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::Proxy;
use crate::connections::{Connection, Connections, IDLE_TIMEOUT};
use crate::response::ResponseBody;

const BACKLOG: u32 = 4_096;
const MAX_HEAD_BYTES: u32 = 64 << 10;
const MAX_HTTP2_STREAMS: u32 = 1_000;
const MAX_HTTP2_UNSENT_BYTES: usize = 64 << 10;
/// A client that acknowledges nothing for this long, being gone or not reading, is disconnected.
const UNRESPONSIVE_AFTER: Duration = Duration::from_secs(60);
/// Time for an idle connection to say goodbye.
const IDLE_GRACE: Duration = Duration::from_millis(250);
const HOUSEKEEPING_EVERY: Duration = Duration::from_secs(1);
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// Binds with a backlog that a spike of new connections fits in.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl Proxy {
    /// Serves until `draining` is cancelled, and then until open requests end or the drain times out.
    pub async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        security: Arc<Security>,
        draining: CancellationToken,
    ) {
        self.balancer.follow_names().await;
        let mut connections = Connections::new(self.settings().max_connections);
        let mut housekeeping = interval(HOUSEKEEPING_EVERY);
        loop {
            tokio::select! {
                () = draining.cancelled() => break,
                _ = housekeeping.tick() => {
                    self.balancer.close_idle();
                    self.connections_open.set(connections.close_idle(IDLE_TIMEOUT) as i64);
                }
                accepted = listener.accept() => match accepted {
                    Ok((stream, peer)) => if let Some(connection) = connections.add(peer.ip()) {
                        self.tasks.spawn(Arc::clone(&self).greet(stream, security.acceptor(Listener::Proxy), connection, draining.child_token()));
                    },
                    Err(error) => {
                        warn!(%error, "cannot accept a connection");
                        sleep(ACCEPT_BACKOFF).await;
                    }
                },
            }
        }
        drop(listener);
        info!(connections = self.tasks.len(), "draining");
        self.tasks.close();
        let drained = async {
            // A client that never finishes its headers must not hold the drain up.
            while timeout(IDLE_GRACE, self.tasks.wait()).await.is_err() {
                connections.close_idle(HOUSEKEEPING_EVERY);
            }
        };
        if timeout(self.settings().drain_timeout, drained).await.is_err() {
            warn!(connections = self.tasks.len(), "the drain timed out");
        }
    }

    async fn greet(
        self: Arc<Self>,
        stream: TcpStream,
        tls: Option<TlsAcceptor>,
        connection: Arc<Connection>,
        draining: CancellationToken,
    ) {
        if tune(&stream).is_err() {
            return;
        }
        let Some(acceptor) = tls else { return self.serve_client(stream, connection, draining).await };
        if let Some(Ok(stream)) = connection.evicted.run_until_cancelled(handshake(acceptor, stream)).await {
            Box::pin(self.serve_client(stream, connection, draining)).await;
        }
    }

    async fn serve_client(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        connection: Arc<Connection>,
        draining: CancellationToken,
    ) {
        let service = service_fn(|request| {
            let (proxy, connection, busy) = (Arc::clone(&self), Arc::clone(&connection), connection.busy());
            async move {
                let response = proxy.forward(request, &connection).await;
                Ok::<_, Infallible>(response.map(|content| ResponseBody { content, _busy: busy }))
            }
        });
        let mut http = Builder::new(TokioExecutor::new());
        http.http1().auto_date_header(false).max_buf_size(MAX_HEAD_BYTES as usize);
        http.http2()
            .auto_date_header(false)
            .max_header_list_size(MAX_HEAD_BYTES)
            .max_concurrent_streams(MAX_HTTP2_STREAMS)
            .max_send_buf_size(MAX_HTTP2_UNSENT_BYTES);
        let mut serving = pin!(http.serve_connection_with_upgrades(TokioIo::new(stream), service));

        tokio::select! {
            biased;
            _ = &mut serving => return,
            () = connection.evicted.cancelled() => {}
            () = draining.cancelled() => {}
        }
        serving.as_mut().graceful_shutdown();
        if connection.evicted.run_until_cancelled(&mut serving).await.is_none() {
            let _ = timeout(IDLE_GRACE, serving).await;
        }
    }
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(stream);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(UNRESPONSIVE_AFTER))?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(UNRESPONSIVE_AFTER))?;
    stream.set_nodelay(true)
}
