//! Accepts clients and serves them, until told to drain.

use std::sync::Arc;

use alse_net::connections::{Bounds, Connections, IDLE_GRACE};
use alse_net::security::{Listener, Security};
use futures_util::future::BoxFuture;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use crate::Proxy;
use crate::client::Client;
use crate::forwarded::Caller;

impl Proxy {
    /// Serves until `draining` is cancelled, and then until open requests end or the drain times out.
    pub fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        security: Arc<Security>,
        draining: CancellationToken,
    ) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            draining.run_until_cancelled(self.balancer.start()).await;
            let bounds = Bounds { most: self.settings().max_connections, first_request_within: None };
            let mut connections = Connections::new(listener, bounds, Some(self.connections_open.clone()));
            let tasks = TaskTracker::new();
            while let Some((stream, connection)) = draining.run_until_cancelled(connections.accept()).await {
                let tls = security.acceptor(Listener::Proxy);
                let caller = Caller::new(connection.peer, tls.is_some());
                let client =
                    Client { proxy: Arc::clone(&self), connection, caller, draining: draining.clone() };
                // A connection that fails has lost its client, and the upstream's failures are reported apart.
                tasks.spawn(client.serve(stream, tls));
            }
            connections.drain();
            info!(connections = tasks.len(), "draining");
            tasks.close();
            let drained = async {
                // A client that is about to send another request is told with its answer that it was the last.
                while timeout(IDLE_GRACE, tasks.wait()).await.is_err() {
                    connections.close_idle(IDLE_GRACE);
                }
            };
            if timeout(self.settings().drain_timeout, drained).await.is_err() {
                warn!(connections = tasks.len(), "the drain timed out");
            }
        })
    }
}
