//! The stored formats that no other test keeps a file of: the records in etcd, the ledger, and what is sealed under a
//! name other than a gate's.

use alse_testkit::{Daemon, Process, Site, eventually, free_port};
use serde_json::Value;

use crate::daemons::{PHASE, TARGET};
use crate::list::fields;
use crate::{ALSE, etcd, stdout_of};

fn site_with_key() -> (Site, String) {
    let site = Site::new(ALSE);
    site.write("keys", "01".repeat(32));
    let security = format!("\n[security]\nstate_keys = {:?}", site.path("keys"));
    (site, security)
}

/// The record under `key` in the fixture is in `read`, with every field but its version.
#[track_caller]
fn assert_whole(key: &str, read: &Value) {
    let mut record =
        serde_json::from_str::<Value>(etcd::RECORDS).unwrap()[format!("/alse/shop/{key}")].take();
    assert_eq!(record.as_object_mut().unwrap().remove("version").unwrap(), 1);
    // Whole objects are not compared, since they may gain fields.
    let is_leaf = |item: &&String| item.contains(" = ") && !item.contains(" = {") && !item.contains(" = [");
    let (stored, read) = (fields(&record), fields(read));
    let lost: Vec<_> = stored.difference(&read).filter(is_leaf).collect();
    assert!(lost.is_empty(), "{key} has lost {lost:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn bundles_rollouts_and_overrides_in_etcd_open_whole() {
    let (site, url) = (Site::new(ALSE), etcd::start(etcd::RECORDS).await);
    let ask = |words: &[&str]| -> Value {
        serde_json::from_str(&stdout_of(site.alse().args(words).args(["--json", "--etcd", &url]))).unwrap()
    };
    assert_whole("bundles/0000000004", &ask(&["policy", "show"])["bundle"]);
    assert_whole("bundles/0000000005", &ask(&["policy", "show", "5"])["bundle"]);
    let listing = &ask(&["policy", "list"])["listing"];
    assert_whole("control/rollout", &listing["rollout"]);
    assert_whole("gates/other", &listing["gates"][0]);
    let overrides = &ask(&["override", "list"])["overrides"];
    for id in ["limit", "shedding", "tenant/acme", "tenant/partner"] {
        // The fixture gives each its id as its reason.
        let read = overrides.as_array().unwrap().iter().find(|each| each["reason"] == id);
        assert_whole(&format!("control/overrides/{id}"), read.unwrap_or(&Value::Null));
    }
}

#[tokio::test]
async fn a_gate_takes_its_baseline_from_etcd_whole() {
    let url = etcd::start(etcd::RECORDS).await;
    let config = format!("{TARGET}{PHASE}etcd = '{url}'\npolicy_cache = 'cache'");
    let gate = Daemon::deciding(ALSE, &config).await;
    let cache = gate.folder.path().join("cache");
    eventually("the policy is cached", async || cache.exists()).await;
    let cached: Value = serde_json::from_slice(&std::fs::read(cache).unwrap()).unwrap();
    assert_whole("control/baseline", &cached["baseline"]);
    let policy = &gate.status().await["policy"];
    assert!(policy["bundle"] == 4 && policy["rejected"].is_null(), "{policy}");
}

#[tokio::test]
async fn a_ledger_opens_whether_plain_or_sealed() {
    for ledger in [&include_bytes!("v1/stored/ledger.json")[..], include_bytes!("v1/stored/ledger.sealed")] {
        let (site, security) = site_with_key();
        site.write("alse-allocator.json", ledger);
        let pool = "allocate = { listen = 0, pool = 10 }\nregion = { eu = {}, us.floor = 9 }";
        site.write("pool.toml", format!("{pool}{security}"));
        let allocator = Process::start(site.alse().args(["allocate", "--config", "pool.toml"])).await;
        eventually("us is granted the 3 that eu does not hold", async || {
            allocator.status().await["plan"]["regions"]["us"]["granted"] == 3
        })
        .await;
    }
}

#[tokio::test]
async fn a_sealed_policy_cache_opens() {
    let (site, security) = site_with_key();
    site.write("cache", include_bytes!("v1/stored/policy-cache.sealed"));
    let config = format!(
        "{TARGET}{PHASE}name = 'one'\netcd = 'http://127.0.0.1:{}/shop'\npolicy_cache = {:?}{security}",
        free_port(),
        site.path("cache")
    );
    let gate = Daemon::deciding(ALSE, &config).await;
    assert_eq!(gate.check("acme").await.as_deref(), Some("blocked"));
    assert_eq!(gate.metric("alse_policy_bundle").await, 4.0);
}

#[tokio::test]
async fn a_scalers_sealed_state_opens() {
    let sealed = include_bytes!("v1/stored/scaler.sealed");
    // The second shows that the file is read by the time of the check.
    for (stored, opens) in [(&sealed[..], true), (&sealed[..sealed.len() - 1], false)] {
        let (site, security) = site_with_key();
        site.write("alse-state/shop.json.gz", stored);
        let service = format!(
            "[service.shop]\ntarget.latency = '1s'\nstep = '1s'\n\
             gates = {{ urls = ['http://127.0.0.1:{}'], count = 'gates' }}{security}",
            free_port()
        );
        let scaler = site.scale(&service).await;
        scaler.problem("shop", "SourceFailed").await;
        let status = scaler.status().await.to_string();
        assert_eq!(!status.contains("StateUnreadable"), opens, "{status}");
    }
}
