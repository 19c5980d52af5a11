//! Prometheus range queries and CloudWatch exports.

use alse_net::promql::Series;
use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use serde::Deserialize;

use crate::Column;

#[derive(Deserialize)]
struct Document {
    data: Option<Matrix>,
    error: Option<String>,
    #[serde(rename = "MetricDataResults")]
    results: Option<Vec<MetricData>>,
    #[serde(rename = "Datapoints")]
    datapoints: Option<Vec<Datapoint>>,
    #[serde(rename = "Label", default)]
    label: String,
}

#[derive(Deserialize)]
struct Matrix {
    result: Vec<Series>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct MetricData {
    id: String,
    label: Option<String>,
    timestamps: Vec<Timestamp>,
    values: Vec<Option<f64>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Datapoint {
    timestamp: Timestamp,
    sum: Option<f64>,
    average: Option<f64>,
    maximum: Option<f64>,
}

/// Series with no points are left out.
pub(crate) fn read(text: &str) -> anyhow::Result<Vec<Column>> {
    let mut columns = match serde_json::from_str(text).context("not a Prometheus or CloudWatch export")? {
        Document { error: Some(error), .. } => bail!("the query failed: {error}"),
        Document { data: Some(matrix), .. } => matrix.result.iter().map(Column::from).collect(),
        Document { results: Some(results), .. } => results.into_iter().map(MetricData::into_column).collect(),
        Document { datapoints: Some(datapoints), label, .. } => statistics(&label, datapoints),
        _ => bail!(
            "this JSON has no `data` (Prometheus), and no `MetricDataResults` or `Datapoints` (CloudWatch)"
        ),
    };
    columns.retain(|column: &Column| !column.is_empty());
    Ok(columns)
}

impl From<&Series> for Column {
    fn from(series: &Series) -> Self {
        Self { name: series.name(), points: series.points() }
    }
}

impl MetricData {
    fn into_column(self) -> Column {
        let points = || {
            ensure!(self.timestamps.len() == self.values.len(), "its Timestamps and Values differ in number");
            Ok(self
                .timestamps
                .iter()
                .zip(&self.values)
                .filter_map(|(&time, &value)| Some((time, value?)))
                .collect())
        };
        Column { points: points(), name: self.label.unwrap_or(self.id) }
    }
}

fn statistics(label: &str, mut datapoints: Vec<Datapoint>) -> Vec<Column> {
    datapoints.sort_by_key(|point| point.timestamp);
    // A sum is over the period, which the export does not state.
    let gaps = datapoints.array_windows().map(|[a, b]| b.timestamp.duration_since(a.timestamp).as_secs());
    let period = gaps.filter(|&seconds| seconds > 0).min().unwrap_or(1) as f64;
    let column = |statistic: &str, value: &dyn Fn(&Datapoint) -> Option<f64>| Column {
        name: format!("{label} {statistic}"),
        points: Ok(datapoints.iter().filter_map(|point| Some((point.timestamp, value(point)?))).collect()),
    };
    vec![
        column("Sum", &|point| Some(point.sum? / period)),
        column("Average", &|point| point.average),
        column("Maximum", &|point| point.maximum),
    ]
}
