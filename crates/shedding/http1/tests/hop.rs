//! A hop built of both ends, over pipes that cut the bytes anywhere, against hyper.

use std::convert::Infallible;
use std::pin::pin;

use alse_http1::server::AfterResponse;
use alse_http1::{BoxError, client, server};
use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

type Body = BoxBody<Bytes, BoxError>;

/// It stops when either side does. `upstream` is asked for each new connection.
fn hop(pipe_bytes: usize, upstream: impl Fn() -> DuplexStream + Send + Sync + 'static) -> DuplexStream {
    let (near, far) = duplex(pipe_bytes);
    tokio::spawn(async move {
        let mut client = server::Connection::new(far);
        while let Some(request) = client.request().await {
            let mut request = request.map(|body| body.map_err(BoxError::from).boxed());
            let answer = pin!(async {
                match client::Connection::new(upstream()).send(&mut request).await {
                    Ok(response) => response.map(|body| body.map_err(BoxError::from).boxed()),
                    Err(_) => {
                        Response::builder().status(StatusCode::BAD_GATEWAY).body(Body::default()).unwrap()
                    }
                }
            });
            if !matches!(client.respond(answer, || false).await, Ok(AfterResponse::Next)) {
                break;
            }
        }
        client.close().await;
    });
    near
}

fn echo(pipe_bytes: usize) -> DuplexStream {
    let (near, far) = duplex(pipe_bytes);
    let answer = async |request: Request<Incoming>| {
        Response::builder().header("trailer", "x-sum").body(request.into_body())
    };
    let mut http = hyper::server::conn::http1::Builder::new();
    tokio::spawn(http.auto_date_header(false).serve_connection(TokioIo::new(far), service_fn(answer)));
    near
}

fn saying(answer: &'static str) -> DuplexStream {
    let (near, mut far) = duplex(1 << 20);
    tokio::spawn(async move {
        far.read_u8().await?;
        far.write_all(answer.as_bytes()).await
    });
    near
}

/// All that comes back until the hop closes.
async fn exchange(mut hop: DuplexStream, request: &str) -> String {
    let (mut answer, (mut reader, mut writer)) = (String::new(), tokio::io::split(&mut hop));
    let _ = tokio::join!(writer.write_all(request.as_bytes()), reader.read_to_string(&mut answer));
    answer
}

#[derive(Clone, Debug)]
enum Message {
    Sized(Vec<u8>),
    Chunked(Vec<Vec<u8>>, bool),
}

impl Message {
    fn trailers(&self) -> Option<HeaderMap> {
        let sum = || HeaderMap::from_iter([("x-sum".parse().unwrap(), 7.into())]);
        matches!(self, Self::Chunked(_, true)).then(sum)
    }

    fn request(&self) -> (Request<BoxBody<Bytes, Infallible>>, Vec<u8>) {
        let (body, bytes) = match self {
            Self::Sized(bytes) => (Full::from(bytes.clone()).boxed(), bytes.clone()),
            Self::Chunked(chunks, _) => {
                let frames = chunks.iter().map(|chunk| Frame::data(chunk.clone().into()));
                let frames: Vec<_> = frames.chain(self.trailers().map(Frame::trailers)).map(Ok).collect();
                (StreamBody::new(stream::iter(frames)).boxed(), chunks.concat())
            }
        };
        (Request::put("/").header("te", "trailers").header("trailer", "x-sum").body(body).unwrap(), bytes)
    }
}

fn message() -> impl Strategy<Value = Message> {
    let bytes = || vec(proptest::sample::select(&b"0a\r\n\xff"[..]), 0..300);
    prop_oneof![
        bytes().prop_map(Message::Sized),
        (0..70_000usize).prop_map(|length| Message::Sized(vec![b'x'; length])),
        (vec(bytes(), 0..5), any::<bool>()).prop_map(|(chunks, sums)| Message::Chunked(chunks, sums)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn bodies_and_trailers_arrive_whole_however_they_are_cut(
        messages in vec(message(), 1..4),
        pipe_bytes in prop_oneof![5..100usize, Just(1 << 20)],
    ) {
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
            let hop = TokioIo::new(hop(pipe_bytes, move || echo(pipe_bytes)));
            let (mut sender, connection) = hyper::client::conn::http1::handshake(hop).await.unwrap();
            tokio::spawn(connection);
            for message in messages {
                let (request, bytes) = message.request();
                sender.ready().await.unwrap();
                let echoed = sender.send_request(request).await.unwrap().collect().await.unwrap();
                assert_eq!(echoed.trailers(), message.trailers().as_ref());
                assert_eq!(echoed.to_bytes(), bytes);
            }
        });
    }
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_answer_is_framed_for_its_client() {
    const GET: &str = "GET / HTTP/1.1\r\nconnection: close\r\n\r\n";
    const BAD: &str = "HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";
    for (request, answer, passed_on) in [
        (
            GET,
            "HTTP/1.0 200 Fine\r\n\r\nab",
            "HTTP/1.1 200 Fine\r\ntransfer-encoding: chunked\r\nconnection: close\r\n\r\n2\r\nab\r\n0\r\n\r\n",
        ),
        (
            "GET / HTTP/1.0\r\n\r\n",
            "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2;x\r\nab\r\n0\r\n\r\n",
            "HTTP/1.0 200 OK\r\nconnection: close\r\n\r\nab",
        ),
        (
            "HEAD / HTTP/1.0\r\n\r\n",
            "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n",
            "HTTP/1.0 200 OK\r\ncontent-length: 9\r\nconnection: close\r\n\r\n",
        ),
        (
            GET,
            "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 304 Not Modified\r\n\r\n",
            "HTTP/1.1 304 Not Modified\r\nconnection: close\r\n\r\n",
        ),
        (
            GET,
            "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nab\r\n",
            "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\nconnection: close\r\n\r\n2\r\nab\r\n",
        ),
        (GET, "HTTP/1.1 200 OK\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\nab", BAD),
        (
            "GET / HTTP/1.0\r\n\r\n",
            "HTTP/1.1 200 OK\r\ncontent-length: 1\r\ntransfer-encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n",
            "HTTP/1.0 200 OK\r\nconnection: close\r\n\r\nab",
        ),
        (
            GET,
            "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n0\r\nset-cookie: a\r\nx: y\r\n\r\n",
            "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\nconnection: close\r\n\r\n0\r\nx: y\r\n\r\n",
        ),
        (GET, "HTTP/1.1 101 Switching Protocols\r\n\r\n", BAD),
    ] {
        assert_eq!(exchange(hop(7, move || saying(answer)), request).await, passed_on);
    }
}

#[tokio::test(start_paused = true)]
async fn pipelined_requests_are_answered_in_order() {
    let requests = "PUT / HTTP/1.1\r\ncontent-length: 1\r\n\r\naPUT / HTTP/1.0\r\ncontent-length: 1\r\n\r\nb";
    let answers = exchange(hop(1 << 10, || echo(1 << 10)), requests).await;
    assert!(answers.contains("\r\n\r\naHTTP/1.0 200") && answers.ends_with("\r\n\r\nb"), "{answers}");
}

#[tokio::test(start_paused = true)]
async fn a_body_with_a_malformed_chunk_never_looks_complete() {
    for chunks in [
        "\r\n\r\n",
        "1\na\r\n0\r\n\r\n",
        "1\r\nab\r\n0\r\n\r\n",
        "1;\nx\r\na\r\n0\r\n\r\n",
        "0\r\nx: y\n\r\n",
        "-1\r\n",
        "10000000000000000\r\n\r\n",
    ] {
        let request =
            format!("PUT / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n{chunks}GET / HTTP/1.0\r\n\r\n");
        let answer = exchange(hop(1 << 10, || echo(1 << 10)), &request).await;
        assert!(!answer.ends_with("\r\n0\r\n\r\n") && !answer.contains("HTTP/1.0"), "{chunks:?}: {answer}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_head_that_comes_byte_by_byte_is_cut_short() {
    let answer = exchange(hop(1, || echo(100)), &format!("GET /{}", "a".repeat(1_000))).await;
    assert!(answer.starts_with("HTTP/1.1 400") && answer.contains("1,000 pieces"), "{answer}");
}
