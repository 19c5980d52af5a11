//! Clients that send too much, too slowly or something odd leave the others served.

use alse_testkit::Raw;

use crate::{GENEROUS, TIGHT, start};

#[tokio::test]
async fn oversized_or_malformed_heads_are_refused() {
    let (backend, alse) = start(GENEROUS).await;
    let huge = format!("GET / HTTP/1.1\r\nx: {}\r\n\r\n", "a".repeat(200_000));
    let many = format!("GET / HTTP/1.1\r\n{}\r\n", "x: a\r\n".repeat(200));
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
