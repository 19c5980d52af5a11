//! The corners of HTTP/1, byte by byte on both sides.

use std::io::ErrorKind;

use alse_testkit::{Client, Daemon, Raw, body};
use http::Request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::{GENEROUS, PINNED, in_front_of};

struct Hop {
    alse: Daemon,
    listener: TcpListener,
}

impl Hop {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self { alse: in_front_of(listener.local_addr().unwrap(), GENEROUS).await, listener }
    }

    /// The client's end and the service's, before the service has read anything.
    async fn send(&self, request: impl AsRef<[u8]>) -> (Raw, Raw) {
        (Raw::send(self.alse.address, request).await, Raw(self.listener.accept().await.unwrap().0))
    }

    async fn answer(&self, request: &str, answer: &str) -> Raw {
        let (client, mut service) = self.send(request).await;
        service.head().await;
        service.0.write_all(answer.as_bytes()).await.unwrap();
        client
    }
}

const GET: &str = "GET / HTTP/1.1\r\nhost: h\r\n\r\n";

#[tokio::test]
async fn a_target_reaches_the_service_as_it_was_sent() {
    let hop = Hop::start().await;
    for target in [&b"/?filter={\"a\":1}"[..], b"/a`<b>?q=<%3C>", b"/?q=\xe9", "/é?é".as_bytes()] {
        let line = [b"GET ", target, b" HTTP/1.1\r\n"].concat();
        let (_client, mut service) = hop.send([&line[..], b"host: h\r\n\r\n"].concat()).await;
        let mut seen = vec![0; line.len()];
        service.0.read_exact(&mut seen).await.unwrap();
        assert_eq!(seen, line);
    }
}

#[tokio::test]
async fn a_request_whose_host_is_in_doubt_is_refused() {
    let hop = Hop::start().await;
    for rest in [
        "/ HTTP/1.1",
        "/ HTTP/1.1\r\nhost: a\r\nhost: b",
        "http://u@b/ HTTP/1.1\r\nhost: a",
        "b HTTP/1.1\r\nhost: a",
    ] {
        let head = Raw::send(hop.alse.address, format!("GET {rest}\r\n\r\n")).await.head().await;
        assert!(head.starts_with("HTTP/1.1 400"), "{rest}: {head}");
    }
}

#[tokio::test]
async fn an_untidy_answer_is_mended_and_passed_on() {
    let (hop, many) = (Hop::start().await, "set-cookie: a=1\r\n".repeat(200));
    for (status, fields, expected) in [
        ("200 OK", "X-A : b\r\n", "x-a: b\r\n"),
        ("200 OK", "x-a: b\r\n c\r\n", "x-a: b   c\r\n"),
        ("200 OK", &many, &many),
        ("200 OK", "content-length: 0, 0\r\n", "content-length: 0\r\n"),
        ("426 Upgrade Required", "connection: upgrade\r\nupgrade: websocket\r\n", "upgrade: websocket\r\n"),
    ] {
        let answer = format!("HTTP/1.1 {status}\r\n{fields}connection: close\r\ncontent-length: 0\r\n\r\n");
        let head = hop.answer(GET, &answer).await.head().await;
        assert!(head.contains(status) && head.contains(expected), "{head}");

        let service = async {
            let mut service = Raw(hop.listener.accept().await.unwrap().0);
            service.head().await;
            service.0.write_all(answer.as_bytes()).await.unwrap();
        };
        let client = Client::http2(hop.alse.address);
        assert_eq!(tokio::join!(client.get("/"), service).0.status.as_str(), &status[..3]);
    }
}

#[tokio::test]
async fn an_answer_that_breaks_off_does_not_look_whole_in_http10() {
    let hop = Hop::start().await;
    for (end, error) in [("", Some(ErrorKind::ConnectionReset)), ("0\r\n\r\n", None)] {
        let answer = format!("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n{end}");
        let read = hop.answer("GET / HTTP/1.0\r\n\r\n", &answer).await.0.read_to_end(&mut Vec::new()).await;
        assert_eq!(read.err().map(|error| error.kind()), error);
    }
}

#[tokio::test]
async fn only_the_service_answers_an_expectation() {
    let hop = Hop::start().await;
    let request = "PUT / HTTP/1.1\r\nhost: h\r\nexpect: 100-continue\r\ncontent-length: 4\r\n\r\n";
    let mut refused = hop.answer(request, "HTTP/1.1 401 Unauthorized\r\ncontent-length: 0\r\n\r\n").await;
    assert!(refused.head().await.starts_with("HTTP/1.1 401"));
    assert_eq!(refused.head().await, "", "it is closed");

    // A service may also ignore it, and its client then sends the body unasked.
    for says_continue in [true, false] {
        let (mut client, mut service) = hop.send(request).await;
        service.head().await;
        if says_continue {
            service.0.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").await.unwrap();
            assert!(client.head().await.starts_with("HTTP/1.1 100"));
        }
        client.0.write_all(b"\r\n\r\n").await.unwrap();
        assert_eq!(service.head().await, "\r\n\r\n");
        service.0.write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n").await.unwrap();
        assert!(client.head().await.starts_with("HTTP/1.1 204"));
    }
}

#[tokio::test]
async fn an_http2_post_with_no_body_says_so_in_http1() {
    let hop = Hop::start().await;
    let client = Client::http2(hop.alse.address);
    tokio::spawn(async move { client.try_open(Request::post("/").body(body("")).unwrap()).await });
    assert!(Raw(hop.listener.accept().await.unwrap().0).head().await.contains("content-length: 0\r\n"));
}

#[tokio::test]
async fn the_wait_for_a_100_holds_a_slot_only_if_the_service_is_known_to_send_one() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let alse = in_front_of(listener.local_addr().unwrap(), &format!("upload_timeout = '1s'\n{PINNED}")).await;
    let (hop, request) = (
        Hop { alse, listener },
        "PUT / HTTP/1.1\r\nhost: h\r\nexpect: 100-continue\r\ncontent-length: 4\r\n\r\n",
    );
    let (mut ignored, _service) = hop.send(request).await;
    hop.alse.until_gate_holds(0, 1).await;
    assert!(ignored.head().await.starts_with("HTTP/1.1 408"));

    let mut met = hop.answer(request, "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n").await;
    assert!(met.head().await.starts_with("HTTP/1.1 100"));
    drop(met);
    let _queued = hop.send(request).await;
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    hop.alse.until_gate_holds(1, 0).await;
}
