//! An Argo Rollout halfway through a canary with traffic routing. The test writes what Argo's controller would.

use alse_testkit::{Process, eventually};
use serde_json::json;

use super::World;

pub async fn a_canary_adds_no_replicas(world: &World, alse: &Process) {
    let cluster = &world.cluster;
    let scale = json!({
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.HPAReplicas",
        "labelSelectorPath": ".status.selector",
    });
    let schema =
        json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    cluster.put(&json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": "rollouts.argoproj.io" },
        "spec": {
            "group": "argoproj.io",
            "scope": "Namespaced",
            "names": { "kind": "Rollout", "plural": "rollouts" },
            "versions": [{ "name": "v1alpha1", "served": true, "storage": true, "schema": schema, "subresources": { "scale": scale } }],
        },
    }));
    cluster.kubectl("create namespace shop");
    let pods = ["stable", "stable", "stable", "stable", "canary", "canary"].iter().enumerate().map(
        |(index, revision)| {
            let labels = json!({ "app": "shop", "rollouts-pod-template-hash": revision });
            json!({
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": { "name": format!("shop-{index}"), "namespace": "shop", "labels": labels },
                "spec": { "containers": [{ "name": "shop", "image": "shop" }] },
            })
        },
    );
    let rollout = json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Rollout",
        "metadata": { "name": "shop", "namespace": "shop" },
        "spec": { "replicas": 4 },
        "status": { "HPAReplicas": 6, "selector": "app=shop" },
    });
    let objects =
        json!({ "apiVersion": "v1", "kind": "List", "items": pods.chain([rollout]).collect::<Vec<_>>() });
    eventually("the definition and the namespace are in use", async || {
        cluster.apply(&objects).status.success()
    })
    .await;

    // The mean CPU is over all six pods, and so must be multiplied by six.
    let target = json!({ "apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "shop" });
    let cpu = json!({ "url": world.prometheus.url(), "cpu": "vector(0.25)" });
    let by_cpu =
        json!({ "scaleTargetRef": target, "observe": true, "target": { "cpu": 0.6 }, "prometheus": cpu });
    cluster.put(&world.resource_apart("shop", by_cpu));
    alse.until("shop/shop", "all six are ready", |view| view["latest"]["offered"] == 1.5).await;

    cluster.put(&world.resource_apart("shop", json!({ "scaleTargetRef": target, "observe": true })));
    let view = alse
        .until("shop/shop", "it reads demand", |view| {
            view["latest"]["ready"].is_u64() && view["latest"]["offered"].as_f64() > Some(100.0)
        })
        .await;
    assert_eq!((&view["latest"]["ready"], &view["latest"]["starting"]), (&json!(4), &json!(0)));
    cluster.kubectl("delete adaptivescaler shop -n shop");
}
