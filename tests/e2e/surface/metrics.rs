//! Metrics: their names, types and labels, and the values of labels that are one of a fixed set.

use alse_testkit::Client;

use crate::daemons::Daemons;
use crate::list::{Found, sections};

#[tokio::test]
async fn every_metric_keeps_its_type_and_labels() {
    let daemons = Daemons::alone().await;
    for section in sections(include_str!("v1/metrics.txt")) {
        for listener in section.heading.split(',') {
            let client = Client::http1(daemons.address(listener).await);
            section.until_kept(async || series(client.get("/metrics").await.text())).await;
        }
    }
}

/// Each as `name type`, `name{label}` and `name{label="value"}`.
fn series(page: &str) -> Found {
    let mut found = Found::new();
    for line in page.lines() {
        if let Some(typed) = line.strip_prefix("# TYPE ") {
            found.insert(typed.to_owned());
        } else if let Some((name, rest)) = line.split_once('{').filter(|_| !line.starts_with('#')) {
            for pair in rest.rsplit_once('}').unwrap().0.split(',') {
                let label = pair.split('=').next().unwrap();
                found.extend([format!("{name}{{{label}}}"), format!("{name}{{{pair}}}")]);
            }
        }
    }
    found
}
