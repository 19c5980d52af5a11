//! Signals from the real OpenTelemetry SDK, Prometheus and gRPC programs.

use std::process::Command;

use alse_testkit::{Daemon, Running, Server, Stub, assert_fails_naming, eventually, trial_with};
use libtest_mimic::Trial;
use serde_json::json;

use crate::{ALSE, in_repository, stdout_of};

pub fn trials() -> Vec<Trial> {
    vec![
        trial_with(&["python-with-otel"], "signals::the_opentelemetry_sdk_moves_the_ratio", opentelemetry),
        trial_with(
            &["prometheus"],
            "signals::prometheus_moves_the_ratio_and_local_signals_outlive_it",
            prometheus,
        ),
        trial_with(&["grpcurl"], "signals::values_and_contracts_come_over_grpc", grpc_push),
        trial_with(&["etcd"], "signals::a_failed_grpc_probe_sheds", grpc_probe),
    ]
}

const DELTA: (&str, &str) = ("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta");
const EXPONENTIAL: (&str, &str) =
    ("OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION", "base2_exponential_bucket_histogram");
const GZIP: (&str, &str) = ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip");

async fn opentelemetry() {
    let (spans, metric) = ("spans = 'shop'", "metric = 'http.server.duration', latency = true");
    for (source, what, protocol, setting) in [
        (spans, "traces", "grpc", Some(GZIP)),
        (spans, "traces", "http", None),
        (metric, "metrics", "grpc", None),
        (metric, "metrics", "grpc", Some(EXPONENTIAL)),
        (metric, "metrics", "http", Some(GZIP)),
        (metric, "metrics", "http", Some(DELTA)),
    ] {
        let alse =
            Daemon::deciding(ALSE, &format!("target_p95 = '200ms'\nsignal.shop = {{ {source} }}")).await;
        let mut service = Command::new("python-with-otel");
        service.arg(in_repository("tests/e2e/real_programs/slow_service.py"));
        service
            .args([what, protocol, &format!("http://{}", alse.address)])
            .env("no_proxy", "*")
            .envs(setting);
        let _service = Running(service.spawn().unwrap());
        alse.until_bound_by("shop", async || {}).await;
        let seconds = alse.status().await["signals"]["readings"]["shop"]["value"].as_f64().unwrap();
        assert!((0.85..1.1).contains(&seconds), "{what} over {protocol} with {setting:?}: {seconds}");
    }
}

async fn prometheus() {
    let page = Stub::start(200, "waiting{pod=\"a\"} 50\nwaiting{pod=\"b\"} 1\n").await;
    let mut prometheus = Server::prometheus(&[page.address]);
    prometheus.start().await;
    let signals = [
        ("worst", "max(waiting)"),
        ("each", "waiting"),
        ("empty", "missing"),
        ("nan", "vector(0)/0"),
    ]
    .map(|(name, query)| {
        format!(
            "signal.{name} = {{ prometheus = '{}', query = '{query}', target = 10, stale_after = '3s' }}\n",
            prometheus.url()
        )
    });
    let alse =
        Daemon::deciding(ALSE, &format!("target_p95 = '1s'\nsignal.local.target = 1\n{}", signals.concat()))
            .await;
    alse.until_bound_by("worst", async || {}).await;
    for (name, words) in
        [("each", "the query waiting: it gives 2 series"), ("empty", "no number"), ("nan", "no number")]
    {
        let error = async || alse.status().await["signals"]["readings"][name]["error"].to_string();
        eventually(words, async || error().await.contains(words)).await;
    }

    prometheus.kill();
    alse.until_unbound().await;
    assert_eq!(alse.metric(r#"alse_signal_stale{signal="worst"}"#).await, 1.0);
    alse.until_bound_by("local", async || {
        alse.client.post("/v1/signals", json!({ "name": "local", "value": 5 })).await;
    })
    .await;
}

async fn grpc_push() {
    let alse = Daemon::deciding(ALSE, "target_p95 = '1s'\nsignal.jobs.target = 10").await;
    let call = |method: &str, messages: &str| {
        let mut grpcurl = Command::new("grpcurl");
        grpcurl.args([
            "-plaintext",
            "-d",
            messages,
            &alse.address.to_string(),
            &format!("alse.v1.Signals/{method}"),
        ]);
        grpcurl
    };
    let readings = r#"{"name":"jobs","value":90,"source":"a"} {"name":"jobs","value":1,"source":"b"}"#;
    alse.until_bound_by("jobs", async || drop(stdout_of(&mut call("Push", readings)))).await;
    assert_fails_naming(
        &call("Push", r#"{"name":"job","value":1}"#).output().unwrap(),
        &["InvalidArgument", r#""job""#, "jobs"],
    );
    stdout_of(&mut call("Grant", r#"{"requests_per_second":0.5,"ttl_ms":600000}"#));
    alse.until_bound_by("contract", async || {}).await;
}

async fn grpc_probe() {
    let mut etcd = Server::etcd().await;
    let config =
        format!("target_p95 = '1s'\nsignal.store = {{ grpc_probe = '{}', target = '20s' }}", etcd.url());
    let alse = Daemon::deciding(ALSE, &config).await;
    eventually("it is healthy", async || alse.metric(r#"alse_signal_level{signal="store"}"#).await < 1.0)
        .await;
    etcd.kill();
    alse.until_bound_by("store", async || {}).await;
}
