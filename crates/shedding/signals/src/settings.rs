//! What a user says of signals.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use alse_shed::rate_control;
use ipnet::IpNet;
use reqwest::Url;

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
    /// It is the latency of the requests that pass this gate.
    pub is_latency: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Pushed,
    Container(Container),
    Runtime(Runtime),
    HttpProbe(Url),
    GrpcProbe(Url),
    Query { prometheus: Url, query: String },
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
