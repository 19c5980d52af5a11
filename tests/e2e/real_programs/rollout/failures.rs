//! Writes that etcd refuses or never answers.

use std::process::Command;

use alse_store::etcd::{Etcd, Write};
use alse_testkit::{Server, Site, assert_fails_naming, body, eventually, trial_with};
use http::Request;
use libtest_mimic::Trial;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use super::{Group, HARSH, IS_UP, OPEN};
use crate::ALSE;

pub fn trials() -> Vec<Trial> {
    let both = &["etcd", "etcdctl"];
    vec![
        trial_with(both, "rollout::a_full_etcd_is_reported_and_suspends_a_canary", no_space),
        trial_with(
            both,
            "rollout::a_rollback_that_cannot_be_stored_is_reported_and_retried",
            denied_rollback,
        ),
        trial_with(
            &["etcd"],
            "rollout::a_write_whose_answer_is_lost_is_settled_by_the_next_member",
            lost_answer,
        ),
        trial_with(both, "rollout::a_damaged_record_does_not_stop_an_override", damaged),
        trial_with(&["etcd"], "rollout::a_tenant_cannot_remove_the_groups_block_of_it", tenant),
    ]
}

impl Group {
    /// Waits until a gate gives `words` as what is wrong with etcd, in its status, its log and its metric.
    async fn until_reported(&self, words: &str) {
        eventually(words, async || {
            self.refusing().await;
            for gate in &self.gates {
                if gate.status().await["failing"]["etcd"].to_string().contains(words) {
                    let logged = gate.logged("going on without a dependency");
                    return format!("{logged:?}").contains(words) && gate.metric(IS_UP).await == 0.0;
                }
            }
            false
        })
        .await;
    }
}

async fn no_space() {
    let group = Group::on(Server::etcd_with("--quota-backend-bytes 2000000").await, 2, "").await;
    group.say("override block rival --for 1h");
    group.push(&format!("{OPEN}limit = 7"), "--canary 50%");
    let (url, filler) = (group.etcd.url(), "x".repeat(100_000));
    eventually("etcd is full", async || {
        !Command::new("etcdctl")
            .args(["--endpoints", &url, "put", "filler", &filler])
            .output()
            .unwrap()
            .status
            .success()
    })
    .await;
    assert_fails_naming(&group.run("override block acme --for 1h"), &["database space exceeded"]);
    group.until_reported("database space exceeded").await;
    group.until_all("alse_policy_bundle", 0.0).await;
    group.until_all(IS_UP, 0.0).await;
    assert!(group.gates.iter().all(|gate| gate.logged("a dependency is back").is_empty()));
    // A full etcd still deletes, but the gates cannot confirm that.
    group.run("override lift tenant/rival");
    group.until_all("alse_overrides", 0.0).await;

    let deleted: Value = serde_json::from_str(&group.etcdctl(&["del", "filler", "-w", "json"])).unwrap();
    group.etcdctl(&["compact", "--physical", &deleted["header"]["revision"].to_string()]);
    group.etcdctl(&["defrag"]);
    group.etcdctl(&["alarm", "disarm"]);
    group.until_all(IS_UP, 1.0).await;
    eventually("the canary is resumed", async || group.say("policy list").contains("canary      1")).await;
}

async fn denied_rollback() {
    let mut group = Group::of(2).await;
    group.push(HARSH, "--canary 50%");
    group.gates.clear();
    for line in [
        "user add root:secret",
        "user grant-role root root",
        "user add gate:secret",
        "role add gate",
        "role grant-permission gate --prefix=true read /alse/shop/",
        "role grant-permission gate --prefix=true readwrite /alse/shop/gates/",
        "user grant-role gate gate",
        "auth enable",
    ] {
        group.etcdctl(&line.split(' ').collect::<Vec<_>>());
    }
    group.gates = Group::gates(&group.etcd, 2, "gate:secret@", "").await;
    group.until_reported("cannot roll back the canary 1, although its goodput is").await;
    eventually("the canary is suspended", async || group.refusing().await == 0).await;

    let allow = "--user root:secret role grant-permission gate readwrite /alse/shop/control/rollout";
    group.etcdctl(&allow.split(' ').collect::<Vec<_>>());
    eventually("the rollback is stored", async || {
        let report = group.gates[0].admin.post("/v1/history", json!({ "call": "report" })).await;
        report.text().contains("the canary 1 is rolled back")
    })
    .await;
    group.until_all(IS_UP, 1.0).await;
}

async fn lost_answer() {
    let (etcd, listener) = (Server::etcd().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (mute, address) = (listener.local_addr().unwrap(), etcd.address);
    // A member that takes each call in, and whose answers never arrive.
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            tokio::spawn(async move {
                tokio::io::copy(&mut client, &mut TcpStream::connect(address).await?).await
            });
        }
    });
    let connect = |urls: String| Etcd::new(&urls.parse().unwrap()).unwrap();
    let create = async |etcd: Etcd, key: &str, value: &str| {
        etcd.commit(&[(key, 0)], vec![Write::Put(key.to_owned(), value.into(), 0)]).await
    };
    let direct = connect(etcd.url());
    eventually("etcd is ready", async || direct.get("key").await.is_ok()).await;

    let both = || connect(format!("http://{mute},{}", etcd.url()));
    let revision = create(both(), "key", "first").await.unwrap();
    assert_eq!(revision, direct.get("key").await.unwrap().map(|entry| entry.revision));
    assert!(revision.is_some());
    let doubtful =
        tokio::join!(create(both(), "key", "second"), create(connect(format!("http://{mute}")), "other", ""));
    for outcome in [doubtful.0, doubtful.1] {
        assert!(format!("{:#}", outcome.unwrap_err()).contains("may or may not be stored"));
    }
    assert!(direct.get("other").await.unwrap().is_some(), "the mute member passes calls on");
}

async fn damaged() {
    let group = Group::of(1).await;
    group.push(OPEN, "");
    for key in ["rollout", "overrides/limit"] {
        group.etcdctl(&["put", &format!("/alse/shop/control/{key}"), "{"]);
    }
    group.until_reported("cut short or damaged").await;
    assert!(group.say("override block acme --for 1h").contains("1 of 1"));
    assert_eq!((group.refusing().await, group.gates[0].metric("alse_policy_bundle").await), (1, 1.0));
    group.say("override lift limit");
}

async fn tenant() {
    let (site, token) = (Site::new(ALSE), "the-token-of-acme");
    site.write("token", token);
    let principals = format!(
        "[security.principal]\nacme = {{ token_file = {:?}, actions = ['override'], tenants = ['acme'] }}\n\
         on-call = {{ networks = ['127.0.0.1'], actions = ['read', 'override'] }}",
        site.path("token")
    );
    let group = Group::on(Server::etcd().await, 1, &principals).await;
    let as_acme = async |call: &Value| {
        let request =
            Request::post("/v1/overrides?confirm").header("authorization", format!("Bearer {token}"));
        group.gates[0].admin.send(request.body(body(call.to_string())).unwrap()).await
    };
    let exempt = json!({ "call": "impose", "rule": { "exempt": "acme" }, "seconds": 600 });
    let lift = json!({ "call": "lift", "id": "tenant/acme" });
    for call in [&exempt, &lift] {
        assert_eq!(as_acme(call).await.json()["confirmation"]["applied"], 1);
    }

    group.say("override block acme --for 1h");
    for call in [&exempt, &lift] {
        assert_eq!(as_acme(call).await.status, 403);
    }
    // A gate that has not seen the block yet asks the store, which must refuse too.
    let store =
        alse_rollout::PolicyStore::new(&format!("{}/shop", group.etcd.url()).parse().unwrap()).unwrap();
    let own = alse_rollout::Override::new(
        alse_rollout::Rule::Exempt("acme".into()),
        9.0,
        "acme".into(),
        String::new(),
    );
    for error in [
        store.lift("tenant/acme", Some("acme")).await.err(),
        store.impose(&own.unwrap(), Some("acme")).await.err(),
    ] {
        assert!(error.unwrap().to_string().contains("may not lift or replace"));
    }
    assert_eq!(group.refusing().await, 1);
}
