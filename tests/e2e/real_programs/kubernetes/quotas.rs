//! ALSE orders as many replicas as the API server's ResourceQuotas admit.

use alse_testkit::{Process, eventually};
use serde_json::json;

use super::{World, manifest, polls};

pub async fn growth_stops_at_a_quota(world: &World, alse: &Process) {
    let cluster = &world.cluster;
    cluster.kubectl("create quota room --hard=pods=7");
    eventually("the quota is counted", async || cluster.kubectl("get quota room").contains("4/7")).await;
    world.need(20);
    cluster.until_described("api", &["Warning AtQuota", "Ready Replicas: 7"]).await;
    polls(alse, 5).await;
    assert_eq!(cluster.deployment("api").await.0, 7);
    cluster.kubectl("delete quota room");
    cluster.until_replicas("api", 20).await;
}

pub async fn overhead_and_pod_level_resources_count(world: &World, alse: &Process) {
    let cluster = &world.cluster;
    cluster.kubectl("create namespace sandboxed");
    cluster.put(&json!({
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": { "name": "sandbox" },
        "handler": "sandbox",
        "overhead": { "podFixed": { "cpu": "200m" } },
    }));
    cluster.kubectl("create quota room -n sandboxed --hard=requests.cpu=1700m");
    let mut deployment = manifest("sandboxed");
    let pod = &mut deployment["spec"]["template"]["spec"];
    pod["runtimeClassName"] = "sandbox".into();
    pod["resources"] = json!({ "requests": { "cpu": "300m" } });
    pod["containers"][0]["resources"] = json!({ "requests": { "cpu": "100m" } });
    cluster.put(&deployment);
    let is_counted = async || cluster.kubectl("get quota room -n sandboxed").contains("500m/1700m");
    eventually("the API server charges both", is_counted).await;

    cluster.put(&world.resource_apart("sandboxed", json!({ "min": 20 })));
    let view = alse.until("sandboxed/sandboxed", "it grows", |view| view["decisions"][0].is_object()).await;
    assert_eq!(view["decisions"].as_array().unwrap().last().unwrap()["to"], 3);
    cluster.kubectl("delete adaptivescaler sandboxed -n sandboxed");
}
