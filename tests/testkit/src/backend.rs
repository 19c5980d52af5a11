//! A service for the proxy to stand in front of. It speaks HTTP/1.1 and HTTP/2.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Request, Response, header::SEC_WEBSOCKET_KEY};
use http_body_util::{BodyExt, Channel, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::{handshake::derive_accept_key, protocol::Role};

use crate::{Body, body};

static LARGE: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; 32 << 20]);

/// | Path | Answer |
/// |---|---|
/// | `/echo` | the request's body and trailers, as they come |
/// | `/hold`, `/hold/watch` | nothing until [`release`](Self::release) |
/// | `/events`, `/download` | one chunk, and another after the release |
/// | `/pkg.Service/Watch` | gRPC headers, and no message until the release |
/// | `/upload` | the length of the request's body, once all of it has come |
/// | `/large` | more than a socket's buffers hold |
/// | `/cut` | one chunk, and after the release a broken connection |
/// | `/crash` | a broken connection |
/// | `/busy` | the service's own 503 |
/// | `/private` | the service's own 403 |
/// | `/page?NAME=VALUE` | a number that is new each time, with that header |
/// | `/socket` | a WebSocket that echoes |
/// | any other | JSON that describes the request's head |
pub struct Backend {
    pub address: SocketAddr,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    released: watch::Sender<bool>,
    held: AtomicUsize,
    connections: AtomicUsize,
    pages: AtomicUsize,
}

impl Backend {
    pub const MAX_HTTP2_STREAMS: u32 = 8;

    pub async fn start() -> Self {
        Self::start_on(0).await
    }

    pub async fn start_on(port: u16) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let backend = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = Arc::clone(&backend.state);
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                state.connections.fetch_add(1, SeqCst);
                stream.set_nodelay(true).unwrap();
                let state = Arc::clone(&state);
                tokio::spawn(async move {
                    let mut http = Builder::new(TokioExecutor::new());
                    http.http1().auto_date_header(false);
                    http.http2().auto_date_header(false).max_concurrent_streams(Self::MAX_HTTP2_STREAMS);
                    let service = service_fn(move |request| answer(request, Arc::clone(&state)));
                    let _ = http.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
                });
            }
        });
        backend
    }

    pub fn release(&self) {
        self.state.released.send_replace(true);
    }

    /// How many requests have come to `/hold`.
    pub fn held(&self) -> usize {
        self.state.held.load(SeqCst)
    }

    pub fn connections(&self) -> usize {
        self.state.connections.load(SeqCst)
    }
}

impl State {
    async fn until_released(&self) {
        self.released.subscribe().wait_for(|&released| released).await.unwrap();
    }
}

async fn answer(request: Request<Incoming>, state: Arc<State>) -> io::Result<Response<Body>> {
    let response = Response::builder();
    let response = match request.uri().path() {
        "/echo" => response
            .header("trailer", "x-checksum")
            .body(request.into_body().map_err(io::Error::other).boxed()),
        "/hold" | "/hold/watch" => {
            state.held.fetch_add(1, SeqCst);
            state.until_released().await;
            response.body(body("released"))
        }
        "/events" => response.header("content-type", "text/event-stream").body(two_chunks(state, true)),
        "/download" => response.body(two_chunks(state, true)),
        "/pkg.Service/Watch" => {
            state.held.fetch_add(1, SeqCst);
            let message = stream::once(async move {
                state.until_released().await;
                Ok(Frame::data(Bytes::from_static(&[0; 5])))
            });
            response.header("content-type", "application/grpc").body(BodyExt::boxed(StreamBody::new(message)))
        }
        "/upload" => {
            let upload = request.into_body().collect().await.map_err(io::Error::other)?;
            response.body(body(upload.to_bytes().len().to_string()))
        }
        "/large" => response.body(body(&LARGE[..])),
        "/cut" => response.body(two_chunks(state, false)),
        "/crash" => return Err(io::Error::other("crashed")),
        "/busy" => response.status(503).header("retry-after", "77").body(body("our own words")),
        "/private" => response.status(403).body(body("not for you")),
        "/page" => {
            let (name, value) =
                request.uri().query().and_then(|query| query.split_once('=')).unwrap_or(("x-page", "1"));
            response.header(name, value).body(body(state.pages.fetch_add(1, SeqCst).to_string()))
        }
        "/socket" => {
            let accept = derive_accept_key(request.headers()[SEC_WEBSOCKET_KEY].as_bytes());
            tokio::spawn(echo_messages(request));
            let response =
                response.status(101).header("connection", "upgrade").header("upgrade", "websocket");
            response.header("sec-websocket-accept", accept).body(body(""))
        }
        _ => response.header("set-cookie", "a=1").header("set-cookie", "b=2").body(body(describe(&request))),
    };
    Ok(response.unwrap())
}

fn two_chunks(state: Arc<State>, ends_well: bool) -> Body {
    let (mut sender, body) = Channel::<Bytes, io::Error>::new(1);
    tokio::spawn(async move {
        let _ = sender.send_data("data: first\n\n".into()).await;
        state.until_released().await;
        if ends_well {
            let _ = sender.send_data("data: last\n\n".into()).await;
        } else {
            sender.abort(io::Error::other("cut"));
        }
    });
    body.boxed()
}

async fn echo_messages(request: Request<Incoming>) {
    let stream = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
    let (sink, messages) = WebSocketStream::from_raw_socket(stream, Role::Server, None).await.split();
    let _ = messages.forward(sink).await;
}

fn describe(request: &Request<Incoming>) -> String {
    json!({
        "method": request.method().as_str(),
        "uri": request.uri().to_string(),
        "version": format!("{:?}", request.version()),
        "headers": sorted_lines(request.headers()),
    })
    .to_string()
}

fn sorted_lines(headers: &HeaderMap) -> Vec<String> {
    let mut fields: Vec<_> = headers.iter().collect();
    fields.sort_by_key(|(name, _)| name.as_str());
    fields
        .iter()
        .map(|(name, value)| format!("{name}: {}", String::from_utf8_lossy(value.as_bytes())))
        .collect()
}
