//! The machine fails the proxy, which says so and recovers with no restart.

use alse_testkit::{Raw, eventually, signal};

use crate::{GENEROUS, TIGHT, start};

#[cfg(target_os = "linux")]
#[tokio::test]
async fn running_out_of_descriptors_is_logged_and_not_blamed_on_the_service() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    use tokio::io::AsyncWriteExt;

    const REQUEST: &str = "GET / HTTP/1.1\r\nhost: h\r\n\r\n";
    let (_backend, alse) = start(GENEROUS).await;
    let mut known = Raw::send(alse.address, "CONNECT h:1 HTTP/1.1\r\n\r\n").await;
    known.head().await;
    let limit_to = |current| {
        let limit = Rlimit { current, ..getrlimit(Resource::Nofile) };
        prlimit(Pid::from_raw(alse.id() as i32), Resource::Nofile, limit).unwrap().current
    };
    let usual = limit_to(Some(3));
    known.0.write_all(REQUEST.as_bytes()).await.unwrap();
    assert!(known.head().await.contains("HTTP/1.1 503"));
    let mut newcomer = Raw::send(alse.address, REQUEST).await;
    let line = alse.until_logged("cannot accept connections", 1).await;
    assert_eq!(line["advice"], "raise the limit on open files");

    limit_to(usual);
    assert!(newcomer.head().await.starts_with("HTTP/1.1 200"));
    eventually("the recovery is logged", async || {
        Raw::send(alse.address, REQUEST).await.head().await;
        !alse.logged("connections are accepted again").is_empty()
    })
    .await;
    assert!(alse.logs().iter().all(|line| line["level"] != "ERROR"));
}

#[tokio::test]
async fn a_pause_is_logged_and_loses_no_request() {
    let (backend, alse) = start(TIGHT).await;
    let mut open = Raw::send(alse.address, "GET /hold HTTP/1.1\r\nhost: h\r\n\r\n").await;
    eventually("the request is under way", async || backend.held() == 1).await;
    signal("STOP", alse.id());
    backend.release();
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    signal("CONT", alse.id());
    assert!(open.head().await.starts_with("HTTP/1.1 200"));
    alse.until_logged("the process was paused", 1).await;
    assert_eq!(alse.client.get("/").await.status, 200);
}
