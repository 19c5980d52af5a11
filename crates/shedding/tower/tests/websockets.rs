//! WebSockets through the layer, under a real axum server.

use std::net::SocketAddr;
use std::time::Duration;

use alse_testkit::{Client, Raw, eventually};
use alse_tower::AlseLayer;
use axum::Router;
use axum::extract::{Request, State};
use axum::response::IntoResponse;
use futures_util::{SinkExt, StreamExt};
use http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use http::{Method, StatusCode};
use hyper::server::conn::http1::Builder;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tempfile::NamedTempFile;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, client_async};

struct Server {
    alse: AlseLayer,
    address: SocketAddr,
    /// Whether the service was given each connection that it waited for.
    upgrades: UnboundedReceiver<bool>,
    _config: NamedTempFile,
}

/// It takes its connection as axum's `WebSocketUpgrade` does, and echoes until it is told "bye".
async fn echo(State(upgrades): State<UnboundedSender<bool>>, mut request: Request) -> impl IntoResponse {
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        let upgraded = upgrade.await;
        upgrades.send(upgraded.is_ok()).unwrap();
        let Ok(upgraded) = upgraded else { return };
        let mut socket = WebSocketStream::from_raw_socket(TokioIo::new(upgraded), Role::Server, None).await;
        while let Some(Ok(message)) = socket.next().await
            && message != "bye".into()
        {
            socket.send(message).await.unwrap();
        }
    });
    match request.headers().get(SEC_WEBSOCKET_KEY) {
        _ if request.method() == Method::CONNECT => StatusCode::OK.into_response(),
        Some(key) if request.uri() != "/forbidden" => {
            let headers = [(CONNECTION, "upgrade"), (UPGRADE, "websocket")];
            let accept = [(SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()))];
            (StatusCode::SWITCHING_PROTOCOLS, headers, accept).into_response()
        }
        _ => StatusCode::FORBIDDEN.into_response(),
    }
}

impl Server {
    async fn start() -> Self {
        let (config, (sender, upgrades)) = (NamedTempFile::new().unwrap(), unbounded_channel());
        std::fs::write(&config, "[gate]\ntarget_p95 = '10min'\nmax_streams = 2").unwrap();
        let alse = AlseLayer::from_file(config.path()).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, app) =
            (listener.local_addr().unwrap(), Router::new().fallback(echo).with_state(sender));
        tokio::spawn(axum::serve(listener, app.layer(alse.clone())).into_future());
        Self { alse, address, upgrades, _config: config }
    }

    async fn connect(&self) -> Result<WebSocketStream<TcpStream>, Error> {
        let stream = TcpStream::connect(self.address).await.unwrap();
        Ok(client_async(format!("ws://{}/", self.address), stream).await?.0)
    }

    async fn until_it_holds(&self, streams: u32) {
        eventually(&format!("{streams} streams and no slot"), async || {
            let metrics = self.alse.metrics();
            metrics.contains(&format!("\nalse_streams_open {streams}\n"))
                && metrics.contains("\nalse_requests_in_flight 0\n")
        })
        .await;
    }
}

#[tokio::test]
async fn a_websocket_counts_as_a_stream_until_either_side_ends_it() {
    let server = Server::start().await;
    let (mut first, second) = (server.connect().await.unwrap(), server.connect().await.unwrap());
    let large = Message::binary((0..1_000_000u32).map(|index| index as u8).collect::<Vec<_>>());
    first.send(large.clone()).await.unwrap();
    assert!(first.next().await.unwrap().unwrap() == large);
    let Err(Error::Http(refusal)) = server.connect().await else { panic!("a third was let in") };
    assert_eq!(refusal.headers()["x-shedding-reason"], "stream_budget");
    server.until_it_holds(2).await;

    drop(second);
    server.until_it_holds(1).await;
    first.send("bye".into()).await.unwrap();
    server.until_it_holds(0).await;
    assert!(server.connect().await.is_ok());
}

#[tokio::test]
async fn a_frame_that_comes_with_the_handshake_is_not_lost() {
    let server = Server::start().await;
    let head = b"GET / HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: websocket\r\nsec-websocket-key: a\r\n\r\n";
    let mut raw = Raw::send(server.address, [&head[..], b"\x81\x82\0\0\0\0hi"].concat()).await;
    assert!(raw.head().await.starts_with("HTTP/1.1 101"));
    assert_eq!(raw.0.read_u32().await.unwrap().to_be_bytes(), *b"\x81\x02hi");
}

#[tokio::test]
async fn an_upgrade_that_the_service_declines_holds_nothing_and_does_not_happen() {
    let mut server = Server::start().await;
    let headers = [("connection", "upgrade"), ("upgrade", "websocket"), ("sec-websocket-key", "a")];
    assert_eq!(Client::http1(server.address).get_with("/forbidden", &headers).await.status, 403);
    assert_eq!(server.upgrades.recv().await, Some(false));
    server.until_it_holds(0).await;
}

#[tokio::test]
async fn a_websocket_in_http2_counts_too() {
    let server = Server::start().await;
    let stream = TokioIo::new(TcpStream::connect(server.address).await.unwrap());
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
    tokio::spawn(connection);
    let mut connect = async || {
        let request = http::Request::connect(format!("http://{}/", server.address))
            .extension(hyper::ext::Protocol::from_static("websocket"))
            .header(SEC_WEBSOCKET_VERSION, "13");
        sender.send_request(request.body(String::new()).unwrap()).await.unwrap()
    };
    let mut sockets = Vec::new();
    for _ in 0..2 {
        let upgraded = TokioIo::new(hyper::upgrade::on(connect().await).await.unwrap());
        let mut socket = WebSocketStream::from_raw_socket(upgraded, Role::Client, None).await;
        socket.send("hi".into()).await.unwrap();
        assert_eq!(socket.next().await.unwrap().unwrap(), "hi".into());
        sockets.push(socket);
    }
    assert_eq!(connect().await.status(), 429);
    drop(sockets);
    server.until_it_holds(0).await;
}

#[tokio::test]
async fn with_no_cap_of_its_own_a_service_can_take_its_socket_back() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let head = "GET / HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n";
    let _client = Raw::send(listener.local_addr().unwrap(), head).await;
    let (sender, mut upgrades) = unbounded_channel();
    let switch = async move |request: Request| {
        sender.send(hyper::upgrade::on(request)).unwrap();
        StatusCode::SWITCHING_PROTOCOLS
    };
    let app = Router::new().fallback(switch).layer(AlseLayer::p95(Duration::from_mins(10)));
    let socket = TokioIo::new(listener.accept().await.unwrap().0);
    let connection = Builder::new().serve_connection(socket, TowerToHyperService::new(app));
    connection.with_upgrades().await.unwrap();
    let upgraded = upgrades.recv().await.unwrap().await.unwrap();
    assert!(upgraded.downcast::<TokioIo<TcpStream>>().is_ok());
}
