//! Where demand, latency and refusals come from: gates, PromQL, or both.

mod gates;

use std::ops::RangeInclusive;
use std::time::Duration;

use alse_dashboard::status::TenantRow;
use alse_scale::Sample;
use anyhow::{Context, anyhow};
use jiff::Timestamp;
use reqwest::Client;

pub(crate) use self::gates::Gates;
pub use self::gates::LocalGate;
use crate::spec::{Checked, Queries};
use alse_net::promql::{Prometheus, only};

pub(crate) struct Sources {
    gates: Option<Gates>,
    queries: Option<(Prometheus, Queries)>,
    is_cpu: bool,
    step: Duration,
}

pub(crate) struct Measurement {
    pub sample: Sample,
    pub quantile: Option<f64>,
    pub tenants: Vec<TenantRow>,
    /// The first thing that went wrong. The sample has whatever did not.
    pub failure: Option<anyhow::Error>,
}

impl Measurement {
    fn at(time: Timestamp) -> Self {
        Self {
            sample: Sample { time, ..Sample::default() },
            quantile: None,
            tenants: Vec::new(),
            failure: None,
        }
    }
}

impl Sources {
    pub fn new(spec: &Checked, local: Option<LocalGate>, client: &Client) -> Self {
        Self {
            gates: spec.gates.clone().map(|gates| match local {
                Some(gate) => Gates::local(gates, gate),
                None => Gates::remote(gates, client.clone()),
            }),
            queries: spec
                .queries
                .clone()
                .map(|queries| (Prometheus::with(client.clone(), queries.url.0.clone()), queries)),
            is_cpu: spec.is_cpu,
            step: spec.settings.step,
        }
    }

    pub fn interval(&self) -> Duration {
        let seconds = self.gates.as_ref().map_or(15, |gates| if gates.is_local() { 1 } else { 5 });
        // Polls must fall on each step's start, so the interval divides it.
        Duration::from_secs(
            (1..=seconds).rfind(|&seconds| self.step.as_secs().is_multiple_of(seconds)).unwrap_or(1),
        )
    }

    /// `ready` is the fleet's own count, if it has one.
    pub async fn measure(&mut self, time: Timestamp, ready: Option<u32>) -> Measurement {
        let mut measurement = match &mut self.gates {
            Some(gates) => gates.measure(time).await,
            None => Measurement::at(time),
        };
        let Measurement { sample, failure, .. } = &mut measurement;
        sample.ready = ready.or(sample.ready);
        let Some((prometheus, queries)) = &self.queries else { return measurement };

        let demand = queries.demand.as_deref().filter(|_| self.gates.is_none());
        let ask = |key, query, is_needed| ask(prometheus, key, query, is_needed);
        let answers = tokio::join!(
            ask("demand", demand, true),
            ask("ready", queries.ready.as_deref().filter(|_| ready.is_none()), true),
            ask("latency", queries.latency.as_deref(), false),
            ask("refused", queries.refused.as_deref(), false),
            ask("cpu", queries.cpu.as_deref(), self.is_cpu),
        );
        let [demand, ready, latency, refused, cpu] = <[_; 5]>::from(answers).map(|answer| {
            answer.unwrap_or_else(|error| {
                sample.is_partial = true;
                failure.get_or_insert(error);
                None
            })
        });
        sample.ready = sample.ready.or(ready.map(|ready| ready.round() as u32));
        let busy_replicas =
            cpu.zip(sample.ready).filter(|_| self.is_cpu).map(|(cpu, ready)| cpu * f64::from(ready));
        (sample.offered, sample.cpu) = (sample.offered.or(demand).or(busy_replicas), cpu);
        (sample.latency, sample.shed) = (sample.latency.or(latency), sample.shed.or(refused));
        if queries.latency.is_some() && latency.is_none() && demand > Some(refused.unwrap_or(0.0)) {
            failure
                .get_or_insert(anyhow!("prometheus.latency gives no series, or NaN, while there is demand"));
        }
        measurement
    }

    /// Whether Prometheus is there to be asked for history.
    pub async fn has_history(&self) -> bool {
        match self.history_query() {
            Some((prometheus, query)) => prometheus.now(query).await.is_ok(),
            None => false,
        }
    }

    /// Empty if there is no query for it.
    pub async fn history(&self, span: RangeInclusive<Timestamp>) -> anyhow::Result<Vec<(Timestamp, f64)>> {
        let Some((prometheus, query)) = self.history_query() else { return Ok(Vec::new()) };
        let series = only(prometheus.range(query, span, self.step.as_secs() as i64).await?)?;
        series.map_or(Ok(Vec::new()), |series| series.points())
    }

    fn history_query(&self) -> Option<(&Prometheus, &str)> {
        let (prometheus, queries) = self.queries.as_ref()?;
        Some((prometheus, queries.demand.as_deref()?))
    }
}

async fn ask(
    prometheus: &Prometheus,
    key: &str,
    query: Option<&str>,
    is_needed: bool,
) -> anyhow::Result<Option<f64>> {
    let Some(query) = query else { return Ok(None) };
    match prometheus.now(query).await.with_context(|| format!("prometheus.{key}"))? {
        None if is_needed => Err(anyhow!("prometheus.{key} gives no series, or NaN")),
        value => Ok(value),
    }
}
