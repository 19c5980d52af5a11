//! Several replicas behind one proxy.

use alse_testkit::{Backend, Daemon, Stub, eventually, free_port};
use tokio::task::JoinSet;

use crate::GENEROUS;

async fn balancing(upstreams: &[String], config: &str) -> Daemon {
    Daemon::balancing(env!("CARGO_BIN_EXE_alse"), upstreams, &format!("{config}\n{GENEROUS}")).await
}

async fn until_in_service(alse: &Daemon, count: usize) {
    eventually(&format!("{count} are in service"), async || {
        let status = alse.status().await;
        status["upstream"]["replicas"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|replica| replica["in_service"] == true)
            .count()
            == count
    })
    .await;
}

#[tokio::test]
async fn a_replica_that_is_stuck_on_a_request_gets_no_more_while_another_is_free() {
    let (stuck, free) = (Backend::start().await, Stub::start(200, "free").await);
    let alse = balancing(&[format!("http://{}", stuck.address), free.url()], "").await;
    let mut calls = JoinSet::new();
    eventually("one is stuck", async || {
        let client = alse.client.clone();
        let call = calls.spawn(async move { client.get("/hold").await });
        eventually("it is answered or held", async || call.is_finished() || stuck.held() > 0).await;
        stuck.held() > 0
    })
    .await;
    for _ in 0..20 {
        assert_eq!(alse.client.get("/").await.text(), "free");
    }
}

#[tokio::test]
async fn no_request_is_lost_to_an_address_where_nothing_listens() {
    let alive = Stub::start(200, "alive").await;
    let by_name = format!("http://localhost:{}", alive.address.port());
    let alse = balancing(&[format!("http://127.0.0.1:{}", free_port()), by_name], "").await;
    for _ in 0..10 {
        assert_eq!(alse.client.get("/").await.text(), "alive");
    }
    until_in_service(&alse, 1).await;
}

#[tokio::test]
async fn an_unhealthy_replica_leaves_and_is_warmed_before_it_comes_back() {
    let (steady, ailing) = (Stub::start(200, "steady").await, Stub::start(503, "ailing").await);
    let config = "health_check = '/up'\nwarm_up = '/warm'\nwarm_up_requests = 25";
    let alse = balancing(&[steady.url(), ailing.url()], config).await;
    until_in_service(&alse, 1).await;
    for _ in 0..10 {
        assert_eq!(alse.client.get("/").await.text(), "steady");
    }

    ailing.answer(200, "well");
    eventually("it serves again", async || alse.client.get("/").await.text() == "well").await;
    assert_eq!([&steady, &ailing].map(|replica| replica.asked("/warm").len()), [0, 25]);
}

#[tokio::test]
async fn a_health_check_that_every_replica_fails_stops_no_request() {
    let (one, other) = (Stub::start(404, "here").await, Stub::start(404, "here").await);
    let alse = balancing(&[one.url(), other.url()], "health_check = '/mistyped'").await;
    until_in_service(&alse, 0).await;
    assert_eq!(alse.client.get("/").await.text(), "here");
}
