//! The least that a proxy on tokio, hyper and rustls can be: no timeout, balancer or change to a header.
//! With the gate in it, it is the least that ALSE would cost if it were built on hyper.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use alse_tower::AlseLayer;
use http::{Request, Response, Uri, Version, header::HOST};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::rustls::{ServerConfig, crypto::ring};
use tokio_util::either::Either;
use tower::{Layer, service_fn};

type Pool = Arc<Mutex<Vec<SendRequest<Incoming>>>>;

pub async fn serve(port: u16, upstream: SocketAddr, identity: Option<&String>, has_gate: bool) {
    let listener = alse_net::accept::listen((Ipv4Addr::LOCALHOST, port).into()).unwrap();
    let (pool, tls) = (Pool::default(), identity.map(|file| acceptor(file)));
    let gate = has_gate.then(|| AlseLayer::p95(Duration::from_millis(200)));
    while let Ok((stream, _)) = listener.accept().await {
        let (pool, tls, gate) = (Arc::clone(&pool), tls.clone(), gate.clone());
        tokio::spawn(async move {
            stream.set_nodelay(true)?;
            let stream = match tls {
                Some(tls) => Either::Left(tls.accept(stream).await?),
                None => Either::Right(stream),
            };
            let service = service_fn(move |request| forward(request, upstream, Arc::clone(&pool)));
            let (http, stream) = (Builder::new(TokioExecutor::new()), TokioIo::new(stream));
            match gate {
                Some(gate) => {
                    http.serve_connection(stream, TowerToHyperService::new(gate.layer(service))).await
                }
                None => http.serve_connection(stream, TowerToHyperService::new(service)).await,
            }
        });
    }
}

#[expect(deprecated, reason = "ring is what ALSE uses")]
fn acceptor(identity: &str) -> TlsAcceptor {
    let (chain, key) = (CertificateDer::from_pem_file(identity), PrivateKeyDer::from_pem_file(identity));
    let mut config = ServerConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![chain.unwrap()], key.unwrap())
        .unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Arc::new(config).into()
}

async fn forward(
    mut request: Request<Incoming>,
    upstream: SocketAddr,
    pool: Pool,
) -> anyhow::Result<Response<Incoming>> {
    if request.version() == Version::HTTP_2 {
        *request.uri_mut() = Uri::from(request.uri().path_and_query().unwrap().clone());
        *request.version_mut() = Version::HTTP_11;
        request.headers_mut().insert(HOST, http::HeaderValue::from_static("service"));
    }
    let reused = {
        let mut pool = pool.lock().unwrap();
        pool.iter().position(SendRequest::is_ready).map(|index| pool.swap_remove(index))
    };
    let mut sender = match reused {
        Some(sender) => sender,
        None => {
            let stream = TcpStream::connect(upstream).await?;
            stream.set_nodelay(true)?;
            let (sender, connection) = handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            sender
        }
    };
    let response = sender.send_request(request).await?;
    pool.lock().unwrap().push(sender);
    Ok(response)
}
