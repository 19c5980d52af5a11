//! What the commands say of the gates: which have applied a change, and what they lose by it.

use alse_testkit::{Server, assert_fails_naming, signal, trial_with};
use libtest_mimic::Trial;
use serde_json::json;

use super::{Group, HARSH, OPEN};

pub fn trials() -> Vec<Trial> {
    let both = &["etcd", "etcdctl"];
    vec![
        trial_with(&["etcd"], "rollout::a_gate_that_has_not_applied_a_change_is_named", stragglers),
        trial_with(both, "rollout::a_gate_of_another_release_counts_only_for_what_it_reports", releases),
        trial_with(&["etcd"], "rollout::the_first_diff_and_push_show_what_each_gate_loses", first_push),
        trial_with(&["etcd"], "rollout::the_list_has_the_live_bundle_however_old", old_bundle),
    ]
}

async fn stragglers() {
    let mut group = Group::of(3).await;
    let mut stopped = group.gates.pop().unwrap();
    stopped.terminate();
    stopped.exit_status().await;
    signal("STOP", group.gates[1].id());
    assert_eq!(
        group.push(HARSH, ""),
        "Bundle 1 is live.\n1 of 2 gates have applied it.\nIt is not confirmed by gate-1.\n"
    );
    signal("CONT", group.gates[1].id());
    let confirmation = &group.json("override limit 5 --for 1h")["confirmation"];
    assert_eq!([&confirmation["gates"], &confirmation["applied"]], [2, 2]);

    group.etcd.write("policy.toml", &format!("{OPEN}phase = [{{ name = 'new' }}]"));
    assert_fails_naming(&group.run("policy push policy.toml"), &["is stored", "0 of 2", "gate-1 rejects it"]);
    group.gates.iter().for_each(|gate| signal("STOP", gate.id()));
    assert_fails_naming(&group.run("override block acme --for 1h"), &["0 of 2", "gate-0, gate-1"]);
}

async fn releases() {
    let group = Group::of(1).await;
    let first_release = |bundle: u32| {
        let heartbeat = json!({
            "version": 1, "name": "old", "bundle": bundle, "rejected": null, "trial": null, "is_chosen": false, "windows": [],
        });
        group.etcdctl(&["put", "/alse/shop/gates/old", &heartbeat.to_string()]);
    };
    first_release(0);
    group.etcdctl(&["put", "/alse/shop/gates/later", r#"{"version":2}"#]);
    let said = group.say("override block acme --for 1h");
    assert!(said.contains("1 of 3 gates") && said.contains("cannot be confirmed for later, old"), "{said}");
    assert!(group.say("policy list").contains("2 gates run their own files.\nlater: cannot read"));

    first_release(7);
    assert_fails_naming(
        &group.run("override lift tenant/acme"),
        &["1 of 3", "old rejects it: etcd has lost"],
    );
    assert!(
        group
            .push(OPEN, "")
            .starts_with("Bundle 8 is live.\n1 of 3 gates have applied it.\nIt is not confirmed by old.")
    );
    group.push(OPEN, "--shadow");
    group.say("policy rollback");
    first_release(8);
    assert!(group.say("policy rollback 8").contains("2 of 3 gates"));
}

async fn first_push() {
    let own = "health_paths = ['/healthz']\nroute = [{ path = '/reports', cost = 5 }]";
    let group = Group::on(Server::etcd().await, 2, own).await;
    group.etcd.write("policy.toml", &format!("{HARSH}health_paths = ['/healthz']"));
    let diff = group.say("policy diff policy.toml");
    assert!(diff.starts_with("--- the own file of gate-0, gate-1\n+++ policy.toml\n"), "{diff}");
    assert!(
        diff.ends_with(" health path /healthz\n-route /reports: cost = 5\n+tenant acme: min_shed = 1\n"),
        "{diff}"
    );
    let said = group.say("policy push policy.toml");
    assert!(said.ends_with("own settings of gate-0, gate-1:\n  route /reports: cost = 5\n"), "{said}");
    assert!(!group.say("policy push policy.toml").contains("own settings"));

    group.etcd.write("gate.toml", &format!("{OPEN}etcd = 'http://alse:hunter2@etcd:2379/shop'\n"));
    for line in ["policy diff gate.toml", "policy diff gate.toml 1"] {
        let diff = group.say(line);
        assert!(diff.contains("*@etcd:2379") && !diff.contains("hunter2"), "{diff}");
    }
}

async fn old_bundle() {
    let group = Group::of(1).await;
    assert!(group.say("policy list").contains("1 gate runs its own file."));
    (0..52).for_each(|_| drop(group.push(OPEN, "")));
    group.say("policy rollback 1");
    let list = group.say("policy list");
    assert!(list.contains("\n     1  live        1  ") && !list.contains("\n     2  "), "{list}");
}
