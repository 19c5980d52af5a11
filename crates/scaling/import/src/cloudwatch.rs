//! What CloudWatch's `get-metric-data` and `get-metric-statistics` answer.

use std::collections::HashMap;

use anyhow::{anyhow, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::DateOrder;
use crate::export::{Column, Points};
use crate::json::grouped;
use crate::times::{self, Moment};

/// Of a server's own messages.
pub(crate) const MAX_NOTES: usize = 5;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct MetricData {
    id: String,
    label: Option<String>,
    timestamps: Vec<Time>,
    values: Vec<Option<f64>>,
    status_code: Option<String>,
    messages: Option<Vec<Message>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Datapoint {
    timestamp: Time,
    sum: Option<f64>,
    average: Option<f64>,
    maximum: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Message {
    code: Option<String>,
    value: Option<String>,
}

impl Message {
    pub fn note(&self) -> String {
        format!("CloudWatch says: {:?}.", self.value.as_deref().or(self.code.as_deref()).unwrap_or_default())
    }
}

/// The command line writes ISO 8601, and the API and some SDKs a Unix time.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Time(Timestamp);

impl TryFrom<Value> for Time {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match times::parse(&text, DateOrder::Ymd) {
            Some(Moment::Exact(time)) => Ok(Self(time)),
            _ => Err(format!("{value} is neither a Unix time nor a time with its zone")),
        }
    }
}

pub(crate) fn metric_data(results: Vec<MetricData>) -> Vec<Column> {
    // A search gives many series under one id, and only their labels differ.
    let series = grouped(results, |result| format!("{} {:?}", result.id, result.label));
    let mut uses: HashMap<&str, usize> = HashMap::new();
    series.iter().for_each(|pages| *uses.entry(pages[0].name()).or_default() += 1);
    let column = |pages: &Vec<MetricData>| {
        let (id, label) = (&pages[0].id, pages[0].name());
        let name = if uses[label] > 1 { format!("{label} {id}") } else { label.to_owned() };
        // Every page but the last says PartialData.
        let mut statuses = pages.iter().enumerate().filter_map(|(index, page)| {
            let status = page.status_code.as_deref()?;
            (status != "Complete" && (status != "PartialData" || index == pages.len() - 1)).then_some(status)
        });
        let status = statuses.next_back();
        let points = pages.iter().map(MetricData::points).collect::<anyhow::Result<Vec<_>>>();
        let points = points.map(|points| points.concat()).and_then(|points| match status {
            Some(status) if points.is_empty() => Err(anyhow!("it has no points, and the status {status:?}")),
            _ => Ok(points),
        });
        let incomplete = status.map(|status| {
            format!("CloudWatch gave {name:?} the status {status:?}, so points may be missing.")
        });
        let messages = pages.iter().flat_map(|page| page.messages.iter().flatten()).map(Message::note);
        Column {
            tags: vec![("Id".to_owned(), id.clone()), ("Label".to_owned(), label.to_owned())],
            notes: incomplete.into_iter().chain(messages.take(MAX_NOTES)).collect(),
            ..Column::new(name, points)
        }
    };
    series.iter().map(column).collect()
}

impl MetricData {
    fn name(&self) -> &str {
        self.label.as_deref().unwrap_or(&self.id)
    }

    fn points(&self) -> anyhow::Result<Points> {
        ensure!(self.timestamps.len() == self.values.len(), "its Timestamps and Values differ in number");
        Ok(self
            .timestamps
            .iter()
            .zip(&self.values)
            .filter_map(|(time, &value)| Some((time.0, value?)))
            .collect())
    }
}

/// `pages` are each a label and its points.
pub(crate) fn statistics(pages: Vec<(String, Vec<Datapoint>)>) -> impl Iterator<Item = Column> {
    grouped(pages, |(label, _)| label.clone()).into_iter().flat_map(|pages| {
        let mut datapoints: Vec<&Datapoint> = pages.iter().flat_map(|(_, datapoints)| datapoints).collect();
        datapoints.sort_by_key(|point| point.timestamp.0);
        // A sum is over the period, which the export does not state.
        let gaps =
            datapoints.array_windows().map(|[a, b]| b.timestamp.0.duration_since(a.timestamp.0).as_secs());
        let period = gaps.filter(|&seconds| seconds > 0).min().unwrap_or(1) as f64;
        let column = |statistic: &str, value: &dyn Fn(&Datapoint) -> Option<f64>| {
            let points = datapoints.iter().filter_map(|point| Some((point.timestamp.0, value(point)?)));
            Column::new(format!("{} {statistic}", pages[0].0), Ok(points.collect()))
        };
        [
            column("Sum", &|point| Some(point.sum? / period)),
            column("Average", &|point| point.average),
            column("Maximum", &|point| point.maximum),
        ]
    })
}
