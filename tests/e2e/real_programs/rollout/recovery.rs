//! Gates whose etcd comes back with no data, or with old data.

use std::process::Command;

use alse_testkit::{Daemon, assert_fails_naming, eventually, signal, trial_with};
use libtest_mimic::Trial;

use super::{Group, HARSH, IS_UP, OPEN};
use crate::{ALSE, stdout_of};

pub fn trials() -> Vec<Trial> {
    vec![
        trial_with(&["etcd"], "rollout::overrides_and_pushes_hold_after_etcd_comes_back_empty", empty),
        trial_with(&["etcd"], "rollout::a_bundle_that_reuses_a_lost_number_is_applied", reused_number),
        trial_with(&["etcd"], "rollout::a_lost_override_is_written_back_once", lost_override),
        trial_with(&["etcd"], "rollout::an_override_outlasts_a_restore_from_an_older_backup", backup),
    ]
}

async fn refuses(gate: &Daemon, tenant: &str) -> bool {
    gate.client.get_with("/", &[("x-tenant-id", tenant)]).await.status == 429
}

impl Group {
    async fn until_says(&self, line: &str, words: &str) {
        eventually(words, async || String::from_utf8_lossy(&self.run(line).stdout).contains(words)).await;
    }
}

async fn empty() {
    let mut group = Group::of(2).await;
    group.push(HARSH, "");
    group.say("override block early --for 1h");
    group.push(&format!("{HARSH}limit = 9"), "--canary 50%");
    group.etcd.restart_empty().await;
    group.until_says("policy list", "2 gates run bundle 1.\netcd has lost the group's policy").await;
    group.until_all(IS_UP, 0.0).await;
    assert_eq!(group.refusing().await, 2);

    let admin = group.gates[0].admin.address.to_string();
    let said =
        stdout_of(Command::new(ALSE).args(["override", "block", "late", "--for", "1h", "--admin", &admin]));
    assert!(String::from_utf8(said).unwrap().ends_with("2 of 2 gates have applied it.\n"));
    assert!(refuses(&group.gates[1], "late").await);

    assert_fails_naming(&group.run("policy push policy.toml --canary 50%"), &["lost the live bundle"]);
    assert_fails_naming(&group.run("policy diff policy.toml"), &["lost the bundle"]);
    assert_eq!(group.push(OPEN, ""), "Bundle 2 is live.\n2 of 2 gates have applied it.\n");
    for gate in &group.gates {
        assert!(refuses(gate, "early").await && refuses(gate, "late").await && !refuses(gate, "acme").await);
    }
    assert_fails_naming(&group.run("policy rollback"), &["nothing was live before"]);
    group.until_all(IS_UP, 1.0).await;
}

async fn reused_number() {
    let mut group = Group::of(1).await;
    group.push(OPEN, "");
    signal("STOP", group.gates[0].id());
    group.etcd.restart_empty().await;
    group.until_says("policy list", "Bundle").await;
    assert!(group.push(HARSH, "").starts_with("Bundle 1 is live.\nNo gate "));
    signal("CONT", group.gates[0].id());
    eventually("the new bundle 1 is applied", async || group.refusing().await == 1).await;
}

async fn lost_override() {
    let mut group = Group::of(2).await;
    group.say("override block acme --for 1h");
    for gate in &group.gates {
        let cache = gate.folder.path().join("alse-policy-shop.json");
        eventually("it is cached", async || {
            std::fs::read_to_string(&cache).is_ok_and(|text| text.contains("acme"))
        })
        .await;
        signal("STOP", gate.id());
    }
    group.etcd.restart_empty().await;
    let restarted = group.gates.remove(0).restart().await;
    group.until_says("override list", "tenant/acme").await;
    assert!(refuses(&restarted, "acme").await);

    group.say("override lift tenant/acme");
    signal("CONT", group.gates[0].id());
    eventually("the late gate follows the lift", async || group.refusing().await == 0).await;
    assert_eq!(group.say("override list"), "No override is in force.\n");
}

async fn backup() {
    let mut group = Group::of(1).await;
    let folder = group.etcd.folder().to_owned();
    let shell = |line| stdout_of(Command::new("sh").args(["-c", line]).current_dir(&folder));
    group.push(OPEN, "");
    group.etcd.signal("STOP");
    shell("cp -r default.etcd backup");
    group.etcd.signal("CONT");
    for tenant in ["a", "b", "c", "acme"] {
        group.say(&format!("override block {tenant} --for 1h"));
    }
    group.etcd.kill();
    shell("rm -r default.etcd && mv backup default.etcd");
    group.etcd.start().await;
    group.until_says("override list", "tenant/acme").await;
    assert_eq!(group.refusing().await, 1);
}
