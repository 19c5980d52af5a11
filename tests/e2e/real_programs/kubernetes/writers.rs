//! Something else sets a workload's size: an HPA, a person, or a manifest.

use alse_testkit::{Process, eventually};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{API, World, manifest};
use crate::cluster::Cluster;

fn with_replicas(name: &str, replicas: u32) -> Value {
    let mut manifest = manifest(name);
    manifest["spec"]["replicas"] = replicas.into();
    manifest
}

fn replicas(cluster: &Cluster, name: &str) -> u32 {
    cluster
        .kubectl(&format!("get deployment {name} -n {name} -o jsonpath={{.spec.replicas}}"))
        .parse()
        .unwrap()
}

pub async fn an_hpa_has_the_workload_to_itself(world: &World, alse: &Process) {
    let cluster = &world.cluster;
    cluster.kubectl("autoscale deployment api --max=3");
    cluster.until_described("api", &["Warning HpaPresent", "HorizontalPodAutoscaler api"]).await;
    world.need(4);
    alse.until(API, "it wants more", |view| view["wanted"].as_u64() >= Some(4)).await;
    assert_eq!(cluster.deployment("api").await, (2, 0));
    cluster.kubectl("delete hpa api");
    cluster.until_replicas("api", 4).await;
}

pub async fn zero_replicas_pause_it(world: &World, alse: &Process) {
    world.cluster.kubectl("scale deployment api --replicas=0");
    alse.problem(API, "Paused").await;
    world.cluster.kubectl("delete adaptivescaler api");
    alse.until(API, "the service is gone", Value::is_null).await;
    assert_eq!(world.cluster.deployment("api").await.0, 0);
}

pub async fn a_cut_is_undone_at_once_and_a_raise_later(world: &World, alse: &Process) {
    const WEB: &str = "web/web";
    let cluster = &world.cluster;
    cluster.kubectl("create namespace web");
    cluster.put(&with_replicas("web", 2));
    let needs_four = json!({ "url": world.prometheus.url(), "demand": "305 + 0 * demand" });
    cluster.put(&world.resource_apart("web", json!({ "min": 2, "prometheus": needs_four })));
    alse.until(WEB, "it has grown", |view| view["latest"]["ready"].as_u64() >= Some(4)).await;

    cluster.put(&manifest("web"));
    let logged = |message: &str| {
        let lines = alse.logs().into_iter().map(|line| line.to_string());
        lines.filter(|line| line.contains(WEB)).position(|line| line.contains(message))
    };
    eventually("the cut is noticed", async || logged("to 1, so for 10s").is_some()).await;
    // A poll acts before it says what it found.
    assert!(logged(r#""from":1,"#).unwrap() < logged("to 1, so for 10s").unwrap());
    assert!(replicas(cluster, "web") >= 4);

    let raised = Timestamp::now();
    cluster.kubectl("scale deployment web -n web --replicas=9");
    let find =
        |view: &Value| view["decisions"].as_array()?.iter().find(|change| change["from"] == 9).cloned();
    let shrink = find(&alse.until(WEB, "it shrinks again", |view| find(view).is_some()).await).unwrap();
    let time: Timestamp = shrink["time"].as_str().unwrap().parse().unwrap();
    // The wait is 10 s, but a decision bears the time when its poll was due.
    assert!(time.duration_since(raised) > SignedDuration::from_secs(5), "{shrink}");
}

/// The steps of the manual.
pub fn replicas_can_be_handed_over_without_a_change(cluster: &Cluster) {
    cluster.kubectl("create namespace client");
    cluster.put(&with_replicas("client", 2));
    cluster.kubectl_with("apply set-last-applied", &manifest("client"));
    cluster.put(&manifest("client"));
    assert_eq!(replicas(cluster, "client"), 2);

    cluster.kubectl("create namespace server");
    cluster.kubectl_with("apply --server-side", &with_replicas("server", 2));
    let mut only_replicas = manifest("server");
    only_replicas["spec"] = json!({ "replicas": 2 });
    cluster.kubectl_with("apply --server-side --field-manager=handover", &only_replicas);
    cluster.kubectl_with("apply --server-side", &manifest("server"));
    assert_eq!(replicas(cluster, "server"), 2);
}
