//! Binds a gate's listeners.

use std::net::SocketAddr;

use alse_net::api::grpc_routes;
use anyhow::Context;
use axum::Router;
use axum::routing::get;
use http::StatusCode;
use tokio::net::{TcpListener, UdpSocket};
use tracing::field::{DisplayValue, display};

/// A lost entry holds its slot until the lease expires. The system may grant less.
const SYSLOG_BYTES: usize = 8 << 20;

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
        alse_net::accept::listen(address).with_context(|| format!("cannot listen on {address} ({setting})"))
    };
    address.map(listen).transpose()
}

/// The address with its real port, which the system may have picked.
pub fn logged(listener: Option<&TcpListener>) -> Option<DisplayValue<SocketAddr>> {
    listener?.local_addr().ok().map(display)
}

/// What the APIs' listener has beside the APIs.
pub(crate) fn own_routes() -> Router {
    reflection()
        .route("/healthz", get(async || alse_net::serve::health()))
        .fallback((StatusCode::NOT_FOUND, "See /openapi.json.\n"))
}

fn reflection() -> Router {
    let described = || {
        let builder = tonic_reflection::server::Builder::configure();
        [alse_adapters::decisions::DESCRIPTORS, alse_signals::DESCRIPTORS]
            .into_iter()
            .fold(builder, |builder, set| builder.register_encoded_file_descriptor_set(set))
    };
    let valid = "the descriptors were compiled with the binary";
    grpc_routes(described().build_v1().expect(valid))
        .merge(grpc_routes(described().build_v1alpha().expect(valid)))
}
