//! Asks a Prometheus, and reads its answers.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use reqwest::{Client, Url};
use serde::Deserialize;

use crate::client;

/// Prometheus refuses more than 11,000 points in one query.
const POINTS_A_QUERY: i64 = 10_000;
const MAX_SERIES: usize = 100;
const INSTANT: Route = Route { path: "query", timeout: Duration::from_secs(10), max_values: 100_000 };
/// It has room for the times and values of [`MAX_SERIES`] series, and their labels.
const RANGE: Route = Route { path: "query_range", timeout: Duration::from_mins(2), max_values: 2_100_000 };

struct Route {
    path: &'static str,
    timeout: Duration,
    /// In the JSON of an answer. Each may take 30 times its own size when it is decoded.
    max_values: usize,
}

#[derive(Clone)]
pub struct Prometheus {
    client: Client,
    url: Url,
}

#[derive(Deserialize)]
struct Answer {
    data: Option<Data>,
    error: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Scalar(Point),
    Vector(Vec<Series>),
    Matrix(Vec<Series>),
}

type Point = (f64, String);

#[derive(Deserialize)]
pub struct Series {
    #[serde(default)]
    metric: BTreeMap<String, String>,
    value: Option<Point>,
    values: Option<Vec<Point>>,
}

impl Series {
    pub fn name(&self) -> String {
        let labels = self.metric.iter().filter(|(name, _)| *name != "__name__");
        let labels: Vec<String> = labels.map(|(name, value)| format!("{name}={value:?}")).collect();
        format!("{}{{{}}}", self.metric.get("__name__").map_or("", String::as_str), labels.join(", "))
    }

    /// Of a range query. NaN and infinite values are gaps.
    pub fn points(&self) -> anyhow::Result<Vec<(Timestamp, f64)>> {
        let values = self.values.as_ref().context("it is from an instant query: use query_range")?;
        values.iter().filter_map(|point| read(point).transpose()).collect()
    }
}

fn read((time, value): &Point) -> anyhow::Result<Option<(Timestamp, f64)>> {
    let value: f64 = value.parse().with_context(|| format!("{value:?} is not a number"))?;
    let time = Timestamp::from_millisecond((time * 1e3).round() as i64)?;
    Ok(value.is_finite().then_some((time, value)))
}

/// None if there is none.
pub fn only(mut series: Vec<Series>) -> anyhow::Result<Option<Series>> {
    if let [one, other, ..] = &series[..] {
        bail!(
            "it gives {} series, such as {} and {}: wrap it in sum() or max()",
            series.len(),
            one.name(),
            other.name()
        );
    }
    Ok(series.pop())
}

impl Prometheus {
    pub fn at(url: Url) -> anyhow::Result<Self> {
        Ok(Self::with(client::client()?, url))
    }

    pub fn with(client: Client, url: Url) -> Self {
        Self { client, url }
    }

    /// None if nothing matches, or the value is NaN or infinite.
    pub async fn now(&self, query: &str) -> anyhow::Result<Option<f64>> {
        self.instant(&[("query", query)]).await
    }

    /// The same, but a series that has been silent for `age` is gone. Before 2.43, Prometheus waits 5 minutes.
    pub async fn no_older_than(&self, query: &str, age: Duration) -> anyhow::Result<Option<f64>> {
        self.instant(&[("query", query), ("lookback_delta", &age.as_secs_f64().to_string())]).await
    }

    async fn instant(&self, parameters: &[(&str, &str)]) -> anyhow::Result<Option<f64>> {
        let point = match self.ask(&INSTANT, parameters).await? {
            Data::Scalar(point) => Some(point),
            Data::Vector(series) => only(series)?.and_then(|series| series.value),
            Data::Matrix(_) => bail!("it gives a range of values: wrap it in rate() or avg_over_time()"),
        };
        let value = point.as_ref().map(read).transpose()?.flatten().map(|(_, value)| value);
        value
            .map(|value| if value < 0.0 { bail!("it gives {value}, which is negative") } else { Ok(value) })
            .transpose()
    }

    /// At each multiple of `step` seconds within `span`.
    pub async fn range(
        &self,
        query: &str,
        span: RangeInclusive<Timestamp>,
        step: i64,
    ) -> anyhow::Result<Vec<Series>> {
        let [first, last] = [span.start(), span.end()].map(|time| time.as_second() / step * step);
        let mut all: Vec<Series> = Vec::new();
        for start in (first..=last).step_by((POINTS_A_QUERY * step) as usize) {
            let [start, end, step] =
                [start, last.min(start + (POINTS_A_QUERY - 1) * step), step].map(|value| value.to_string());
            let parameters = [("query", query), ("start", &start), ("end", &end), ("step", &step)];
            let Data::Matrix(parts) = self.ask(&RANGE, &parameters).await? else {
                bail!("it did not answer with a range");
            };
            for part in parts {
                match all.iter_mut().find(|series| series.metric == part.metric) {
                    Some(series) => {
                        series.values.get_or_insert_default().extend(part.values.into_iter().flatten())
                    }
                    None => all.push(part),
                }
                ensure!(
                    all.len() <= MAX_SERIES,
                    "the query gives over {MAX_SERIES} series: wrap it in sum()"
                );
            }
        }
        Ok(all)
    }

    async fn ask(&self, route: &Route, parameters: &[(&str, &str)]) -> anyhow::Result<Data> {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/api/v1/{}", self.url.path().trim_end_matches('/'), route.path));
        let (status, body) = client::fetch(self.client.get(url).query(parameters), route.timeout)
            .await
            .context("cannot reach Prometheus")?;
        ensure!(
            body.iter().filter(|&&byte| matches!(byte, b',' | b'{')).count() <= route.max_values,
            "it gives too many series to read: wrap it in sum() or max()"
        );
        match serde_json::from_slice(&body) {
            Ok(Answer { error: Some(error), .. }) => bail!("Prometheus answered {status}: {error}"),
            Ok(Answer { data: Some(data), .. }) => Ok(data),
            _ => bail!("the server answered {status}, and not with numbers from Prometheus"),
        }
    }
}
