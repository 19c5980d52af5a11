//! The shipped ScaledObject. KEDA itself is not run, but it copies `behavior` into an HPA as it stands.

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::in_repository;

pub fn the_shipped_behavior_suits_an_hpa(cluster: &Cluster) {
    let [object, patch] = ["scaled-object", "no-tolerance"].map(|name| {
        let text = std::fs::read_to_string(in_repository(&format!("deploy/keda/{name}.yaml"))).unwrap();
        serde_saphyr::from_str::<Value>(&text).unwrap()["spec"].take()
    });
    // Before 2.17, KEDA answers an error by setting the size that any fallback gives.
    assert_eq!(object["fallback"], Value::Null);

    let [mut behavior, patch] =
        [object, patch].map(|mut spec| spec["advanced"]["horizontalPodAutoscalerConfig"]["behavior"].take());
    for (direction, keys) in patch.as_object().unwrap() {
        behavior[direction].as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    }
    let target = json!({ "apiVersion": "apps/v1", "kind": "Deployment", "name": "api" });
    let hpa = json!({
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": { "name": "keda-hpa-api" },
        "spec": { "scaleTargetRef": target, "maxReplicas": 1000, "behavior": behavior },
    });
    let tolerances = "jsonpath={.spec.behavior.scaleUp.tolerance},{.spec.behavior.scaleDown.tolerance}";
    assert_eq!(cluster.kubectl_with(&format!("create --dry-run=server -o {tolerances}"), &hpa), "0,0");
}
