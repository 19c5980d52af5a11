//! Clients: hyper's, and a bare socket for what a well-behaved client would not send.

use std::io;
use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, combinators::BoxBody};
use hyper::body::Incoming;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::TIMEOUT;

pub type Body = BoxBody<Bytes, io::Error>;

pub fn body(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(io::Error::other).boxed()
}

#[derive(Debug)]
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: HeaderMap,
}

impl Answer {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

#[derive(Clone)]
pub struct Client {
    pub address: SocketAddr,
    pool: legacy::Client<HttpConnector, Body>,
}

impl Client {
    pub fn http1(address: SocketAddr) -> Self {
        Self { address, pool: legacy::Client::builder(TokioExecutor::new()).build_http() }
    }

    pub fn http2(address: SocketAddr) -> Self {
        Self { address, pool: legacy::Client::builder(TokioExecutor::new()).http2_only(true).build_http() }
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.get_with(path, &[]).await
    }

    pub async fn get_with(&self, path: &str, headers: &[(&str, &str)]) -> Answer {
        let request = headers
            .iter()
            .fold(Request::get(path), |request, &(name, value)| request.header(name, value.as_bytes()));
        self.send(request.body(body("")).unwrap()).await
    }

    pub async fn post(&self, path: &str, json: impl ToString) -> Answer {
        self.send(
            Request::post(path)
                .header("content-type", "application/json")
                .body(body(json.to_string()))
                .unwrap(),
        )
        .await
    }

    pub async fn send(&self, request: Request<Body>) -> Answer {
        let (head, body) = self.open(request).await.into_parts();
        let collected = timeout(TIMEOUT, body.collect()).await.unwrap().unwrap();
        let trailers = collected.trailers().cloned().unwrap_or_default();
        Answer { status: head.status, headers: head.headers, trailers, body: collected.to_bytes() }
    }

    /// Returns as soon as the response's head has come. The request's URI is only a path.
    pub async fn open(&self, request: Request<Body>) -> Response<Incoming> {
        timeout(TIMEOUT, self.try_open(request)).await.unwrap().unwrap()
    }

    /// The same, for a server that may break the connection.
    pub async fn try_open(
        &self,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, hyper_util::client::legacy::Error> {
        *request.uri_mut() = format!("http://{}{}", self.address, request.uri()).parse().unwrap();
        self.pool.request(request).await
    }
}

pub struct Raw(pub TcpStream);

impl Raw {
    pub async fn send(address: SocketAddr, bytes: impl AsRef<[u8]>) -> Self {
        let mut stream = TcpStream::connect(address).await.unwrap();
        // The server may rightly hang up before it has read everything.
        let _ = stream.write_all(bytes.as_ref()).await;
        Self(stream)
    }

    /// The head of the next message, or whatever came before the connection closed.
    pub async fn head(&mut self) -> String {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n")
            && let Ok(byte) = timeout(TIMEOUT, self.0.read_u8()).await.unwrap()
        {
            head.push(byte);
        }
        String::from_utf8(head).unwrap()
    }
}
