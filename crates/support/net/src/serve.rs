//! Serves an API over HTTP/1 and HTTP/2, with any TLS, behind access control.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::middleware::from_fn_with_state;
use futures_util::future::BoxFuture;
use http::Request;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::accept::Acceptor;
use crate::security::{Listener, Peer, Security, handshake, middleware};

/// Under ext_proc each open request is a stream, and a reset is its normal end.
const MAX_STREAMS: u32 = 20_000;
const PING_EVERY: Duration = Duration::from_secs(30);
const DRAIN_WITHIN: Duration = Duration::from_secs(5);

pub fn serve(
    routes: Router,
    listener: TcpListener,
    kind: Listener,
    security: Arc<Security>,
    draining: CancellationToken,
) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        let routes =
            routes.layer(from_fn_with_state(Arc::clone(&security), middleware::check_access)).with_state(());
        let (mut acceptor, connections) = (Acceptor::new(listener), GracefulShutdown::new());
        while let Some(accepted) = draining.run_until_cancelled(acceptor.accept()).await {
            if let Ok((stream, _)) = accepted {
                tokio::spawn(serve_connection(
                    stream,
                    security.acceptor(kind),
                    routes.clone(),
                    connections.watcher(),
                ));
            }
        }
        drop(acceptor);
        // Streams of logs and policy never end by themselves.
        let _ = timeout(DRAIN_WITHIN, connections.shutdown()).await;
    })
}

async fn serve_connection(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    routes: Router,
    watcher: Watcher,
) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let mut peer = Peer { address: stream.peer_addr()?.ip().to_canonical(), certificate: None };
    let stream = match tls {
        Some(acceptor) => {
            let stream = handshake(acceptor, stream).await?;
            peer.certificate =
                stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned().map(Arc::new);
            Either::Left(stream)
        }
        None => Either::Right(stream),
    };
    let service = routes.map_request(move |mut request: Request<_>| {
        request.extensions_mut().insert(peer.clone());
        request
    });
    let mut http = Builder::new(TokioExecutor::new());
    http.http2()
        .max_concurrent_streams(MAX_STREAMS)
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_EVERY);
    watcher
        .watch(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)))
        .await
        .map_err(std::io::Error::other)
}
