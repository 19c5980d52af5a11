//! What a daemon does when its log or its admin listener is left waiting, and when it calls itself ready.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use alse_testkit::{Backend, Client, Raw, Running, Stub, TIMEOUT, eventually, free_port, signal};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use crate::{ALSE, GENEROUS, in_front_of, start};

#[tokio::test]
async fn a_log_that_nobody_reads_holds_up_neither_requests_nor_the_exit() {
    let (backend, folder) = (Backend::start().await, tempfile::tempdir().unwrap());
    let [listen, admin] = [(); 2].map(|()| Client::http1(([127, 0, 0, 1], free_port()).into()));
    let path = folder.path().join("alse.toml");
    let addresses = format!("admin = '{}'\n[proxy]\nlisten = '{}'\n", admin.address, listen.address);
    std::fs::write(&path, format!("{addresses}upstream = 'http://{}'\n{GENEROUS}", backend.address)).unwrap();
    let mut alse = Running(
        Command::new(ALSE).args(["proxy", "--config"]).arg(&path).stderr(Stdio::piped()).spawn().unwrap(),
    );
    let mut log = BufReader::new(alse.0.stderr.take().unwrap());
    log.read_line(&mut String::new()).unwrap();

    // Each reload logs a line.
    let flood = format!("while kill -HUP {}; do sleep 0.0005; done", alse.0.id());
    let flood = Running(Command::new("sh").args(["-c", &flood]).spawn().unwrap());
    eventually("lines are dropped", async || {
        let metrics = admin.get("/metrics").await;
        metrics
            .text()
            .lines()
            .any(|line| line.strip_prefix("alse_log_lines_dropped_total ").is_some_and(|count| count != "0"))
    })
    .await;
    drop(flood);
    assert_eq!(
        [listen.get("/").await.status, listen.get("/crash").await.status, admin.get("/healthz").await.status],
        [200, 502, 200]
    );
    signal("TERM", alse.0.id());
    eventually("it exits", async || alse.0.try_wait().unwrap().is_some_and(|status| status.success())).await;
}

#[tokio::test]
async fn silent_admin_connections_make_way_and_end_in_time() {
    let (_backend, alse) = start(GENEROUS).await;
    let mut silent = Vec::new();
    for start in ["", "GET /status HTTP/1.1\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"].repeat(100) {
        silent.push(Raw::send(alse.admin.address, start).await);
    }
    assert_eq!(silent[0].head().await, "", "the oldest is closed");
    assert_eq!(Client::http1(alse.admin.address).get("/healthz").await.status, 200);

    let head = "POST /calibration HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: 9\r\n\r\n{";
    assert!(Raw::send(alse.admin.address, head).await.head().await.starts_with("HTTP/1.1 400"));
    for newest in &mut silent[297..] {
        timeout(TIMEOUT, newest.0.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn it_is_ready_only_while_the_service_listens_however_overloaded_that_is() {
    let address = ([127, 0, 0, 1], free_port()).into();
    let (waiting, other) = (
        in_front_of(address, &format!("wait_for_upstream = true\n{GENEROUS}")).await,
        in_front_of(address, GENEROUS).await,
    );
    let readiness = async || waiting.admin.get("/readyz").await.status;
    assert_eq!(
        [
            readiness().await,
            waiting.admin.get("/healthz").await.status,
            other.admin.get("/readyz").await.status
        ],
        [503, 200, 200]
    );

    // It accepts nothing, and its backlog is full.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(address).unwrap();
    let listener = socket.listen(1).unwrap();
    eventually("it is ready", async || readiness().await == 200).await;
    let _fillers = [(); 3].map(|()| tokio::spawn(TcpStream::connect(address)));
    eventually("a request cannot connect", async || waiting.client.get("/").await.status == 502).await;
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    assert!(waiting.logged("the service does not listen: not ready").is_empty());

    drop(listener);
    eventually("it is unready", async || readiness().await == 503).await;
}

#[tokio::test]
async fn with_a_health_check_it_waits_for_one_pass_and_forgives_later_failures() {
    let service = Stub::start(503, "loading").await;
    let alse =
        in_front_of(service.address, &format!("wait_for_upstream = true\nhealth_check = '/up'\n{GENEROUS}"))
            .await;
    eventually("it is checked", async || service.asked("/up").len() > 1).await;
    assert_eq!(alse.admin.get("/readyz").await.status, 503);
    let waiting = alse.until_logged("waiting for the service: not ready", 1).await;
    assert!(waiting["error"].as_str().unwrap().contains("503"));
    service.answer(200, "up");
    eventually("it is ready", async || alse.admin.get("/readyz").await.status == 200).await;
    eventually("it is in service", async || {
        alse.status().await["upstream"]["replicas"][0]["in_service"] == true
    })
    .await;
    service.answer(503, "overloaded");
    eventually("it is out of service", async || {
        alse.status().await["upstream"]["replicas"][0]["in_service"] == false
    })
    .await;
    assert_eq!(alse.admin.get("/readyz").await.status, 200);
}
