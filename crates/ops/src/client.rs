//! The HTTP and gRPC clients.

use std::time::Duration;

use anyhow::ensure;
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use tonic::transport::{Channel, Endpoint};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_BYTES: usize = 64 << 20;

pub fn client() -> reqwest::Result<Client> {
    // It fails only if a provider is installed already.
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it is the provider that kube uses"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder()
        .no_proxy()
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent(concat!("alse/", env!("CARGO_PKG_VERSION")))
        .build()
}

/// It connects when it is first used, and again after a failure.
pub fn channel(url: &Url) -> anyhow::Result<Channel> {
    Ok(Endpoint::new(url.origin().ascii_serialization())?.connect_timeout(CONNECT_TIMEOUT).connect_lazy())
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
