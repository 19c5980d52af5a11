//! Signals, contracts and traces, through the built binary.

mod bad_input;
mod otlp;
mod sources;
mod traces;

use alse_testkit::{Daemon, eventually, signal};
use serde_json::{Value, json};

const ALSE: &str = env!("CARGO_BIN_EXE_alse");

async fn gate(config: &str) -> Daemon {
    Daemon::deciding(ALSE, &format!("target_p95 = '1s'\n{config}")).await
}

async fn push(alse: &Daemon, name: &str, value: f64) {
    assert_eq!(alse.client.post("/v1/signals", json!({ "name": name, "value": value })).await.status, 200);
}

async fn reading(alse: &Daemon, name: &str) -> Value {
    alse.status().await["signals"]["readings"][name].take()
}

#[tokio::test]
async fn the_worst_signal_binds_until_it_is_stale() {
    let alse = gate("signal.jobs = { target = 10, stale_after = '2s' }\nsignal.lag = { target = '50ms', stale_after = '2s' }").await;
    alse.until_bound_by("lag", async || {
        push(&alse, "jobs", 20.0).await;
        push(&alse, "lag", 0.5).await;
    })
    .await;
    alse.until_unbound().await;
    assert_eq!(reading(&alse, "lag").await["stale"], true);
    alse.until_logged("a signal is stale, and no longer counts", 1).await;
    assert!(
        alse.logged("a signal is stale, and no longer counts").iter().any(|line| line["signal"] == "lag")
    );
}

#[tokio::test]
async fn a_source_past_the_limit_counts_or_is_refused() {
    let alse = gate("signal.jobs = { target = 10, stale_after = '1h' }").await;
    let push = async |source: u32, value: u32| {
        alse.client
            .post("/v1/signals", json!({ "name": "jobs", "value": value, "source": source.to_string() }))
            .await
    };
    for source in 0..1_000 {
        assert_eq!(push(source, 2).await.status, 200);
    }
    let refused = push(1_000, 1).await;
    assert!(refused.status == 400 && refused.text().contains("1,000"), "{refused:?}");
    assert_eq!(push(1_001, 70).await.status, 200);
    assert_eq!(reading(&alse, "jobs").await["value"], 70.0);
}

#[tokio::test]
async fn a_followers_ratio_lapses_when_its_leader_freezes() {
    let leader = gate("signal.jobs = { target = 10, stale_after = '1h' }").await;
    let follower = gate(&format!("ratio.follow = 'http://{}'", leader.address)).await;
    follower.until_bound_by("jobs", async || push(&leader, "jobs", 50.0).await).await;
    assert_eq!(leader.status().await["signals"]["followers"], 1);
    signal("STOP", leader.id());
    follower.until_unbound().await;
    signal("CONT", leader.id());
    follower.until_bound_by("jobs", async || push(&leader, "jobs", 50.0).await).await;
}

#[tokio::test]
async fn a_tenants_contract_binds_it_alone_until_it_expires() {
    let alse = gate("").await;
    let grant = async |ttl_ms: u32| {
        let contract = json!({ "tenant_id": "acme", "requests_per_second": 0.01, "ttl_ms": ttl_ms });
        assert_eq!(alse.client.post("/v1/contracts", contract).await.status, 200);
    };
    grant(600_000).await;
    eventually("it is refused", async || alse.check("acme").await.as_deref() == Some("contract")).await;
    assert_eq!(alse.check("other").await, None);
    grant(1).await;
    eventually("it has expired", async || {
        [alse.check("acme").await, alse.check("acme").await] == [None, None]
    })
    .await;
}
