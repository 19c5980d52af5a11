//! `alse scale --kubernetes` against a real control plane and a real Prometheus, with a step of one second.
//!
//! A control plane takes long to start, so each trial plays several scenarios on one.

mod canaries;
mod conflicts;
mod installation;
mod keda;
mod leaders;
mod mistakes;
mod outages;
mod quotas;
mod relay;
mod watches;
mod writers;

use alse_testkit::{Process, Server, Stub, eventually, trial_with};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::Api;
use libtest_mimic::Trial;
use serde_json::{Value, json};

use self::relay::Relay;
use crate::cluster::Cluster;
use crate::scaler::monitoring;

const CLUSTER: &[&str] = &["etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "prometheus"];

pub fn trials() -> Vec<Trial> {
    vec![
        trial_with(
            CLUSTER,
            "kubernetes::a_deployment_follows_demand_under_one_leader_at_a_time",
            leaders::one_at_a_time,
        ),
        trial_with(
            CLUSTER,
            "kubernetes::outages_shrink_nothing_and_leave_the_history_whole",
            outages::nothing_is_lost,
        ),
        trial_with(CLUSTER, "kubernetes::other_writers_quotas_and_mistakes_are_explained", obstacles),
        trial_with(
            CLUSTER,
            "kubernetes::it_copes_with_missing_rules_conflicts_and_silent_watches",
            bad_access,
        ),
    ]
}

async fn obstacles() {
    let world = World::start().await;
    let alse = world.leader().await;
    mistakes::are_refused_or_reported(&world).await;
    keda::the_shipped_behavior_suits_an_hpa(&world.cluster);
    let of_api = async {
        writers::an_hpa_has_the_workload_to_itself(&world, &alse).await;
        quotas::growth_stops_at_a_quota(&world, &alse).await;
        writers::zero_replicas_pause_it(&world, &alse).await;
    };
    let of_others = async {
        quotas::overhead_and_pod_level_resources_count(&world, &alse).await;
        canaries::a_canary_adds_no_replicas(&world, &alse).await;
        writers::replicas_can_be_handed_over_without_a_change(&world.cluster);
    };
    tokio::join!(of_api, of_others, writers::a_cut_is_undone_at_once_and_a_raise_later(&world, &alse));
    assert!(alse.logs().iter().all(|line| !line.to_string().contains("forbidden")));
}

async fn bad_access() {
    let (cluster, (exporter, prometheus)) = tokio::join!(Cluster::empty(), monitoring("demand 105\n"));
    let world = World { cluster, exporter, prometheus };
    let observer = installation::it_is_unready_without_its_definition(&world).await;
    let relay = Relay::start(&world.cluster).await;
    let alse = relay.alse().await;
    installation::an_observer_leaves_the_lease_free(&world, observer, &alse).await;
    installation::it_is_unready_without_a_rule(&world, &alse).await;
    installation::the_rules_of_the_first_release_are_enough(&world, &alse).await;
    watches::pods_are_listed_only_when_the_watch_is_in_doubt(&world, &alse).await;
    // It takes a while to be noticed, and conflicts need no watch.
    relay.silence_watches();
    conflicts::a_conflict_is_retried_within_the_poll(&world, &relay, &alse).await;
    conflicts::a_conflict_that_lasts_is_a_condition(&world, &relay, &alse).await;
    conflicts::a_retry_does_not_undo_a_pause(&world, &relay, &alse).await;
    watches::a_silent_watch_is_not_believed(&world, &alse).await;
}

const API: &str = "default/api";

/// The Deployment `api`, which needs a replica for each 100 of demand, and starts with two.
struct World {
    cluster: Cluster,
    exporter: Stub,
    prometheus: Server,
}

impl World {
    async fn start() -> Self {
        let (cluster, (exporter, prometheus)) = tokio::join!(Cluster::start(), monitoring("demand 105\n"));
        let world = Self { cluster, exporter, prometheus };
        world.add_api();
        world
    }

    fn add_api(&self) {
        self.cluster.kubectl("create deployment api --image=api --replicas=2");
        self.cluster.put(&self.resource("api", json!({})));
    }

    fn resource(&self, name: &str, changes: Value) -> Value {
        let mut spec = json!({
            "scaleTargetRef": { "apiVersion": "apps/v1", "kind": "Deployment", "name": name },
            "target": { "demand": 100 },
            // So low that no margin is worth a replica, and sizes are exact.
            "qos": 0.5,
            "step": "1s",
            "startup": "2s",
            "prometheus": { "url": self.prometheus.url(), "demand": "demand" },
        });
        spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        json!({ "apiVersion": "alse.dev/v1", "kind": "AdaptiveScaler", "metadata": { "name": name }, "spec": spec })
    }

    /// The same, in a namespace of the same name.
    fn resource_apart(&self, name: &str, changes: Value) -> Value {
        let mut resource = self.resource(name, changes);
        resource["metadata"]["namespace"] = name.into();
        resource
    }

    /// With room to spare, so that a forecast that is a little high fits in.
    fn need(&self, replicas: u32) {
        self.exporter.answer(200, &format!("demand {}\n", 100 * replicas - 95));
    }

    async fn leader(&self) -> Process {
        let alse = self.cluster.alse().await;
        until_leading(&alse).await;
        alse
    }

    async fn lease(&self) -> LeaseSpec {
        Api::<Lease>::namespaced(self.cluster.client.clone(), "alse")
            .get("alse-scaler")
            .await
            .unwrap()
            .spec
            .unwrap()
    }
}

async fn until_leading(alse: &Process) {
    eventually("it leads", async || alse.metric("alse_scaler_leader").await == 1.0).await;
}

/// Waits for this many more polls, and returns the status after the last.
async fn polls(alse: &Process, count: usize) -> Value {
    let mut view = Value::Null;
    for _ in 0..=count {
        view = alse.until(API, "it polls", |next| next["latest"]["time"] != view["latest"]["time"]).await;
    }
    view
}

async fn until_readiness(alse: &Process, status: u16) {
    eventually(&format!("/readyz gives {status}"), async || alse.admin.get("/readyz").await.status == status)
        .await;
}

/// A Deployment in a namespace of the same name. It has no `replicas`.
fn manifest(name: &str) -> Value {
    let labels = json!({ "app": name });
    let pod = json!({ "metadata": { "labels": labels }, "spec": { "containers": [{ "name": name, "image": name }] } });
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": { "name": name, "namespace": name },
        "spec": { "selector": { "matchLabels": labels }, "template": pod },
    })
}
