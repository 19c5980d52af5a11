//! Resources that are wrong, and what the scaler's account may not do.

use alse_testkit::assert_fails_naming;
use serde_json::json;

use super::World;
use crate::{in_repository, stdout_of};

pub async fn are_refused_or_reported(world: &World) {
    let cluster = &world.cluster;
    stdout_of(
        cluster.command("apply --dry-run=server -f").arg(in_repository("deploy/kubernetes/example.yaml")),
    );
    for verb in ["get secrets", "update deployments", "delete pods", "create configmaps"] {
        let answer =
            cluster.command(&format!("auth can-i {verb} --as system:serviceaccount:alse:alse")).output();
        assert_eq!(answer.unwrap().stdout, b"no\n", "{verb}");
    }
    for (changes, complaint) in [
        (json!({ "min": 5, "max": 2 }), "min is over max"),
        (json!({ "startup": "5" }), "spec.startup"),
        (json!({ "replicas": 5 }), "unknown field"),
    ] {
        assert_fails_naming(&cluster.apply(&world.resource("refused", changes)), &[complaint]);
    }
    cluster.apply(&world.resource("invalid", json!({ "timezone": "Mars/Olympus" })));
    cluster.apply(&world.resource("orphan", json!({})));
    cluster
        .until_described(
            "invalid",
            &["Reason: InvalidSpec Status: False Type: Valid", "timezone", "Mars/Olympus"],
        )
        .await;
    cluster.until_described("orphan", &["WorkloadUnreadable", "not found"]).await;
    cluster.apply(&world.resource("invalid", json!({ "timezone": "UTC" })));
    cluster.until_described("invalid", &["Status: True Type: Valid"]).await;
}
