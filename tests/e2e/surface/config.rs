//! Config keys. The files in `v1/config` use every key, and every value that is one of a fixed set.

use std::fs;
use std::time::UNIX_EPOCH;

use alse_testkit::{Authority, Daemon, Site, assert_fails_naming, free_port};
use serde_json::json;

use crate::{ALSE, stdout_of};

/// The files, with all that they name.
fn site() -> (Site, Vec<String>) {
    let (site, mut names) = (Site::new(ALSE), Vec::new());
    for file in fs::read_dir(alse_testkit::in_repository("tests/e2e/surface/v1/config")).unwrap() {
        let file = file.unwrap();
        let name = file.file_name().into_string().unwrap();
        site.write(&name, fs::read_to_string(file.path()).unwrap().replace("{alse}", ALSE));
        names.push(name);
    }
    Authority::new(&site.path("ca.pem")).issue(&site.path(""), "alse");
    site.write("keys", "01".repeat(32));
    site.write("token", "0123456789abcdef");
    // History must be recent.
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
    site.write("demand.csv", format!("time,requests\n{},1\n{},2\n{},3\n", now - 180, now - 120, now - 60));
    assert!(!names.is_empty());
    (site, names)
}

#[test]
fn every_key_is_still_accepted() {
    let (site, names) = site();
    for name in names {
        stdout_of(site.alse().args(["check", &name]));
        // If unknown keys were ignored, a key that is gone would pass too.
        site.write(&name, fs::read_to_string(site.path(&name)).unwrap() + "no_such_key = 1\n");
        assert_fails_naming(&site.alse().args(["check", &name]).output().unwrap(), &["no_such_key"]);
    }
}

#[test]
fn an_engine_still_takes_a_model() {
    // The key is known if the complaint is of its file.
    let site = Site::new(ALSE);
    site.write(
        "alse.toml",
        "[gate]\ntarget_p95 = '1s'\nengine = { model = 'absent.safetensors', class = [{ name = 'all', value = 1 }] }",
    );
    let output = site.alse().args(["check", "alse.toml"]).output().unwrap();
    assert_fails_naming(&output, &["absent.safetensors"]);
    assert!(!String::from_utf8_lossy(&output.stderr).contains("unknown field"));
}

#[tokio::test]
async fn a_bundle_may_still_hold_every_key_that_is_not_a_gates_own() {
    let site = Site::new(ALSE);
    let text = include_str!("v1/config/bundle.toml");
    let cache = json!({
        "version": 1,
        "rollout": { "live": 1, "earlier": [], "canary": null, "author": "", "note": "" },
        "bundles": [{ "number": 1, "time": "2026-01-01T00:00:00Z", "author": "", "message": "", "text": text }],
        "overrides": [],
        "baseline": null,
    });
    site.write("cache", cache.to_string());
    let config = format!(
        "target_p95 = '1s'\netcd = 'http://127.0.0.1:{}'\npolicy_cache = {:?}",
        free_port(),
        site.path("cache")
    );
    let gate = Daemon::deciding(ALSE, &config).await;
    // A gate answers only once it has read its cache.
    gate.client.get("/healthz").await;
    let policy = &gate.status().await["policy"];
    assert_eq!(policy["bundle"], 1, "{policy}");
}
