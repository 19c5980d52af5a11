//! Several scalers, of which one at a time acts.

use alse_testkit::{Process, eventually, signal};

use super::{API, World, polls, until_leading};

fn writes(alse: &Process) -> i64 {
    alse.logged("scaled").len() as i64
}

pub async fn one_at_a_time() {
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
