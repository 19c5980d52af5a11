//! Signals, as given and as checked. `docs/guides/signals.md` is the reference.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use alse_config::value;
use alse_config::values::{Amount, Name, Network, Span, Url};
use alse_net::promql::{Author, ServerOptions};
use alse_shed::Target;
use alse_signals::{Container, Metric, Resource, Runtime, Settings, Signal, Source};
use anyhow::{Context, bail, ensure};
use serde::Deserialize;

use super::ratio::RatioOptions;

const MAX_SIGNALS: usize = 64;
const STALE_AFTER: Duration = Duration::from_secs(15);
const CGROUP_MOUNT: &str = "/sys/fs/cgroup";

value!(Level(f64), "a number over 0, a share or a time, such as 10, \"80%\" or \"50ms\"", |text| {
    let number = |text: &str| text.parse::<Amount>().ok().map(|amount| amount.0);
    let share = || Some(number(text.strip_suffix('%')?)? / 100.0);
    number(text).or_else(share).or_else(|| Some(text.parse::<Span>().ok()?.0.as_secs_f64()))
});

value!(
    OfContainer(Resource),
    "cpu, throttling, memory, cpu_pressure, memory_pressure or io_pressure",
    |text| match text {
        "cpu" => Some(Resource::Cpu),
        "throttling" => Some(Resource::Throttling),
        "memory" => Some(Resource::Memory),
        _ => ["cpu", "memory", "io"]
            .into_iter()
            .find(|&of| text.strip_suffix("_pressure") == Some(of))
            .map(Resource::Pressure),
    }
);

value!(OfRuntime(Runtime), "lag, threads or queue", |text| match text {
    "lag" => Some(Runtime::Lag),
    "threads" => Some(Runtime::Threads),
    "queue" => Some(Runtime::Queue),
    _ => None,
});

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, such as [gate.signal.cpu]")]
pub struct SignalOptions {
    target: Option<Level>,
    stale_after: Option<Span>,
    latency: Option<bool>,
    container: Option<OfContainer>,
    cgroup: Option<String>,
    cgroup_mount: Option<PathBuf>,
    runtime: Option<OfRuntime>,
    probe: Option<Url>,
    grpc_probe: Option<Url>,
    #[serde(deserialize_with = "ServerOptions::url_or_table")]
    prometheus: Option<ServerOptions>,
    query: Option<String>,
    spans: Option<String>,
    scrape: Option<Url>,
    metric: Option<String>,
    labels: BTreeMap<String, String>,
    over: Option<String>,
}

pub(super) fn settings(
    given: &BTreeMap<String, SignalOptions>,
    ratio: &RatioOptions,
    networks: &[Network],
    target: Target,
) -> anyhow::Result<Settings> {
    let (tick, follow) = (ratio.tick(), ratio.follow.clone());
    ensure!(given.len() <= MAX_SIGNALS, "there are over {MAX_SIGNALS} signals");
    ensure!(
        follow.is_none() || given.is_empty(),
        "a gate that follows another has no signals: move them to that one"
    );
    let check = |(name, options): (&String, &SignalOptions)| {
        options.clone().check(name, target, tick).with_context(|| format!("[gate.signal.{name}]"))
    };
    let signals: Vec<Signal> = given.iter().map(check).collect::<Result<_, _>>()?;
    ensure!(
        signals.iter().filter(|signal| signal.is_latency).count() <= 1,
        "only one signal can be the latency: give the others `latency = false`"
    );
    Ok(Settings {
        signals,
        tick,
        rate_controller: ratio.rate_controller(),
        follow: follow.map(|given| given.0),
        networks: networks.iter().map(|network| network.0).collect(),
    })
}

impl SignalOptions {
    fn check(self, name: &str, gate: Target, tick: Duration) -> anyhow::Result<Signal> {
        let Name(name) = name.parse().map_err(anyhow::Error::msg)?;
        ensure!(name != "contract", "that name stands for contracts in the status: choose another");
        let is_latency = self.latency.unwrap_or(self.spans.is_some());
        let target =
            self.target.as_ref().map(|given| given.0).or(is_latency.then_some(gate.latency.as_secs_f64()));
        let target = target.context("no target: give `target`, or `latency = true` for the gate's own")?;
        ensure!(
            self.container.is_none() || target <= 1.0,
            "the target is {target}, and a container's signals are shares: write such as \"80%\""
        );
        let stale_after = self.stale_after.map_or(STALE_AFTER, |given| given.0);
        ensure!(
            stale_after >= 2 * tick,
            "stale_after must be at least two ticks, or the signal would come and go"
        );
        let (is_default, source) = (self.stale_after.is_none(), self.source()?);
        Ok(Signal {
            name,
            follows_interval: is_default && matches!(source, Source::Otlp(_)),
            source,
            target,
            quantile: gate.percentile.quantile(),
            stale_after,
            is_latency,
        })
    }

    fn source(self) -> anyhow::Result<Source> {
        let Self { cgroup, labels, over, .. } = self;
        for (key, is_given, needed, has_it) in [
            (
                "cgroup",
                cgroup.is_some() || self.cgroup_mount.is_some(),
                "container",
                self.container.is_some(),
            ),
            ("labels` or `over", !labels.is_empty() || over.is_some(), "metric", self.metric.is_some()),
            ("scrape", self.scrape.is_some(), "metric", self.metric.is_some()),
            ("query", self.query.is_some(), "prometheus", self.prometheus.is_some()),
            ("prometheus", self.prometheus.is_some(), "query", self.query.is_some()),
        ] {
            ensure!(!is_given || has_it, "`{key}` needs `{needed}`");
        }
        let mount = self.cgroup_mount.unwrap_or_else(|| CGROUP_MOUNT.into());
        let server =
            self.prometheus.map(|given| given.check(Author::Operator)).transpose().context("prometheus")?;
        let sources = [
            self.container.map(|given| Source::Container(Container { resource: given.0, mount, cgroup })),
            self.runtime.map(|given| Source::Runtime(given.0)),
            self.probe.map(|url| Source::HttpProbe(url.0)),
            self.grpc_probe.map(|url| Source::GrpcProbe(url.0)),
            server.zip(self.query).map(|(server, query)| Source::Query { prometheus: server.into(), query }),
            self.spans.map(|service| Source::Spans { service }),
            self.metric.map(|name| Metric { name, labels, over }).map(|metric| match self.scrape {
                Some(url) => Source::Scrape { page: url.0, metric },
                None => Source::Otlp(metric),
            }),
        ];
        let mut sources = sources.into_iter().flatten();
        match (sources.next(), sources.next()) {
            (source, None) => Ok(source.unwrap_or(Source::Pushed)),
            _ => bail!(
                "it has two sources: keep one of container, runtime, probe, grpc_probe, query, spans and metric"
            ),
        }
    }
}
