//! The decision API with real clients and a real event bus.

use std::process::{Command, Output};

use alse_testkit::{Daemon, Raw, Server, assert_fails_naming, eventually, trial_with};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::{ALSE, in_repository, stdout_of};

pub fn trials() -> Vec<Trial> {
    vec![
        trial_with(&["python3"], "the_python_example_is_served_and_then_shed", python),
        trial_with(&["grpcurl"], "a_grpc_client_finds_and_calls_the_api_by_reflection", grpc),
        trial_with(&["nats-server"], "events_come_from_nats_before_and_after_it_restarts", nats),
        trial_with(
            &["nats-server"],
            "the_nats_bus_is_up_only_while_its_subscription_is_allowed",
            nats_denial,
        ),
    ]
}

async fn python() {
    let alse = Daemon::deciding(ALSE, "target_p95 = '10min'\ntenant.acme.rate = '1/h'").await;
    let mut example = Command::new("python3");
    example
        .arg(in_repository("examples/should_shed.py"))
        .args([&format!("http://{}", alse.address), "acme"])
        .env("no_proxy", "*");
    for words in ["An answer to 'why?', with degradation none.", "Shed for rate_quota"] {
        assert!(String::from_utf8(stdout_of(&mut example)).unwrap().starts_with(words));
    }
    alse.until_gate_holds(0, 0).await;
}

async fn grpc() {
    let alse = Daemon::deciding(ALSE, "target_p95 = '10min'").await;
    let call = |method: &str, message: Value| {
        let arguments = [
            "-plaintext",
            "-d",
            &message.to_string(),
            &alse.address.to_string(),
            &format!("alse.v1.Gate/{method}"),
        ];
        Command::new("grpcurl").args(arguments).output().unwrap()
    };
    let json = |output: Output| serde_json::from_slice::<Value>(&output.stdout).unwrap();

    let ask = json!({ "request_id": "1", "token_budget": 500, "lineage_id": "l" });
    let lease = json(call("ShouldShed", ask.clone()))["leaseId"].take();
    assert_eq!(alse.client.post("/v1/should_shed", ask).await.json()["lease_id"], lease);
    assert!(call("Publish", json!({ "lineage_id": "l", "tokens_spent": 9 })).status.success());
    for method in ["FirstToken", "Complete"] {
        assert_eq!(json(call(method, json!({ "lease_id": lease })))["wasOpen"], true);
    }
    assert_fails_naming(&call("ShouldShed", json!({})), &["InvalidArgument", "request_id"]);
}

async fn nats_denial() {
    let mut nats = Server::new("nats-server --addr 127.0.0.1 --port {port} --config nats.conf");
    let config = |allowed: &str| {
        let user =
            json!({ "user": "gate@eu", "password": "p/w:100%", "permissions": { "subscribe": allowed } });
        format!("authorization {{ users = [{user}] }}\n")
    };
    nats.write("nats.conf", &config("other"));
    nats.start().await;
    let bus = format!("nats = 'nats://gate%40eu:p%2Fw%3A100%25@{}'", nats.address);
    let alse = Daemon::deciding(ALSE, &format!("target_p95 = '10min'\n{bus}")).await;
    let is_denied =
        async || json!(alse.logged("cannot subscribe to NATS")).to_string().contains("Permissions Violation");
    eventually("the denial is logged", is_denied).await;
    assert_eq!(alse.metric("alse_event_bus_up").await, 0.0);

    for (allowed, is_up) in [("alse.events", 1.0), ("other", 0.0)] {
        nats.write("nats.conf", &config(allowed));
        nats.signal("HUP");
        eventually(allowed, async || alse.metric("alse_event_bus_up").await == is_up).await;
    }
}

async fn nats() {
    let mut nats = Server::new("nats-server --addr 127.0.0.1 --port {port} --auth secret");
    nats.start().await;
    let bus = format!("nats = 'nats://secret@{}'\nnats_subject = 'pipeline.>'", nats.address);
    let phases = "phase = [{ name = 'budgeting' }, { name = 'retrieval' }]";
    let alse = Daemon::deciding(ALSE, &format!("target_p95 = '10min'\n{bus}\n{phases}")).await;
    // The gate may not have subscribed yet, so it is sent until it shows.
    let address = nats.address;
    let publish_until = async |payload: &str, series: &str, holds: fn(f64) -> bool| {
        eventually(series, async || {
            let connect = r#"CONNECT {"auth_token":"secret","verbose":false}"#;
            let _open = Raw::send(
                address,
                format!("{connect}\r\nPUB pipeline.rag {}\r\n{payload}\r\n", payload.len()),
            )
            .await;
            holds(alse.metric(series).await)
        })
        .await;
    };
    let retrieving = r#"alse_phase_requests_in_flight{phase="retrieval"}"#;

    alse.client.post("/v1/should_shed", json!({ "request_id": "1", "lineage_id": "l" })).await;
    publish_until("{not json", r#"alse_events_total{result="malformed"}"#, |count| count > 0.0).await;
    publish_until(r#"{"lineage_id":"l","phase":"retrieval"}"#, retrieving, |count| count == 1.0).await;

    nats.kill();
    eventually("the bus is seen to be gone", async || alse.metric("alse_event_bus_up").await == 0.0).await;
    assert_eq!(alse.client.post("/v1/should_shed", json!({ "request_id": "2" })).await.json()["shed"], false);
    nats.start().await;
    publish_until(r#"{"lineage_id":"l","done":true}"#, retrieving, |count| count == 0.0).await;
    assert!(!json!(alse.logs()).to_string().contains("secret"));
}
