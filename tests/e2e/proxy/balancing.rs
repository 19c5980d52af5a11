//! Several replicas behind one proxy.

use alse_testkit::{Backend, Daemon, Raw, Stub, body, eventually, free_port};
use http::Request;
use tokio::net::{TcpListener, UnixListener};
use tokio::task::JoinSet;
use tonic::transport::server::TcpIncoming;
use tonic_health::ServingStatus;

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
    alse.until_logged("out of service", 1).await;
    let logged = alse.logged("out of service");
    assert!(logged.len() == 1 && logged[0]["error"] == "GET /up was answered with 503 Service Unavailable");
}

#[tokio::test]
async fn a_health_check_that_every_replica_fails_stops_no_request() {
    let (one, other) = (Stub::start(404, "here").await, Stub::start(404, "here").await);
    let alse = balancing(&[one.url(), other.url()], "health_check = '/mistyped'").await;
    until_in_service(&alse, 0).await;
    assert_eq!(alse.client.get("/").await.text(), "here");
}

#[tokio::test]
async fn a_replica_that_fails_is_ejected_and_probed_back_in() {
    let (steady, ailing) = (Stub::start(200, "steady").await, Stub::start(500, "ailing").await);
    let alse = balancing(&[steady.url(), ailing.url()], "").await;
    eventually("it is ejected", async || {
        alse.client.get("/").await;
        alse.metric("alse_replicas_ejected").await == 1.0
    })
    .await;
    let before = ailing.asked("/").len();
    for _ in 0..100 {
        alse.client.get("/").await;
    }
    assert!(ailing.asked("/").len() - before < 5);
    assert_eq!(alse.admin.get("/demand").await.json()["replicas"], 1);

    ailing.answer(200, "well");
    eventually("it returns", async || {
        alse.client.get("/").await;
        alse.status().await["upstream"]["replicas"][1]["ejected"] == false
    })
    .await;
    alse.until_logged("no longer ejected", 1).await;
}

#[tokio::test]
async fn a_replica_that_hangs_up_loses_only_what_is_not_safe_to_repeat() {
    for (config, ejections) in [("", 1.0..f64::MAX), ("max_ejected = 0", 0.0..1.0)] {
        let (steady, rude) =
            (Stub::start(200, "steady").await, TcpListener::bind("127.0.0.1:0").await.unwrap());
        let alse = balancing(&[steady.url(), format!("http://{}", rude.local_addr().unwrap())], config).await;
        tokio::spawn(async move { while rude.accept().await.is_ok() {} });
        eventually("a POST is lost", async || {
            alse.client.send(Request::post("/").body(body("")).unwrap()).await.status == 502
        })
        .await;
        for _ in 0..200 {
            assert_eq!(alse.client.get("/").await.text(), "steady");
        }
        assert!(ejections.contains(&alse.metric("alse_ejections_total").await), "{config}");
    }
}

#[tokio::test]
async fn a_grpc_health_check_follows_the_named_services_status() {
    let ((reporter, service), incoming) =
        (tonic_health::server::health_reporter(), TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap());
    let upstreams = [format!("http://{}", incoming.local_addr().unwrap())];
    tokio::spawn(tonic::transport::Server::builder().add_service(service).serve_with_incoming(incoming));
    let named = balancing(&upstreams, "health_check = 'grpc:shop.Cart'").await;
    let whole = balancing(&upstreams, "health_check = 'grpc'\nwait_for_upstream = true").await;
    until_in_service(&named, 0).await;
    for (status, count) in [(ServingStatus::Serving, 1), (ServingStatus::NotServing, 0)] {
        reporter.set_service_status("shop.Cart", status).await;
        until_in_service(&named, count).await;
    }
    assert_eq!(whole.admin.get("/readyz").await.status, 200);
}

#[tokio::test]
async fn a_service_on_a_unix_socket_is_served_once_it_is_there() {
    let (backend, folder) = (Backend::start().await, tempfile::tempdir().unwrap());
    let path = folder.path().join("app.sock");
    let alse = balancing(&[format!("unix:{}", path.display())], "").await;
    assert_eq!(alse.client.get("/").await.status, 502);
    let listener = UnixListener::bind(&path).unwrap();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = Raw::send(backend.address, "").await.0;
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    assert_eq!(alse.client.post("/upload", "hello").await.text(), "5");
    assert_eq!(alse.status().await["upstream"]["replicas"][0]["address"], format!("unix:{}", path.display()));
}
