//! Binds a gate's listeners, and serves the one on which all its APIs meet.

use std::net::SocketAddr;
use std::time::Duration;

use alse_ops::api::grpc_routes;
use anyhow::Context;
use axum::Router;
use axum::extract::ConnectInfo;
use axum::routing::get;
use http::{Request, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, UdpSocket};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use tracing::field::{DisplayValue, display};
use tracing::warn;

/// Under ext_proc each open request is a stream, and a reset is its normal end.
const MOST_STREAMS: u32 = 20_000;
/// A lost entry holds its slot until the lease expires. The system may grant less.
const SYSLOG_BYTES: usize = 8 << 20;
const PING_EVERY: Duration = Duration::from_secs(30);
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
const DRAIN_WITHIN: Duration = Duration::from_secs(5);

pub struct Listeners {
    pub proxy: Option<TcpListener>,
    /// nginx's access log comes to the same port, by UDP.
    pub(crate) apis: Option<(TcpListener, UdpSocket)>,
}

impl Listeners {
    /// Each address comes with the setting to blame.
    pub fn bind(
        proxy: (&str, Option<SocketAddr>),
        (setting, apis): (&str, Option<SocketAddr>),
    ) -> anyhow::Result<Self> {
        let with_syslog = |listener: TcpListener| {
            let address = listener.local_addr()?;
            let socket = std::net::UdpSocket::bind(address)
                .with_context(|| format!("cannot listen on {address} for UDP ({setting})"))?;
            socket.set_nonblocking(true)?;
            socket2::SockRef::from(&socket).set_recv_buffer_size(SYSLOG_BYTES)?;
            anyhow::Ok((listener, socket.try_into()?))
        };
        Ok(Self { proxy: bind(proxy.0, proxy.1)?, apis: bind(setting, apis)?.map(with_syslog).transpose()? })
    }

    /// The proxy's address, and the APIs'.
    pub fn logged(&self) -> [Option<DisplayValue<SocketAddr>>; 2] {
        [logged(self.proxy.as_ref()), logged(self.apis.as_ref().map(|(listener, _)| listener))]
    }
}

pub fn bind(setting: &str, address: Option<SocketAddr>) -> anyhow::Result<Option<TcpListener>> {
    let listen = |address| {
        alse_sidecar::listen(address).with_context(|| format!("cannot listen on {address} ({setting})"))
    };
    address.map(listen).transpose()
}

/// The address with its real port, which the system may have picked.
pub fn logged(listener: Option<&TcpListener>) -> Option<DisplayValue<SocketAddr>> {
    listener?.local_addr().ok().map(display)
}

pub(crate) async fn serve(routes: Router, listener: TcpListener, draining: CancellationToken) {
    let routes = routes
        .merge(reflection())
        .route("/healthz", get("ok\n"))
        .fallback((StatusCode::NOT_FOUND, "See /openapi.json.\n"));
    let (mut http, connections) = (Builder::new(TokioExecutor::new()), GracefulShutdown::new());
    http.http2()
        .max_concurrent_streams(MOST_STREAMS)
        .max_pending_accept_reset_streams(MOST_STREAMS as usize)
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_EVERY);
    while let Some(accepted) = draining.run_until_cancelled(listener.accept()).await {
        match accepted.and_then(|(stream, peer)| stream.set_nodelay(true).map(|()| (stream, peer))) {
            Ok((stream, peer)) => {
                let service = routes.clone().map_request(move |mut request: Request<_>| {
                    request.extensions_mut().insert(ConnectInfo(peer));
                    request
                });
                tokio::spawn(
                    connections.watch(
                        http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service))
                            .into_owned(),
                    ),
                );
            }
            Err(error) => {
                warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_BACKOFF).await;
            }
        }
    }
    drop(listener);
    // Streams of logs and policy never end by themselves.
    let _ = timeout(DRAIN_WITHIN, connections.shutdown()).await;
}

fn reflection() -> Router {
    let described = || {
        let builder = tonic_reflection::server::Builder::configure();
        [alse_sidecar::decisions::DESCRIPTORS, alse_signals::DESCRIPTORS]
            .into_iter()
            .fold(builder, |builder, set| builder.register_encoded_file_descriptor_set(set))
    };
    let valid = "the descriptors were compiled with the binary";
    grpc_routes(described().build_v1().expect(valid))
        .merge(grpc_routes(described().build_v1alpha().expect(valid)))
}
