//! What passes through arrives as it was sent.

use std::io;

use alse_testkit::{Backend, Client, Raw, body, eventually};
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{SinkExt, StreamExt};
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Channel};
use hyper::body::Incoming;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio_tungstenite::tungstenite::Message;

use crate::{GENEROUS, start};

const UNMARKED: &str = "forwarded_headers = 'off'\n[gate]\ntarget_p95 = '10min'\n";

async fn next_chunk(body: &mut Incoming) -> Bytes {
    body.frame().await.unwrap().unwrap().into_data().unwrap()
}

#[tokio::test]
async fn both_sides_see_what_they_would_see_with_no_proxy() {
    let (backend, alse) = start(UNMARKED).await;
    for (method, path) in [("GET", "/a%2Fb/../c?x=1&y=%20"), ("HEAD", "/"), ("PURGE", "//"), ("GET", "/busy")]
    {
        let request = || {
            let request = Request::builder().method(method).uri(path).header("host", "shop.example");
            request
                .header("x-twice", "1")
                .header("x-twice", "zwei, ü".as_bytes())
                .header("x-priority", "?")
                .body(body(""))
                .unwrap()
        };
        let (direct, proxied) =
            (Client::http1(backend.address).send(request()).await, alse.client.send(request()).await);
        assert_eq!(
            (direct.status, &direct.headers, direct.text()),
            (proxied.status, &proxied.headers, proxied.text())
        );
    }
}

#[tokio::test]
async fn hop_by_hop_headers_stop_at_the_proxy() {
    let (_backend, alse) = start(UNMARKED).await;
    let headers = [
        ("host", "h"),
        ("connection", "X-Secret, Upgrade, HTTP2-Settings"),
        ("upgrade", "h2c"),
        ("http2-settings", "AA"),
        ("x-secret", "1"),
        ("keep-alive", "timeout=5"),
        ("te", "gzip, trailers"),
    ];
    assert_eq!(
        alse.client.get_with("/", &headers).await.json()["headers"],
        json!(["host: h", "te: trailers"])
    );
}

#[tokio::test]
async fn an_http2_request_reaches_an_http1_service_with_its_host_and_cookies() {
    let (_backend, alse) = start(UNMARKED).await;
    let seen =
        Client::http2(alse.address).get_with("/p?q", &[("cookie", "a=1"), ("cookie", "b=2")]).await.json();
    let headers = ["cookie: a=1; b=2".to_owned(), format!("host: {}", alse.address)];
    assert_eq!(seen, json!({ "method": "GET", "uri": "/p?q", "version": "HTTP/1.1", "headers": headers }));
}

#[tokio::test]
async fn an_http10_client_with_no_host_is_served() {
    let (backend, alse) = start(GENEROUS).await;
    let mut answer = String::new();
    Raw::send(alse.address, "GET / HTTP/1.0\r\n\r\n").await.0.read_to_string(&mut answer).await.unwrap();
    assert!(
        answer.starts_with("HTTP/1.0 200") && answer.contains(&format!("host: {}", backend.address)),
        "{answer}"
    );
}

#[tokio::test]
async fn bodies_and_trailers_stream_both_ways_over_every_pair_of_protocols() {
    for upstream in ["http1", "http2"] {
        let (_backend, alse) = start(&format!("upstream_protocol = '{upstream}'\n{GENEROUS}")).await;
        for client in [Client::http1(alse.address), Client::http2(alse.address)] {
            let (mut upload, body) = Channel::<Bytes, io::Error>::new(1);
            let request = Request::post("/echo").header("te", "trailers").header("trailer", "x-checksum");
            upload.send_data("first".into()).await.unwrap();
            let mut download = client.open(request.body(body.boxed()).unwrap()).await.into_body();
            assert_eq!(next_chunk(&mut download).await, "first", "the echo comes before the upload ends");

            let large: Bytes = (0..3_000_000u32).map(|index| (index % 251) as u8).collect();
            let trailers = HeaderMap::from_iter([("x-checksum".parse().unwrap(), 42.into())]);
            upload.send_data(large.clone()).await.unwrap();
            let (sent, rest) = tokio::join!(
                async { upload.send_trailers(trailers.clone()).await.map(|()| drop(upload)) },
                download.collect()
            );
            let rest = sent.map(|()| rest.unwrap()).unwrap();
            assert_eq!(rest.trailers(), Some(&trailers), "to {upstream}");
            assert!(rest.to_bytes() == large);
        }
        alse.until_gate_holds(0, 0).await;
    }
}

#[tokio::test]
async fn a_stream_of_tiny_frames_survives_a_reader_that_starts_late() {
    let (_backend, alse) = start(&format!("upstream_protocol = 'http2'\n{GENEROUS}")).await;
    let (mut upload, body) = Channel::<Bytes, io::Error>::new(1);
    let download = alse.client.open(Request::post("/echo").body(body.boxed()).unwrap());
    let tokens = async move {
        for _ in 0..20_000 {
            upload.send_data("t".into()).await.unwrap();
        }
    };
    let (download, ()) = tokio::join!(download, tokens);
    assert_eq!(download.collect().await.unwrap().to_bytes().len(), 20_000);
}

#[tokio::test]
async fn events_arrive_as_they_are_sent_and_hold_no_slot() {
    let (backend, alse) = start(GENEROUS).await;
    let mut events = alse.client.open(Request::get("/events").body(body("")).unwrap()).await.into_body();
    assert_eq!(next_chunk(&mut events).await, "data: first\n\n");
    alse.until_gate_holds(0, 1).await;
    backend.release();
    assert_eq!(events.collect().await.unwrap().to_bytes(), "data: last\n\n");
    alse.until_gate_holds(0, 0).await;
}

#[tokio::test]
async fn an_ordinary_response_holds_its_slot_until_its_body_ends() {
    let (backend, alse) = start(GENEROUS).await;
    let mut download = alse.client.open(Request::get("/download").body(body("")).unwrap()).await.into_body();
    next_chunk(&mut download).await;
    assert_eq!(alse.gate("in_flight").await, 1);
    backend.release();
    download.collect().await.unwrap();
    alse.until_gate_holds(0, 0).await;
}

#[tokio::test]
async fn a_websocket_carries_messages_and_holds_no_slot() {
    let (_backend, alse) = start(GENEROUS).await;
    let (mut socket, _) =
        tokio_tungstenite::connect_async(format!("ws://{}/socket", alse.address)).await.unwrap();
    for message in [Message::text("hello"), Message::binary(vec![7; 100_000])] {
        socket.send(message.clone()).await.unwrap();
        assert_eq!(socket.next().await.unwrap().unwrap(), message);
    }
    alse.until_gate_holds(0, 1).await;
    drop(socket);
    alse.until_gate_holds(0, 0).await;
}

#[tokio::test]
async fn upstream_connections_are_reused() {
    let (backend, alse) = start(GENEROUS).await;
    for path in ["/", "/busy", "/echo"].repeat(20) {
        alse.client.get(path).await;
    }
    assert!(backend.connections() < 10, "{}", backend.connections());
}

#[tokio::test]
async fn requests_do_not_wait_unseen_at_the_upstreams_stream_limit() {
    let (backend, alse) = start(&format!("upstream_protocol = 'http2'\n{GENEROUS}")).await;
    let count = 3 * Backend::MAX_HTTP2_STREAMS as usize;
    let (answers, ()) = tokio::join!(join_all((0..count).map(|_| alse.client.get("/hold"))), async {
        eventually("all reach the service at once", async || backend.held() == count).await;
        backend.release();
    });
    assert!(answers.iter().all(|answer| answer.text() == "released"));
    assert_eq!(backend.connections(), 3);
}
