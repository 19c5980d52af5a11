//! Pods come from a watch, for as long as that can be believed.

use alse_testkit::{Process, eventually};

use super::{API, World, polls, until_readiness};

async fn lists(alse: &Process) -> f64 {
    alse.metric("alse_scaler_pod_lists_total").await
}

async fn until_lists_stop(alse: &Process) {
    eventually("polls list no pods", async || {
        let before = lists(alse).await;
        polls(alse, 2).await;
        lists(alse).await == before
    })
    .await;
}

pub async fn pods_are_listed_only_when_the_watch_is_in_doubt(world: &World, alse: &Process) {
    world.cluster.install_rules();
    alse.until_logged("its pods are watched again", 1).await;
    let before = lists(alse).await;

    // The Deployment does not count this pod, so the watch now disagrees with it for good.
    world.cluster.kubectl("run stray --image=api --labels=app=api");
    eventually("a list checks the watch", async || lists(alse).await > before).await;
    until_lists_stop(alse).await;
    world.cluster.kubectl("delete pod stray");
}

/// The relay must be silencing watches.
pub async fn a_silent_watch_is_not_believed(world: &World, alse: &Process) {
    let cluster = &world.cluster;
    // The size that it needs, so that no shrink takes the unready pod away.
    cluster.kubectl("scale deployment api --replicas=11");
    alse.until(API, "all are ready", |view| view["latest"]["ready"].as_u64() >= Some(11)).await;
    cluster.kubectl("autoscale deployment api --max=11");
    let pod = cluster.kubectl("get pods -o jsonpath={.items[0].metadata.name}");
    let unready = r#"{"status":{"conditions":[{"type":"Ready","status":"False"}]}}"#;
    cluster.kubectl(&format!("patch pod {pod} --subresource=status --patch={unready}"));

    alse.problem(API, "HpaPresent").await;
    alse.until(API, "the unready pod is seen", |view| view["latest"]["starting"] == 1).await;
    until_readiness(alse, 503).await;
}
