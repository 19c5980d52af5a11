//! The readers of files, pages and log lines.

use std::collections::BTreeMap;
use std::time::Duration;

use alse_import::Source;
use alse_net::security::Keys;
use alse_server::baseline;
use alse_server::config::{Form, Options, ServerConfig, bundle};
use alse_signals::{Metric, Signal};
use jiff::tz::TimeZone;

/// An export or a log is refused, or gives demand that the forecaster can take.
pub fn export(bytes: &[u8]) {
    let (source, zone) = (Source::default(), TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
    if let Ok(series) = source.parse(bytes, &zone).and_then(|mut export| source.demand(&mut export)) {
        assert!(series.values.iter().flatten().all(|value| value.is_finite() && *value >= 0.0));
        assert!(series.time(series.values.len() - 1) >= series.start && !series.step.is_zero());
    }
}

/// A proxy's file, a bundle, a baseline and a sealed state are each taken or refused, with no panic.
pub fn config(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let _ = alse_config::parse::<Options>(&text).and_then(|options| ServerConfig::new(Form::Proxy, options));
    let _ = bundle::check(&text);
    let _ = baseline::parse(&text);
    let _ = Keys::default().open("state", bytes.into());
}

/// So are a page of metrics, an OTLP push and a line of nginx's log.
pub fn signals(bytes: &[u8]) {
    let labels = BTreeMap::from([("model".into(), "a".into())]);
    for (labels, over) in [(labels, None), (BTreeMap::new(), Some("size".into()))] {
        let metric = Metric { name: "queue".into(), labels, over };
        let _ = alse_signals::points_on_page(bytes, &metric);
        let signal = Signal {
            name: "queue".into(),
            source: alse_signals::Source::Otlp(metric),
            target: 1.0,
            quantile: 0.95,
            stale_after: Duration::MAX,
            follows_interval: false,
            is_latency: false,
        };
        alse_signals::is_push_of_metrics(bytes, &[signal]);
    }
    alse_adapters::gateways::log_entry(bytes);
}
