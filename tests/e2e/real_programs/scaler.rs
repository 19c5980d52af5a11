//! The scaler between a real Prometheus and a real gRPC client.

use std::collections::BTreeSet;
use std::process::Command;

use alse_testkit::{Process, Server, Site, Stub, assert_fails_naming, eventually, trial_with};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::{ALSE, check_metrics, in_repository};

pub fn trials() -> Vec<Trial> {
    vec![
        trial_with(&["prometheus", "promtool"], "a_bad_query_is_named_and_other_services_go_on", queries),
        trial_with(
            &["prometheus"],
            "a_series_that_is_counted_many_times_is_named_and_buys_nothing",
            miscounted,
        ),
        trial_with(&["prometheus", "grpcurl"], "a_grpc_client_reads_the_size_as_keda_would", keda),
    ]
}

/// A Prometheus that scrapes the stub, which starts by serving `page`.
pub async fn monitoring(page: &str) -> (Stub, Server) {
    let exporter = Stub::start(200, page).await;
    let mut prometheus = Server::prometheus(&[exporter.address]);
    prometheus.start().await;
    prometheus.until_it_knows("demand").await;
    (exporter, prometheus)
}

fn service(name: &str, prometheus: &Server, keys: &str) -> String {
    let url = prometheus.url();
    format!("[service.{name}]\nstep = '1s'\nprometheus.url = '{url}'\nprometheus.ready = '4'\n{keys}\n")
}

async fn wanted(alse: &Process, service: &str) -> u64 {
    alse.until(service, "it decides", |view| view["wanted"].is_u64()).await["wanted"].as_u64().unwrap()
}

async fn queries() {
    let (_exporter, prometheus) = monitoring("demand{pod=\"a\"} 450\ndemand{pod=\"b\"} 500\ncpu 0.9\n").await;
    let asking = |name, query| {
        service(name, &prometheus, &format!("target.demand = 100\nprometheus.demand = '{query}'"))
    };
    let services = [
        asking("good", "sum(demand)"),
        asking("several", "demand"),
        asking("unparsed", "sum("),
        asking("absent", "no_such_metric"),
        asking("nan", "0/0"),
        service("cpu", &prometheus, "target.cpu = 0.5\nprometheus.cpu = 'cpu'"),
    ];
    let site = Site::new(ALSE);
    let alse = site.scale(&services.concat()).await;

    for (name, cause) in
        [("several", "2 series"), ("unparsed", "parse error"), ("absent", "no series"), ("nan", "NaN")]
    {
        let message = alse.problem(name, "SourceFailed").await;
        assert!(message.contains("prometheus.demand") && message.contains(cause), "{message}");
        let is_logged = async || alse.logged(&message).iter().any(|line| line.to_string().contains(name));
        eventually("the problem is logged", is_logged).await;
        assert_eq!(wanted(&alse, name).await, 4);
    }
    // A young forecast may add up to a quarter.
    assert!(matches!(wanted(&alse, "good").await, 10..=12));
    assert!(matches!(wanted(&alse, "cpu").await, 8..=9));
    check_metrics(&alse.admin).await;
}

async fn miscounted() {
    let page = |demand| format!("demand {demand}\nlatency 0.195\ncpu 0.6\n");
    let (exporter, prometheus) = monitoring(&page(400)).await;
    let keys = "target.latency = '200ms'\nstartup = '1s'\nprometheus.demand = 'demand'
        prometheus.latency = 'latency'\nprometheus.cpu = 'cpu'";
    let site = Site::new(ALSE);
    let alse = site.scale(&service("web", &prometheus, keys)).await;
    let mut steps = BTreeSet::new();
    eventually("it has a reference", async || {
        steps.insert(alse.status().await["services"]["web"]["latest"]["time"].to_string());
        steps.len() > 18
    })
    .await;
    exporter.answer(200, &page(40_000));
    assert!(alse.problem("web", "DemandDistrusted").await.contains("higher"));
    assert!(wanted(&alse, "web").await < 8);
}

async fn keda() {
    let (_exporter, prometheus) = monitoring("demand 950\n").await;
    let keys = "target.demand = 100\nmax = 10\nprometheus.demand = 'demand'";
    let services = [
        service("api", &prometheus, keys),
        service("watched", &prometheus, &format!("{keys}\nobserve = true")),
        service("unknown", &prometheus, keys).replace("'4'", "'no_such_metric'"),
    ];
    let site = Site::new(ALSE);
    let alse = site.scale(&format!("scale.keda = 0\n{}", services.concat())).await;
    let address = alse.address("keda").await.to_string();
    let call = |method: &str, message: &Value| {
        let mut grpcurl = Command::new("grpcurl");
        grpcurl.current_dir(in_repository("crates/scaling/kubernetes/proto"));
        grpcurl.args(["-plaintext", "-max-time", "5", "-proto", "externalscaler.proto", "-d"]);
        grpcurl.args([&message.to_string(), &address, &format!("externalscaler.ExternalScaler/{method}")]);
        grpcurl.output().unwrap()
    };
    let answer =
        |method, message: &Value| serde_json::from_slice::<Value>(&call(method, message).stdout).unwrap();
    let object =
        |service| json!({ "name": "object", "namespace": "shop", "scalerMetadata": { "service": service } });
    let metrics =
        |service| json!({ "scaledObjectRef": object(service), "metricName": "s0-alse-wanted-replicas" });
    wanted(&alse, "api").await;

    let spec = json!({ "metricName": "alse-wanted-replicas", "targetSize": "1", "targetSizeFloat": 1 });
    assert_eq!(answer("GetMetricSpec", &object("api")), json!({ "metricSpecs": [spec] }));
    let value = json!({ "metricName": "alse-wanted-replicas", "metricValue": "10", "metricValueFloat": 10 });
    assert_eq!(answer("GetMetrics", &metrics("api")), json!({ "metricValues": [value] }));
    for method in ["IsActive", "StreamIsActive"] {
        assert_eq!(answer(method, &object("api")), json!({ "result": true }));
    }
    assert_fails_naming(&call("GetMetrics", &metrics("unknown")), &["Unavailable", "not known yet"]);
    assert_fails_naming(&call("GetMetrics", &metrics("watched")), &["Unavailable", "only observed"]);
    assert_fails_naming(&call("IsActive", &object("typo")), &["NotFound", "typo"]);
}
