//! libfaketime sets the wall clock of a running scaler, and leaves its steady clock alone.

use std::fs;
use std::process::Command;

use alse_testkit::{Backend, Daemon, Process, Site, trial_with};
use jiff::{SignedDuration, Timestamp};
use libtest_mimic::Trial;

use crate::ALSE;

pub fn trials() -> Vec<Trial> {
    vec![trial_with(&["with-faketime"], "a_scaler_follows_jumps_of_the_wall_clock", jumps)]
}

async fn jumps() {
    let (site, backend) = (Site::new(ALSE), Backend::start().await);
    let gate = Daemon::start(ALSE, backend.address, "[gate]\ntarget_p95 = '1min'").await;
    let gates = format!("gates = {{ count = 'gates', urls = ['http://{}'] }}", gate.admin.address);
    site.write("scale.toml", format!("[service.web]\ntarget.latency = '1min'\n{gates}"));
    let set_clock = |offset: &str| {
        site.write("draft", offset);
        fs::rename(site.path("draft"), site.path("offset")).unwrap();
    };
    set_clock("+0");
    let mut scaler = Process::start(
        Command::new("with-faketime")
            .args([ALSE, "scale", "--admin", "0", "--config", "scale.toml"])
            .env("FAKETIME_TIMESTAMP_FILE", site.path("offset"))
            .envs([("FAKETIME_NO_CACHE", "1"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")])
            .current_dir(site.path("")),
    )
    .await;
    scaler.until("web", "a size is wanted", |view| view["wanted"].is_u64()).await;

    for (index, (offset, days)) in [("+400d", 400.0), ("-1d", -401.0)].into_iter().enumerate() {
        set_clock(offset);
        let line = scaler.until_logged("the wall clock jumped", index + 1).await;
        assert_eq!((line["seconds"].as_f64().unwrap() / 86_400.0).round(), days);
        scaler.until_logged("the planner goes on from the new time", index + 1).await;
    }
    scaler.terminate();
    assert!(scaler.exit_status().await.success());
    let start: Timestamp = site.state("web")["memory"]["start"].as_str().unwrap().parse().unwrap();
    assert!(Timestamp::now().duration_since(start) > SignedDuration::from_hours(23), "it stayed at {start}");
}
