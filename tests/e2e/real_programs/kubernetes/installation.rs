//! An installation that is incomplete, out of date, or shared with a scaler that only observes.

use alse_testkit::{Process, eventually};
use serde_json::{Value, json};

use super::{API, World, polls, until_leading, until_readiness};
use crate::cluster::Cluster;

/// The ClusterRole of the first release, which an upgrade of only the image leaves in place. The HPAs' rule is last.
fn released_rules() -> [Value; 7] {
    [
        ("alse.dev", "adaptivescalers", &["get", "list", "watch"][..]),
        ("alse.dev", "adaptivescalers/status", &["patch"]),
        ("*", "*/scale", &["get", "update"]),
        ("", "pods", &["list"]),
        ("", "resourcequotas", &["list", "watch"]),
        ("events.k8s.io", "events", &["create"]),
        ("autoscaling", "horizontalpodautoscalers", &["list", "watch"]),
    ]
    .map(|(group, resource, verbs)| json!({ "apiGroups": [group], "resources": [resource], "verbs": verbs }))
}

fn set_rules(cluster: &Cluster, rules: &[Value]) {
    cluster.kubectl(&format!("patch clusterrole alse --type=merge --patch={}", json!({ "rules": rules })));
}

async fn until_failing(alse: &Process, words: &str) {
    let is_failing = async || alse.status().await["failing"]["kubernetes"].to_string().contains(words);
    eventually(&format!("the status says {words:?}"), is_failing).await;
    assert_eq!(alse.admin.get("/readyz").await.status, 503);
    assert_eq!(alse.metric(r#"alse_dependency_up{dependency="kubernetes"}"#).await, 0.0);
}

/// Returns a scaler that only observes.
pub async fn it_is_unready_without_its_definition(world: &World) -> Process {
    let cluster = &world.cluster;
    cluster.install_rules();
    set_rules(cluster, &released_rules());
    let observer = cluster.alse_with(&["--observe"]).await;
    until_failing(&observer, "apply deploy/kubernetes/crd.yaml").await;
    cluster.install_definition().await;
    until_readiness(&observer, 200).await;

    world.add_api();
    cluster.until_described("api", &["Warning Observing", "Ready Replicas: 2"]).await;
    assert_eq!(world.lease().await.holder_identity, None);
    set_rules(cluster, &released_rules()[..6]);
    observer
}

pub async fn an_observer_leaves_the_lease_free(world: &World, observer: Process, alse: &Process) {
    until_leading(alse).await;
    assert_eq!(observer.metric("alse_scaler_leader").await, 0.0);
    assert_eq!(world.lease().await.lease_transitions, Some(0));
}

pub async fn it_is_unready_without_a_rule(world: &World, alse: &Process) {
    until_failing(alse, "horizontalpodautoscalers.autoscaling is forbidden").await;
    assert!(alse.problem(API, "WorkloadUnreadable").await.contains("forbidden"));
    set_rules(&world.cluster, &released_rules());
    until_readiness(alse, 200).await;
}

pub async fn the_rules_of_the_first_release_are_enough(world: &World, alse: &Process) {
    world.need(4);
    world.cluster.until_described("api", &["Ready Replicas: 4", "Status: True Type: Acting"]).await;
    let warning = alse.until_logged("cannot watch its pods, so they are listed at each poll", 1).await;
    assert!(warning["error"].as_str().unwrap().contains("forbidden"), "{warning}");
    assert_eq!(polls(alse, 1).await["problems"], json!([]));
    assert_eq!(alse.admin.get("/readyz").await.status, 200);
}
