//! What the proxy writes to its audit logs.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use alse_testkit::eventually;
use serde_json::Value;

use crate::{ALSE, GENEROUS, start};

const SHEDDING: &str = "audit = 'audit.jsonl'\ndefault_tier = 'all'\ntier.all.min_shed = 1\n";

#[tokio::test]
async fn each_refusal_is_a_line_in_its_tenants_log_and_all_are_written_by_the_exit() {
    let (_backend, mut alse) = start(&format!("{GENEROUS}{SHEDDING}tenant.eu.audit = 'eu.jsonl'")).await;
    let id = r#"=1+"},{\n ü"#;
    for tenant in ["us", "eu", "us"] {
        let headers = [("x-tenant-id", tenant), ("x-request-id", id), ("x-lineage-id", "007")];
        assert_eq!(alse.client.get_with("/search?q=secret", &headers).await.status, 429);
    }
    alse.terminate();
    assert!(alse.exit_status().await.success());

    let line = &alse.audited("eu.jsonl", "refused", 1).await[0];
    let fields =
        ["request_id", "tenant", "lineage_id", "route", "reason"].map(|field| line[field].as_str().unwrap());
    assert_eq!(fields, [id, "eu", "007", "/search", "minimum_shed"]);
    assert!(line["retry_after_ms"].as_u64() >= Some(1_000) && line["time"].is_string());
    let usual = fs::read_to_string(alse.folder.path().join("audit.jsonl")).unwrap();
    assert!(!usual.contains(r#""eu""#) && !usual.contains("secret"));

    let arguments = ["audit", "audit.jsonl", "eu.jsonl", "--format", "json"];
    let output = Command::new(ALSE).args(arguments).current_dir(&alse.folder).output().unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["refused"], 3);
}

#[tokio::test]
async fn a_tenant_that_calls_itself_none_is_reported_apart_from_requests_with_no_tenant() {
    let (_backend, mut alse) = start(&format!("{GENEROUS}{SHEDDING}")).await;
    for tenant in ["", "", "(none)"] {
        assert_eq!(alse.client.get_with("/", &[("x-tenant-id", tenant)]).await.status, 429);
    }
    alse.terminate();
    assert!(alse.exit_status().await.success());
    let arguments = ["audit", "audit.jsonl", "--format", "csv"];
    let csv = String::from_utf8(
        Command::new(ALSE).args(arguments).current_dir(&alse.folder).output().unwrap().stdout,
    )
    .unwrap();
    assert!(csv.contains("\ntenant,(none),2,") && csv.contains("\ntenant,(id:(none)),1,"), "{csv}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_stalls_nothing_and_its_gap_is_counted_and_marked() {
    let (_backend, alse) = start(&format!("{GENEROUS}{SHEDDING}")).await;
    let [log, full] = ["audit.jsonl", "full"].map(|name| alse.folder.path().join(name));
    symlink("/dev/full", &full).unwrap();
    fs::rename(full, &log).unwrap();
    for _ in 0..5 {
        assert_eq!(alse.client.get("/").await.status, 429);
    }
    eventually("the loss is counted", async || alse.metric("alse_audit_lines_lost_total").await == 5.0).await;
    alse.until_logged("audit lines are being lost", 1).await;
    fs::remove_file(log).unwrap();
    assert_eq!(alse.audited("audit.jsonl", "gap", 1).await[0]["lost"], 5);
}

#[tokio::test]
async fn drift_against_a_tenant_is_a_metric() {
    let (_backend, alse) = start("[gate]\ntarget_p95 = '200ms'\nlimit = 4\naudit = 'audit.jsonl'").await;
    for _ in 0..20 {
        alse.client.get_with("/", &[("x-tenant-id", "early")]).await;
    }
    let _holders = alse.saturate().await;
    for _ in 0..20 {
        alse.client.get_with("/", &[("x-tenant-id", "late")]).await;
    }
    let counts_late =
        async || alse.audited("audit.jsonl", "offered", 1).await.iter().any(|line| line["tenant"] == "late");
    eventually("a tally", counts_late).await;
    let drift = async |tenant| alse.metric(&format!(r#"alse_shedding_drift{{tenant="{tenant}"}}"#)).await;
    eventually("the drift", async || drift("late").await > 0.0 && drift("early").await < 0.0).await;
}
