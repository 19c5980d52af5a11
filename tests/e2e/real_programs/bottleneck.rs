//! The scaler and its own gate, over processes that share a bottleneck.

use std::time::Duration;

use alse_testkit::{Client, Site, body, in_repository, trial_with};
use http::Request;
use libtest_mimic::Trial;
use tempfile::NamedTempFile;
use tokio::task::JoinSet;

use crate::ALSE;

pub fn trials() -> Vec<Trial> {
    vec![trial_with(&["python3"], "replicas_that_a_shared_lock_makes_useless_are_given_back", shared_lock)]
}

/// A copy serves 33 requests a second, and any number of them 100. Clients offer 500.
async fn shared_lock() {
    let (site, lock) = (Site::new(ALSE), NamedTempFile::new().unwrap());
    let (service, lock) = (in_repository("tests/e2e/real_programs/database_service.py"), lock.path());
    let config = format!(
        "[service.web]\nstep = '1s'\nstartup = '1s'\nmax = 12\ntarget.latency = '400ms'
         fleet.run = ['python3', {service:?}, '{{port}}', {lock:?}]\nfleet.proxy = {{ listen = 0, slow_start = '0s' }}"
    );
    let alse = site.scale(&config).await;
    let client = Client::http1(alse.address("listen").await);
    client.get("/").await;
    let mut load = JoinSet::new();
    load.spawn(async move {
        let (mut calls, mut ticks) = (JoinSet::new(), tokio::time::interval(Duration::from_millis(2)));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        loop {
            ticks.tick().await;
            let client = client.clone();
            calls.spawn(async move { drop(client.try_open(Request::new(body(""))).await) });
            while calls.try_join_next().is_some() {}
        }
    });

    alse.until("web", "it tries many copies", |view| view["wanted"].as_u64() >= Some(8)).await;
    assert!(alse.problem("web", "LimitElsewhere").await.contains("elsewhere"));
    alse.until("web", "it gives them back", |view| view["latest"]["ready"].as_u64() <= Some(6)).await;
}
