//! The signals that a gate fetches for itself.

use alse_testkit::{Raw, Stub, eventually};
use tokio::net::TcpListener;

use crate::{gate, reading};

#[tokio::test]
async fn an_inference_servers_waiting_requests_are_scraped() {
    let page =
        Stub::start(200, "vllm:waiting{model=\"big\"} 40\nvllm:waiting{model=\"other\"} 900\nslots 8\n")
            .await;
    let source =
        format!("scrape = '{}', metric = 'vllm:waiting', labels.model = 'big', over = 'slots'", page.url());
    let alse = gate(&format!("signal.waiting = {{ {source}, target = 1 }}")).await;
    alse.until_bound_by("waiting", async || {}).await;
    assert_eq!(reading(&alse, "waiting").await["value"], 5.0);

    page.answer(200, "slots 8\n");
    let error = async || reading(&alse, "waiting").await["error"].to_string();
    eventually("the metric is missed", async || error().await.contains("no metric vllm:waiting")).await;
}

#[tokio::test]
async fn a_query_looks_back_over_two_scrapes_a_minute_apart() {
    for (setting, seconds) in [("", 150), (", stale_after = '3s'", 150), (", stale_after = '10min'", 600)] {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let source = format!("prometheus = 'http://{}', query = 'up'", server.local_addr().unwrap());
        let _alse = gate(&format!("signal.up = {{ {source}, target = 1{setting} }}")).await;
        let head = Raw(server.accept().await.unwrap().0).head().await;
        assert!(head.contains(&format!("lookback_delta={seconds} ")), "{head}");
    }
}

#[tokio::test]
async fn an_answer_with_too_many_series_to_decode_is_an_error() {
    let series = "{},".repeat(100_000);
    let server =
        Stub::start(200, &format!(r#"{{"data":{{"resultType":"vector","result":[{series}{{}}]}}}}"#)).await;
    let alse =
        gate(&format!("signal.up = {{ prometheus = '{}', query = 'up', target = 1 }}", server.url())).await;
    let error = async || reading(&alse, "up").await["error"].to_string();
    eventually("it is refused", async || error().await.contains("too many series")).await;
    assert!(alse.metric(r#"alse_signal_errors_total{signal="up"}"#).await >= 1.0);
}

#[tokio::test]
async fn a_failing_probe_sheds_until_it_passes() {
    let health = Stub::start(503, "").await;
    let alse = gate(&format!("signal.health = {{ probe = '{}', target = '20s' }}", health.url())).await;
    alse.until_bound_by("health", async || {}).await;
    health.answer(200, "");
    alse.until_unbound().await;
    assert_eq!(reading(&alse, "health").await["stale"], false);
}

#[tokio::test]
async fn a_container_near_its_memory_limit_sheds() {
    let mount = tempfile::tempdir().unwrap();
    for (name, content) in [
        ("cgroup.controllers", ""),
        ("memory.current", "99"),
        ("memory.max", "100"),
        ("memory.stat", "inactive_file 0"),
    ] {
        std::fs::write(mount.path().join(name), content).unwrap();
    }
    let alse = gate(&format!(
        "signal.memory = {{ container = 'memory', cgroup_mount = {:?}, target = '50%' }}",
        mount.path()
    ))
    .await;
    alse.until_bound_by("memory", async || {}).await;
}
