//! Requests that take long for reasons of their own, or of their clients, cost the others nothing.

use alse_testkit::{Client, Daemon, Raw, body, eventually};
use futures_util::future::join_all;
use http::Request;
use http_body_util::BodyExt;
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;

use crate::{PINNED, TIGHT, start};

fn grpc_call(path: &str) -> Request<alse_testkit::Body> {
    Request::post(path).header("content-type", "application/grpc").body(body(vec![0; 5])).unwrap()
}

async fn assert_serves(alse: &Daemon) {
    let answers = join_all((0..4).map(|_| alse.client.get("/"))).await;
    assert!(answers.iter().all(|answer| answer.status == 200), "{answers:?}");
}

#[tokio::test]
async fn requests_that_hang_leave_the_limit_and_are_still_answered() {
    let (backend, alse) = start(TIGHT).await;
    let mut hung = JoinSet::new();
    for _ in 0..60 {
        let client = alse.client.clone();
        hung.spawn(async move { client.get("/hold").await });
        assert_serves(&alse).await;
    }
    eventually("all are stragglers", async || {
        assert_serves(&alse).await;
        alse.metric("alse_stragglers").await == 60.0
    })
    .await;
    alse.until_gate_holds(0, 0).await;
    backend.release();
    assert!(hung.join_all().await.iter().all(|answer| answer.text() == "released"));
    eventually("none is left", async || alse.gate("stragglers").await == 0).await;
}

#[tokio::test]
async fn a_service_that_answers_nothing_is_probed_and_then_served_in_full() {
    let (backend, alse) = start(TIGHT).await;
    let mut waiting = alse.until_it_probes().await;
    let before = backend.held();
    eventually("a probe gets through", async || {
        let client = alse.client.clone();
        waiting.spawn(async move { client.get("/hold").await });
        backend.held() > before
    })
    .await;
    backend.release();
    eventually("it is healthy", async || {
        alse.client.get("/").await.status == 200 && alse.status().await["gate"]["health"] == "healthy"
    })
    .await;
    assert_serves(&alse).await;
}

#[tokio::test]
async fn a_stalled_upload_holds_no_slot_and_can_still_finish() {
    let (_backend, alse) = start(PINNED).await;
    let mut uploads = Vec::new();
    for count in 1..=10 {
        let half = "PUT /upload HTTP/1.1\r\nhost: h\r\ncontent-length: 8\r\n\r\nhalf";
        uploads.push(Raw::send(alse.address, half).await);
        alse.until_gate_holds(0, count).await;
    }
    assert_serves(&alse).await;
    for upload in &mut uploads {
        upload.0.write_all(b"more").await.unwrap();
        assert!(upload.head().await.starts_with("HTTP/1.1 200"));
    }
    alse.until_gate_holds(0, 0).await;
}

#[tokio::test]
async fn a_reader_that_stalls_holds_no_slot() {
    let (_backend, alse) = start(PINNED).await;
    let mut readers = Vec::new();
    for count in 1..=10 {
        readers.push(Raw::send(alse.address, "GET /large HTTP/1.1\r\nhost: h\r\n\r\n").await);
        alse.until_gate_holds(0, count).await;
    }
    assert_serves(&alse).await;
}

#[tokio::test]
async fn quiet_grpc_watches_hold_no_slot_and_meet_no_upstream_timeout() {
    // A limit that was set by hand bounds every call that has not been answered, unless it is a declared stream.
    for gate in [TIGHT.to_owned(), format!("{PINNED}stream_paths = ['/hold/watch']")] {
        let (backend, alse) = start(&format!("upstream_timeout = '1s'\n{gate}")).await;
        let (client, mut watches) = (Client::http2(alse.address), JoinSet::new());
        for count in 1..=12 {
            // The service sends its headers at once for the one, and nothing at all for the other.
            let (client, path) = (client.clone(), ["/pkg.Service/Watch", "/hold/watch"][count % 2]);
            watches.spawn(async move { client.send(grpc_call(path)).await });
            eventually("its slot is free", async || {
                assert_serves(&alse).await;
                backend.held() == count && alse.gate("in_flight").await == 0
            })
            .await;
        }
        assert_eq!(alse.client.get("/hold").await.status, 504, "a plain call does time out");
        backend.release();
        assert!(watches.join_all().await.iter().all(|answer| !answer.body.is_empty()));
    }
}

#[tokio::test]
async fn a_grpc_call_is_timed_to_its_first_message_and_not_to_its_headers() {
    let (backend, alse) = start(crate::GENEROUS).await;
    let call = Client::http2(alse.address).open(grpc_call("/pkg.Service/Watch")).await;
    assert_eq!([alse.gate("in_flight").await, alse.gate("streams").await], [1, 0]);
    assert!(alse.status().await["gate"]["slowdown"].is_null());
    backend.release();
    call.collect().await.unwrap();
    eventually("it has been timed", async || !alse.status().await["gate"]["slowdown"].is_null()).await;
}
