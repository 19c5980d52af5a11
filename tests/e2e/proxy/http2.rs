//! The corners of HTTP/2, frame by frame on both sides.

use std::future::poll_fn;

use alse_testkit::{Daemon, Raw};
use bytes::Bytes;
use h2::client::SendRequest;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use http::{Request, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::{GENEROUS, in_front_of, start};

type Call = (Request<RecvStream>, SendResponse<Bytes>);

async fn in_front_of_listener() -> (Daemon, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = format!("upstream_protocol = 'http2'\n{GENEROUS}");
    (in_front_of(listener.local_addr().unwrap(), &config).await, listener)
}

fn calls_to(listener: TcpListener) -> mpsc::UnboundedReceiver<Call> {
    let (calls, received) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut connection = h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
        while let Some(Ok(call)) = connection.accept().await {
            let _ = calls.send(call);
        }
    });
    received
}

async fn connect(alse: &Daemon) -> SendRequest<Bytes> {
    let (sender, connection) =
        h2::client::handshake(TcpStream::connect(alse.address).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    sender
}

async fn read(body: &mut RecvStream) -> Vec<u8> {
    let mut all = Vec::new();
    while let Some(data) = body.data().await.transpose().unwrap() {
        body.flow_control().release_capacity(data.len()).unwrap();
        all.extend(data);
    }
    all
}

fn status(code: u16) -> Response<()> {
    Response::builder().status(code).body(()).unwrap()
}

/// Gives the status, or the reason of a reset.
async fn post(alse: &Daemon, payload: Vec<u8>) -> impl Future<Output = Result<u16, Option<Reason>>> + use<> {
    let (response, mut upload) =
        connect(alse).await.send_request(Request::post("http://h/").body(()).unwrap(), false).unwrap();
    upload.send_data(payload.into(), true).unwrap();
    async { response.await.map(|response| response.status().into()).map_err(|error| error.reason()) }
}

#[tokio::test]
async fn a_refused_head_request_gets_no_body() {
    let (_backend, alse) = start(&format!("{GENEROUS}[gate.tenant.no]\nmin_shed = 1")).await;
    let request = Request::head("http://h/").header("x-tenant-id", "no").body(()).unwrap();
    let response = connect(&alse).await.send_request(request, true).unwrap().0.await.unwrap();
    assert!(response.status() == 429 && response.body().is_end_stream());
}

#[tokio::test]
async fn only_the_service_answers_an_expectation() {
    let (alse, listener) = in_front_of_listener().await;
    let (mut calls, mut client) = (calls_to(listener), connect(&alse).await);
    for is_welcome in [false, true] {
        let request = Request::put("http://h/").header("expect", "100-continue").body(()).unwrap();
        let (mut response, mut upload) = client.send_request(request, false).unwrap();
        let (mut request, mut reply) = calls.recv().await.unwrap();
        if is_welcome {
            reply.send_informational(status(100)).unwrap();
            assert_eq!(poll_fn(|cx| response.poll_informational(cx)).await.unwrap().unwrap().status(), 100);
            upload.send_data("hello".into(), true).unwrap();
            assert_eq!(read(request.body_mut()).await, b"hello");
        }
        reply.send_response(status(401), true).unwrap();
        assert!(poll_fn(|cx| response.poll_informational(cx)).await.is_none());
        assert_eq!(response.await.unwrap().status(), 401);
    }
}

#[tokio::test]
async fn a_refused_stream_is_sent_again_whole_unless_it_is_too_large() {
    let (alse, listener) = in_front_of_listener().await;
    let mut calls = calls_to(listener);
    for (bytes, expected) in [(100_000, Ok(200)), (300_000, Err(Some(Reason::REFUSED_STREAM)))] {
        let payload: Vec<u8> = (0..bytes).map(|index| (index % 251) as u8).collect();
        let answer = post(&alse, payload.clone()).await;
        let (mut request, mut reply) = calls.recv().await.unwrap();
        // The one is refused halfway, and the other once all of it has been sent.
        if expected.is_ok() {
            request.body_mut().data().await;
        } else {
            read(request.body_mut()).await;
        }
        reply.send_reset(Reason::REFUSED_STREAM);
        drop(request);
        if expected.is_ok() {
            let (mut request, mut reply) = calls.recv().await.unwrap();
            assert!(read(request.body_mut()).await == payload);
            reply.send_response(status(200), true).unwrap();
        }
        assert_eq!(answer.await, expected);
    }
}

#[tokio::test]
async fn a_call_past_a_goaway_is_sent_again_and_one_before_it_is_not() {
    for (last_stream, expected) in [(0, Ok(200)), (1, Ok(502))] {
        let (alse, listener) = in_front_of_listener().await;
        let answer = post(&alse, b"payload".into()).await;
        // By hand, since a library would not disown a stream that it has read.
        let (mut first, mut seen) = (Raw(listener.accept().await.unwrap().0), Vec::new());
        first.0.write_all(&[0, 0, 0, 4, 0, 0, 0, 0, 0]).await.unwrap();
        while !seen.ends_with(b"payload") {
            seen.push(first.0.read_u8().await.unwrap());
        }
        first.0.write_all(&[0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, last_stream, 0, 0, 0, 0]).await.unwrap();
        first.0.shutdown().await.unwrap();
        let mut calls = calls_to(listener);
        tokio::spawn(async move {
            let (mut request, mut reply) = calls.recv().await.unwrap();
            assert_eq!(read(request.body_mut()).await, b"payload");
            reply.send_response(status(200), true).unwrap();
        });
        assert_eq!(answer.await, expected);
    }
}

#[tokio::test]
async fn a_reset_keeps_its_reason_in_both_directions() {
    let (alse, listener) = in_front_of_listener().await;
    let (mut calls, mut client) = (calls_to(listener), connect(&alse).await);
    let mut call = || client.send_request(Request::post("http://h/").body(()).unwrap(), false).unwrap();

    let (before_head, _upload) = call();
    calls.recv().await.unwrap().1.send_reset(Reason::CANCEL);
    assert_eq!(before_head.await.unwrap_err().reason(), Some(Reason::CANCEL));

    let (after_head, _upload) = call();
    let mut download = calls.recv().await.unwrap().1.send_response(status(200), false).unwrap();
    let mut body = after_head.await.unwrap().into_body();
    download.send_reset(Reason::ENHANCE_YOUR_CALM);
    assert_eq!(body.data().await.unwrap().unwrap_err().reason(), Some(Reason::ENHANCE_YOUR_CALM));

    let (_response, mut upload) = call();
    let (_request, mut reply) = calls.recv().await.unwrap();
    upload.send_reset(Reason::CANCEL);
    assert_eq!(poll_fn(|cx| reply.poll_reset(cx)).await.unwrap(), Reason::CANCEL);
    alse.until_gate_holds(0, 0).await;
}

#[tokio::test]
async fn a_large_head_from_the_service_is_passed_on() {
    let (alse, listener) = in_front_of_listener().await;
    let mut client = Raw::send(alse.address, "GET / HTTP/1.1\r\nhost: h\r\n\r\n").await;
    let response = (0..20).fold(Response::builder(), |head, _| head.header("set-cookie", "x".repeat(3_000)));
    calls_to(listener).recv().await.unwrap().1.send_response(response.body(()).unwrap(), true).unwrap();
    assert_eq!(client.head().await.matches("set-cookie").count(), 20);
}
