//! `alse calibrate` and a running proxy. How well it finds a knee is the simulator's to test.

use std::fs;
use std::process::Output;

use alse_testkit::{Daemon, assert_fails_naming, body, eventually};
use http::Request;
use tokio::process::Command;

use crate::{ALSE, GENEROUS, start};

async fn calibrate(alse: &Daemon) -> Output {
    let arguments = ["calibrate", "--step", "200ms", "--admin", &alse.admin.address.to_string()];
    Command::new(ALSE).args(arguments).current_dir(&alse.folder).output().await.unwrap()
}

#[tokio::test]
async fn it_says_why_it_has_no_result_and_stores_nothing() {
    for (config, cause) in [("", "longer --step"), ("observe = true", "only observes")] {
        let (_backend, alse) = start(&format!("{GENEROUS}{config}")).await;
        assert_fails_naming(&calibrate(&alse).await, &[cause]);
        assert!(!alse.folder.path().join("alse-baseline.json").exists());
    }
}

#[tokio::test]
async fn a_ratio_spares_critical_requests_lapses_by_itself_and_cannot_be_set_by_a_web_page() {
    let (_backend, alse) = start(GENEROUS).await;
    let from_page = Request::post("/calibration")
        .header("origin", "http://page.test")
        .header("content-type", "application/json");
    assert_eq!(alse.admin.send(from_page.body(body("1")).unwrap()).await.status, 403);
    eventually("a request is shed", async || {
        alse.admin.post("/calibration", 1).await;
        assert_eq!(alse.client.get_with("/", &[("x-priority", "critical")]).await.status, 200);
        alse.client
            .get("/")
            .await
            .headers
            .get("x-shedding-reason")
            .is_some_and(|reason| reason == "calibration")
    })
    .await;
    eventually("it lapses", async || alse.client.get("/").await.status == 200).await;
}

#[tokio::test]
async fn a_baseline_of_format_1_sets_the_first_limit_and_a_newer_one_is_left_alone() {
    let stored = alse_testkit::in_repository("tests/e2e/proxy/baseline-v1.json");
    let stored = stored.to_str().unwrap();
    let (_backend, alse) = start(&format!("{GENEROUS}baseline = '{stored}'")).await;
    assert_eq!(alse.gate("limit").await, 50);
    fs::write(alse.folder.path().join("alse-baseline.json"), r#"{"version": 2}"#).unwrap();
    assert_fails_naming(&calibrate(&alse).await, &["alse-baseline.json", "newer ALSE"]);
}
