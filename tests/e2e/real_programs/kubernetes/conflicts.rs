//! The workload changes between ALSE's read and its write, so the API server answers 409.

use alse_testkit::Process;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::relay::Relay;
use super::{API, World, polls};

fn touches() -> impl Iterator<Item = Value> {
    std::iter::repeat_with(
        || json!({ "metadata": { "annotations": { "touched": Timestamp::now().to_string() } } }),
    )
}

pub async fn a_conflict_is_retried_within_the_poll(world: &World, relay: &Relay, alse: &Process) {
    let before = polls(alse, 0).await["decisions"].as_array().unwrap().len();
    relay.interfere(touches().take(1));
    world.need(6);
    let view = alse.until(API, "it grows", |view| view["decisions"][before].is_object()).await;
    let change = view["decisions"].as_array().unwrap().iter().nth_back(before).unwrap();
    // A decision bears the time when its poll was due.
    let poll: Timestamp = change["time"].as_str().unwrap().parse().unwrap();
    assert!(poll < relay.last_interference(), "{change}");
}

pub async fn a_conflict_that_lasts_is_a_condition(world: &World, relay: &Relay, alse: &Process) {
    relay.interfere(touches());
    world.need(8);
    assert!(alse.problem(API, "ResizeFailed").await.contains("keeps changing the Deployment api"));
    relay.interfere(std::iter::empty());
    world.cluster.until_replicas("api", 8).await;
    alse.until(API, "all is well", |view| view["problems"] == json!([])).await;
}

pub async fn a_retry_does_not_undo_a_pause(world: &World, relay: &Relay, alse: &Process) {
    relay.interfere(std::iter::once(json!({ "spec": { "replicas": 0 } })));
    world.need(11);
    alse.problem(API, "Paused").await;
    polls(alse, 1).await;
    assert_eq!(world.cluster.deployment("api").await.0, 0);
}
