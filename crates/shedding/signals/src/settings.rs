//! What a user says of signals.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use alse_net::promql::Server;
use alse_shed::rate_control;
use ipnet::IpNet;
use reqwest::Url;

/// How often OpenTelemetry's SDKs export and Prometheus scrapes, unless they are told otherwise.
pub(crate) const USUAL_INTERVAL: Duration = Duration::from_mins(1);
/// A value lasts through one lost export, and the next being late.
pub(crate) const INTERVALS_TO_LIVE: f64 = 2.5;

#[derive(Clone, Debug)]
pub struct Settings {
    pub signals: Vec<Signal>,
    pub tick: Duration,
    pub rate_controller: rate_control::Settings,
    /// A gate whose ratio to take, in place of signals of its own.
    pub follow: Option<Url>,
    /// Who may push, grant and follow, beside loopback.
    pub networks: Vec<IpNet>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Signal {
    pub name: String,
    pub source: Source,
    /// A time is in seconds.
    pub target: f64,
    /// Of a signal that comes as a distribution.
    pub quantile: f64,
    pub stale_after: Duration,
    /// A series that comes too seldom for `stale_after` is given longer.
    pub follows_interval: bool,
    /// It is the latency of the requests that pass this gate.
    pub is_latency: bool,
}

impl Signal {
    /// How long a value counts, given how often its series has been coming, if that is known.
    pub(crate) fn lifetime(&self, interval: Option<Duration>) -> Duration {
        let interval = interval.unwrap_or(USUAL_INTERVAL).min(USUAL_INTERVAL);
        match self.follows_interval {
            true => self.stale_after.max(interval.mul_f64(INTERVALS_TO_LIVE)),
            false => self.stale_after,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Pushed,
    Container(Container),
    Runtime(Runtime),
    HttpProbe(Url),
    GrpcProbe(Url),
    Query { prometheus: Box<Server>, query: String },
    Scrape { page: Url, metric: Metric },
    Otlp(Metric),
    Spans { service: String },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    /// A gauge to divide by, such as the size of a pool.
    pub over: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub resource: Resource,
    /// Where cgroups are mounted, and the path of one below that. By default, this process's own.
    pub mount: PathBuf,
    pub cgroup: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpu,
    Throttling,
    Memory,
    /// Of `cpu`, `memory` or `io`.
    Pressure(&'static str),
}

/// Of the tokio runtime that the gate runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Lag,
    Threads,
    Queue,
}
