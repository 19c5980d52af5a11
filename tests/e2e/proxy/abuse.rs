//! Clients that send too much, too slowly or something odd leave the others served.

use alse_testkit::{Client, Raw, TIMEOUT, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{GENEROUS, TIGHT, start};

#[tokio::test]
async fn oversized_or_malformed_heads_are_refused() {
    let (backend, alse) = start(GENEROUS).await;
    let huge = format!("GET / HTTP/1.1\r\nx: {}\r\n\r\n", "a".repeat(200_000));
    let many = format!("GET / HTTP/1.1\r\n{}\r\n", "x: a\r\n".repeat(1_001));
    let two_lengths = "POST / HTTP/1.1\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\n";
    let connect = "CONNECT 127.0.0.1:1 HTTP/1.1\r\n\r\n";
    for (head, status) in
        [(&*huge, "431"), (&many, "431"), (two_lengths, "400"), ("\0\0\r\n\r\n", "400"), (connect, "501")]
    {
        assert_eq!(Raw::send(alse.address, head).await.head().await.split(' ').nth(1), Some(status));
    }
    assert_eq!(backend.connections(), 0);
    assert_eq!(alse.client.get_with("/", &[("cookie", &"a".repeat(30_000))]).await.status, 200);
}

#[tokio::test]
async fn conflicting_lengths_are_refused_and_hide_no_second_request() {
    let (backend, alse) = start(GENEROUS).await;
    for lengths in [
        "content-length: 5\r\ntransfer-encoding: chunked",
        "transfer-encoding: chunked\r\ncontent-length: 5",
        "transfer-encoding: chunked, identity",
        "content-length: 5, 0",
        "content-length: -5",
    ] {
        let hiding = format!("POST / HTTP/1.1\r\n{lengths}\r\n\r\n0\r\n\r\nGET /hold HTTP/1.1\r\n\r\n");
        let mut client = Raw::send(alse.address, hiding).await;
        assert!(client.head().await.starts_with("HTTP/1.1 400"), "{lengths}");
        assert!(!client.head().await.contains("HTTP/1.1 "), "{lengths}");
    }
    assert_eq!(backend.connections(), 0);
    assert_eq!(alse.client.get("/").await.status, 200);
}

#[tokio::test]
async fn http2_resets_in_bulk_end_their_connection_and_leave_nothing_in_flight() {
    // By hand and in one write, since a client library may be too slow for the resets to pile up.
    let frame = |kind: u8, flags: u8, stream: u32, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags][..], &stream.to_be_bytes(), payload].concat()
    };
    let (settings, get, cancel) = (frame(4, 0, 0, &[]), b"\x82\x86\x84\x01\x01h", 8u32.to_be_bytes());
    let resets = (1..400).step_by(2).flat_map(|id| [frame(1, 5, id, get), frame(3, 0, id, &cancel)].concat());
    let flood: Vec<u8> =
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".iter().copied().chain(settings).chain(resets).collect();
    let (_backend, alse) = start(GENEROUS).await;
    let (mut client, mut answer) = (Raw::send(alse.address, flood).await, Vec::new());
    tokio::time::timeout(TIMEOUT, client.0.read_to_end(&mut answer)).await.unwrap().unwrap();
    assert!(answer.ends_with(b"\x0btoo_many_resets"), "not told to calm down: {answer:?}");
    assert_eq!(Client::http2(alse.address).get("/").await.status, 200);
    alse.until_gate_holds(0, 0).await;
}

#[tokio::test]
async fn a_client_that_reads_nothing_is_held_back_and_gives_up_its_slot() {
    const OFFERED: usize = 256 << 20;
    let (_backend, alse) = start(TIGHT).await;
    let head = format!("PUT /echo HTTP/1.1\r\nhost: h\r\ncontent-length: {OFFERED}\r\n\r\n");
    let (mut deaf, block, mut taken) = (Raw::send(alse.address, head).await, vec![0; 1 << 20], 0);
    let stalls = std::time::Duration::from_secs(1);
    while let Ok(written) = tokio::time::timeout(stalls, deaf.0.write(&block)).await {
        taken += written.unwrap();
        assert!(taken < OFFERED / 2, "more is taken than sockets hold");
    }
    alse.until_gate_holds(0, 1).await;
    eventually("others are served", async || alse.client.get("/").await.status == 200).await;
}

#[tokio::test]
async fn clients_that_never_finish_their_headers_make_way_for_others() {
    let (_backend, alse) = start(&format!("max_connections = 20\n{GENEROUS}")).await;
    let mut stalled = Vec::new();
    for start in ["", "GET / HTTP/1.1\r\nhost: h", "PRI * HTTP/2.0\r\n\r\nSM"].repeat(30) {
        stalled.push(Raw::send(alse.address, start).await);
    }
    assert_eq!(alse.client.get("/").await.status, 200);
    for oldest in &mut stalled[..60] {
        oldest.head().await;
        assert_eq!(oldest.head().await, "", "it is closed");
    }
}

#[tokio::test]
async fn uploads_that_never_finish_give_up_their_slots_and_are_bounded() {
    let (_backend, alse) = start(&format!("{TIGHT}max_streams = 3")).await;
    let unfinished = "POST /hold HTTP/1.1\r\nhost: h\r\ncontent-length: 100\r\n\r\nsome";
    let mut stalled = Vec::new();
    for _ in 0..3 {
        stalled.push(Raw::send(alse.address, unfinished).await);
    }
    alse.until_gate_holds(0, 3).await;
    assert!(
        Raw::send(alse.address, unfinished).await.head().await.contains("x-shedding-reason: stream_budget")
    );
    assert_eq!(alse.metric("alse_upstream_latency_seconds_count").await, 0.0);
    assert_eq!(alse.client.get("/").await.status, 200);
}

#[tokio::test]
async fn a_response_that_stays_open_gives_up_its_slot() {
    let (_backend, alse) = start(TIGHT).await;
    let _reader = Raw::send(alse.address, "GET /download HTTP/1.1\r\nhost: h\r\n\r\n").await;
    alse.until_gate_holds(0, 1).await;
}

#[tokio::test]
async fn tenant_labels_are_bounded_and_stay_text() {
    let (_backend, alse) = start(GENEROUS).await;
    alse.client.get_with("/", &[("x-tenant-id", r#"a"} 9 \n{ü"#)]).await;
    assert_eq!(
        alse.metric(r#"alse_requests_total{priority="normal",shedded="false",tenant="a\"} 9 \\n{ü"}"#).await,
        1.0
    );

    for id in 0..1_000 {
        alse.client.get_with("/", &[("x-tenant-id", &id.to_string())]).await;
    }
    let metrics = alse.admin.get("/metrics").await;
    let series = metrics.text().lines().filter(|line| line.contains(r#"priority="normal",shedded="false""#));
    let counts: Vec<u32> = series.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
    assert!(counts.len() <= 130);
    assert_eq!(counts.iter().sum::<u32>(), 1_001);
}

#[tokio::test]
async fn an_upload_that_falls_silent_ends_unless_it_is_a_stream() {
    for upstream in ["http1", "http2"] {
        let (_backend, alse) =
            start(&format!("upstream_protocol = '{upstream}'\nupload_timeout = '300ms'\n{TIGHT}")).await;
        let upload = async |path: &str, rest: &str| {
            Raw::send(alse.address, format!("POST {path} HTTP/1.1\r\nhost: h\r\n{rest}")).await
        };
        let chunked = "transfer-encoding: chunked\r\n\r\n1\r\na\r\n";
        let mut call = upload("/upload", &format!("content-type: application/grpc\r\n{chunked}")).await;
        let mut duplex = upload("/echo", chunked).await;
        let mut answered_early = upload("/echo", "content-length: 9\r\n\r\nhalf").await;
        for rest in [
            chunked,
            "content-length: 9\r\n\r\nhalf",
            "accept: text/event-stream\r\ncontent-length: 9\r\n\r\n",
        ] {
            let head = upload("/upload", rest).await.head().await;
            assert!(head.starts_with("HTTP/1.1 408") && head.contains("connection: close"), "{rest}: {head}");
        }
        assert!(answered_early.head().await.starts_with("HTTP/1.1 200"));
        assert!(answered_early.head().await.contains("half"), "it is closed after what came");

        for stream in [&mut call, &mut duplex] {
            stream.0.write_all(b"0\r\n\r\n").await.unwrap();
            assert!(stream.head().await.starts_with("HTTP/1.1 200"));
        }
        assert!(duplex.head().await.ends_with("0\r\n\r\n"));
        alse.until_gate_holds(0, 0).await;
        assert_eq!(alse.metric("alse_upstream_failures_total").await, 0.0);
    }
}
