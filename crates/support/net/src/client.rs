//! The HTTP, gRPC and TCP clients. All take their TLS from the process's [identity](crate::security::identity).

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use hyper_util::rt::TokioIo;
use reqwest::{Client, ClientBuilder, RequestBuilder, StatusCode, Url};
use rustls::pki_types::ServerName;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::net::{TcpStream, ToSocketAddrs};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;
use tonic::transport::{Channel, Endpoint};

use crate::promql::Author;
use crate::security::identity::{bearer, client_config, is_token_host, with_tls};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const PING_EVERY: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 64 << 20;

pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// What to ask for in a TLS handshake.
#[derive(Clone, Copy)]
pub enum Alpn {
    Any,
    Http2,
}

#[derive(Deserialize)]
struct Refusal {
    error: String,
}

pub fn builder() -> ClientBuilder {
    Client::builder()
        .tls_backend_preconfigured(client_config(&[]))
        .no_proxy()
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent(concat!("alse/", env!("CARGO_PKG_VERSION")))
}

pub fn client() -> reqwest::Result<Client> {
    builder().build()
}

/// With a `name`, it uses TLS and the server must have a certificate for that.
pub async fn connect(address: impl ToSocketAddrs, name: Option<&str>, alpn: Alpn) -> io::Result<Stream> {
    static CONNECTORS: LazyLock<[TlsConnector; 2]> =
        LazyLock::new(|| [&[][..], &["h2"]].map(|protocols| Arc::new(client_config(protocols)).into()));
    let connecting = async {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let Some(name) = name else { return Ok(Either::Left(stream)) };
        let name =
            ServerName::try_from(name.trim_matches(['[', ']']).to_owned()).map_err(io::Error::other)?;
        Ok(Either::Right(Box::pin(CONNECTORS[alpn as usize].connect(name, stream)).await?.into()))
    };
    tokio::time::timeout(CONNECT_TIMEOUT, connecting).await?
}

/// It connects when it is first used, and again after a failure.
pub fn channel(url: &Url) -> anyhow::Result<Channel> {
    let (host, port) = url.host_str().zip(url.port_or_known_default()).context("the URL has no host")?;
    let (address, name) = (format!("{host}:{port}"), (url.scheme() == "https").then(|| host.to_owned()));
    // The connector below adds TLS, so tonic must not.
    let endpoint = Endpoint::from_shared(format!("http://{address}"))?
        .origin(url.origin().ascii_serialization().parse()?)
        .http2_keep_alive_interval(PING_EVERY);
    Ok(endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
        let (address, name) = (address.clone(), name.clone());
        async move { connect(address, name.as_deref(), Alpn::Http2).await.map(TokioIo::new) }
    })))
}

/// For a library that connects by itself. Unlike a [`channel`], it keeps the client certificate of this moment.
pub fn endpoint(url: &Url) -> anyhow::Result<Endpoint> {
    let endpoint = Endpoint::from_shared(url.origin().ascii_serialization())?
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_EVERY);
    match url.host_str().filter(|_| url.scheme() == "https") {
        Some(host) => Ok(with_tls(endpoint, host.trim_matches(['[', ']']))?),
        None => Ok(endpoint),
    }
}

/// Errors leave the URL out, since it may hold a secret.
pub async fn fetch(request: RequestBuilder, timeout: Duration) -> anyhow::Result<(StatusCode, Vec<u8>)> {
    let mut response = request.timeout(timeout).send().await.map_err(reqwest::Error::without_url)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= MAX_BYTES, "the answer is over the limit of 64 MiB");
    }
    Ok((response.status(), body))
}

/// Calls another ALSE process with this one's token. `what` says what should be listening there.
pub async fn call<T: DeserializeOwned>(
    request: RequestBuilder,
    timeout: Duration,
    what: &str,
) -> anyhow::Result<T> {
    call_named(Author::Operator, "", request, timeout, what).await
}

/// The same, for a `host` that `author` named. Whoever may create an AdaptiveScaler must not be able to collect the
/// token, so such a host gets it only if the operator has listed it.
pub async fn call_named<T: DeserializeOwned>(
    author: Author,
    host: &str,
    request: RequestBuilder,
    timeout: Duration,
    what: &str,
) -> anyhow::Result<T> {
    let (request, is_withheld) = match bearer() {
        Some(bearer) if author == Author::Operator || is_token_host(host) => {
            (request.header("authorization", bearer), false)
        }
        bearer => (request, bearer.is_some()),
    };
    let (status, body) = fetch(request, timeout).await.context("no answer")?;
    ensure!(
        !is_withheld || !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN),
        "it answered {status}, and ALSE's token was not sent, since security.token_hosts does not list {host}"
    );
    if status.is_success()
        && let Ok(answer) = serde_json::from_slice(&body)
    {
        return Ok(answer);
    }
    match serde_json::from_slice(&body) {
        Ok(Refusal { error }) => bail!(alse_config::text::readable(&error)),
        Err(_) => bail!("it answered {status}, and not as {what} does"),
    }
}
