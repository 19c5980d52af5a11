//! `alse scale --kubernetes` against a real control plane and a real Prometheus, with a step of one second.

use alse_testkit::{
    Process, Server, Stub, assert_fails_naming, decode_state, eventually, signal, trial_with,
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::scaler::monitoring;
use crate::{in_repository, stdout_of};

const CLUSTER: &[&str] = &["etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "prometheus"];

pub fn trials() -> Vec<Trial> {
    vec![
        trial_with(CLUSTER, "kubernetes::a_deployment_follows_demand_under_one_leader_at_a_time", leaders),
        trial_with(CLUSTER, "kubernetes::outages_shrink_nothing_and_leave_the_history_whole", outages),
        trial_with(CLUSTER, "kubernetes::other_writers_quotas_and_mistakes_are_explained", obstacles),
    ]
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
        cluster.kubectl("create deployment api --image=api --replicas=2");
        let world = Self { cluster, exporter, prometheus };
        assert!(world.cluster.apply(&world.resource("api", json!({}))).status.success());
        world
    }

    fn resource(&self, name: &str, changes: Value) -> Value {
        let mut spec = json!({
            "scaleTargetRef": { "apiVersion": "apps/v1", "kind": "Deployment", "name": name },
            "target": { "demand": 100 },
            "step": "1s",
            "startup": "2s",
            "prometheus": { "url": self.prometheus.url(), "demand": "demand" },
        });
        spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        json!({ "apiVersion": "alse.dev/v1", "kind": "AdaptiveScaler", "metadata": { "name": name }, "spec": spec })
    }

    /// With room to spare, so that the planner's margin for a wrong forecast fits in.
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

    /// The stored demand by the second.
    async fn history(&self) -> Vec<(i64, Option<f64>)> {
        let maps = Api::<ConfigMap>::namespaced(self.cluster.client.clone(), "alse");
        let Ok(map) = maps.get("alse-state.default.api").await else { return Vec::new() };
        let memory = &decode_state(&map.binary_data.unwrap()["state.json.gz"].0)["memory"];
        let start: Timestamp = memory["start"].as_str().unwrap().parse().unwrap();
        (start.as_second()..).zip(memory["demand"].as_array().unwrap().iter().map(Value::as_f64)).collect()
    }

    async fn until_history_is_whole(&self, from: Timestamp, to: Timestamp) {
        let span = from.as_second()..=to.as_second();
        eventually("the stored history is whole", async || {
            let history = self.history().await;
            history.iter().filter(|(second, demand)| span.contains(second) && demand.is_some()).count()
                == span.clone().count()
        })
        .await;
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

fn writes(alse: &Process) -> i64 {
    alse.logged("scaled").len() as i64
}

async fn leaders() {
    let world = World::start().await;
    let (cluster, first) = (&world.cluster, world.leader().await);
    let second = cluster.alse().await;
    world.need(6);
    cluster.until_replicas("api", 6).await;
    cluster.until_described("api", &["Ready Replicas: 6", "Normal Scaled", "From 2 to 6 replicas"]).await;
    let table = cluster.kubectl("get alse --no-headers");
    assert_eq!(table.split_whitespace().take(4).collect::<Vec<_>>(), ["api", "api", "6", "6"]);

    signal("KILL", first.id());
    let last_renewal = world.lease().await.renew_time.unwrap().0;
    world.need(9);
    second.until(API, "the follower wants more", |view| view["wanted"].as_u64() >= Some(9)).await;
    assert_eq!(writes(&second), 0);
    cluster.until_replicas("api", 9).await;
    let vacancy = world.lease().await.acquire_time.unwrap().0.duration_since(last_renewal);
    assert!((15..20).contains(&vacancy.as_secs()), "{vacancy:#}");

    // A leader that was frozen wakes to a size that it would change, and must not.
    let third = cluster.alse().await;
    polls(&second, 1).await;
    signal("STOP", second.id());
    let writes_before = writes(&second);
    until_leading(&third).await;
    signal("STOP", third.id());
    world.need(12);
    signal("CONT", second.id());
    second.until(API, "the old leader wants more", |view| view["wanted"].as_u64() >= Some(12)).await;
    signal("CONT", third.id());
    cluster.until_replicas("api", 12).await;
    assert_eq!(writes(&second), writes_before);

    let is_accounted_for = async || {
        cluster.deployment("api").await.1 == [&first, &second, &third].map(writes).iter().sum::<i64>()
    };
    // A write is logged after it has taken effect.
    eventually("the leader has logged its write", &is_accounted_for).await;
    third.terminate();
    until_leading(&second).await;
    world.need(2);
    eventually("it shrinks", async || cluster.deployment("api").await.0 <= 4).await;
    eventually("each change was one leader's", is_accounted_for).await;
}

async fn outages() {
    let mut world = World::start().await;
    let mut alse = world.leader().await;
    let from = Timestamp::now();
    world.need(6);
    world.cluster.until_replicas("api", 6).await;
    let grown = world.cluster.deployment("api").await;

    world.cluster.api_server.kill();
    assert!(alse.problem(API, "WorkloadUnreadable").await.contains("Deployment api"));
    eventually("it stops leading", async || alse.metric("alse_scaler_leader").await == 0.0).await;
    world.cluster.api_server.start().await;
    until_leading(&alse).await;
    world.until_history_is_whole(from, Timestamp::now()).await;

    world.prometheus.kill();
    world.cluster.until_described("api", &["Warning SourceFailed", "cannot reach Prometheus"]).await;
    // Longer than any wait before a shrink.
    assert_eq!(polls(&alse, 20).await["wanted"], 6);
    world.prometheus.start().await;
    alse.until(API, "all is well", |view| view["problems"] == json!([])).await;
    let to = Timestamp::now();
    world.until_history_is_whole(from, to).await;

    // With no Prometheus, a successor can have the history only from the ConfigMap.
    world.prometheus.kill();
    alse.terminate();
    assert!(alse.exit_status().await.success());
    assert_eq!(world.lease().await.holder_identity, None);
    let (stored, later) = (world.history().await, Timestamp::now() + SignedDuration::from_secs(1));
    let _successor = world.leader().await;
    let has_saved =
        async || world.history().await.last().is_some_and(|&(second, _)| second > later.as_second());
    eventually("the successor saves", has_saved).await;
    let history = world.history().await;
    let lost: Vec<_> = stored.iter().filter(|point| point.1.is_some() && !history.contains(point)).collect();
    assert!(lost.is_empty(), "{lost:?} are not in {history:?}");
    assert_eq!(world.cluster.deployment("api").await, grown);
}

async fn obstacles() {
    let world = World::start().await;
    let (cluster, alse) = (&world.cluster, world.leader().await);
    mistakes(&world).await;

    cluster.kubectl("autoscale deployment api --max=3");
    cluster.until_described("api", &["Warning HpaPresent", "HorizontalPodAutoscaler api"]).await;
    world.need(4);
    alse.until(API, "it wants more", |view| view["wanted"].as_u64() >= Some(4)).await;
    assert_eq!(cluster.deployment("api").await, (2, 0));
    cluster.kubectl("delete hpa api");
    cluster.until_replicas("api", 4).await;

    cluster.kubectl("scale deployment api --replicas=3");
    assert!(alse.problem(API, "OtherWriter").await.contains("from 4 to 3"));
    polls(&alse, 2).await;
    assert_eq!(cluster.deployment("api").await.0, 3);
    cluster.until_replicas("api", 4).await;

    cluster.kubectl("create quota room --hard=pods=7");
    eventually("the quota is counted", async || cluster.kubectl("get quota room").contains("4/7")).await;
    world.need(20);
    cluster.until_described("api", &["Warning AtQuota", "Ready Replicas: 7"]).await;
    polls(&alse, 5).await;
    assert_eq!(cluster.deployment("api").await.0, 7);
    cluster.kubectl("delete quota room");
    cluster.until_replicas("api", 20).await;

    cluster.kubectl("scale deployment api --replicas=0");
    alse.problem(API, "Paused").await;
    cluster.kubectl("delete adaptivescaler api");
    alse.until(API, "the service is gone", Value::is_null).await;
    assert_eq!(cluster.deployment("api").await.0, 0);
    assert!(alse.logs().iter().all(|line| !line.to_string().contains("forbidden")));
}

async fn mistakes(world: &World) {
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
