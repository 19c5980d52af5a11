//! `alse override` on one gate.

use std::process::Command;

use alse_testkit::{Backend, Daemon, assert_fails_naming, eventually};

use crate::ALSE;

#[tokio::test]
async fn each_override_takes_effect_outlives_a_reload_expires_and_is_audited() {
    let config = "[gate]\ntarget_p95 = '10min'\naudit = 'audit.jsonl'\ntenant.poor.min_shed = 1";
    let alse = Daemon::start(ALSE, Backend::start().await.address, config).await;
    let run = |line: &str| {
        Command::new(ALSE)
            .args(["override", "--admin", &alse.admin.address.to_string()])
            .args(line.split(' '))
            .output()
            .unwrap()
    };
    let say = |line: &str| String::from_utf8(run(line).stdout).unwrap();
    let reason = async |tenant| {
        alse.client.get_with("/", &[("x-tenant-id", tenant)]).await.headers.remove("x-shedding-reason")
    };

    assert!(say("block acme --for 1h -m flood").starts_with("The tenant \"acme\" is blocked until"));
    assert!(say("exempt poor --for 1h").ends_with("\n1 of 1 gate has applied it.\n"));
    say("limit 3 --for 1h");
    alse.write("alse.toml", &format!("{config}\nmax_streams = 9"));
    alse.until_logged("the config is reloaded", 1).await;
    assert_eq!([reason("acme").await, reason("poor").await], [Some("blocked".parse().unwrap()), None]);
    assert_eq!((alse.gate("limit").await, say("list").lines().count()), (3, 3));

    say("lift tenant/poor");
    assert!(reason("poor").await.is_some());
    say("stop-shedding --for 1h");
    assert_eq!(reason("poor").await, None);
    say("stop-shedding --for 1s");
    eventually("it expires", async || reason("poor").await.is_some()).await;

    let changes = alse.audited("audit.jsonl", "changed", 9).await;
    assert!(changes[0]["by"] == "127.0.0.1" && changes[0]["what"].as_str().unwrap().ends_with("(flood)"));
    assert!(changes[8]["what"].as_str().unwrap().starts_with("no longer so: shedding is stopped"));
    assert_fails_naming(&run("lift tenant/nobody"), &["no override"]);
    assert_fails_naming(&run("block acme"), &["--for"]);
}
