//! Saved answers of Prometheus and CloudWatch. Several pages may follow each other, or be in one array.

use std::collections::HashMap;

use alse_net::promql::Series;
use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Column;
use crate::cloudwatch::{self, Datapoint, Message, MetricData};

const NOT_KNOWN: &str = "not a Prometheus or CloudWatch export, nor JSON lines with a time in each";
const MAX_PAGES: usize = 10_000;
/// The first key that says what an answer is comes within this many bytes.
const KEY_WITHIN: usize = 4_096;

#[derive(Deserialize)]
struct Page {
    data: Option<Matrix>,
    error: Option<String>,
    warnings: Option<Vec<String>>,
    #[serde(rename = "isPartial", default)]
    is_partial: bool,
    #[serde(rename = "MetricDataResults")]
    results: Option<Vec<MetricData>>,
    #[serde(rename = "Messages")]
    messages: Option<Vec<Message>>,
    #[serde(rename = "NextToken")]
    next_token: Option<String>,
    #[serde(rename = "Datapoints")]
    datapoints: Option<Vec<Datapoint>>,
    #[serde(rename = "Label", default)]
    label: String,
}

#[derive(Deserialize)]
struct Matrix {
    result: Vec<Series>,
}

pub(crate) fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    text.strip_prefix('[').unwrap_or(text).trim_start().starts_with('{')
}

/// Pages that take a line each are not a log.
pub(crate) fn is_answer(head: &str) -> bool {
    let start = &head[..head.floor_char_boundary(KEY_WITHIN)];
    let keys = ["\"resultType\"", "\"MetricDataResults\"", "\"Datapoints\""];
    is_json(start) && keys.iter().any(|key| start.contains(key))
}

/// Series with no points are left out.
pub(crate) fn read(text: &str) -> anyhow::Result<Vec<Column>> {
    let pages = pages(text)?;
    let mut notes = Vec::new();
    if pages.last().is_some_and(|page| page.next_token.as_ref().is_some_and(|token| !token.is_empty())) {
        notes.push("The export ends with a NextToken, so pages are missing from it.".to_owned());
    }
    let (mut series, mut results, mut statistics) = (Vec::new(), Vec::new(), Vec::new());
    for page in pages {
        if let Some(error) = page.error {
            bail!("the query failed: {error}");
        }
        ensure!(
            page.data.is_some() || page.results.is_some() || page.datapoints.is_some(),
            "this JSON has no `data` (Prometheus), and no `MetricDataResults` or `Datapoints` (CloudWatch). \
             A log must have one object on each line, with a time in it"
        );
        notes.extend(page.is_partial.then(|| "The server says that its answer is partial.".to_owned()));
        notes.extend(page.warnings.iter().flatten().map(|warning| format!("The server warns: {warning:?}.")));
        notes.extend(page.messages.iter().flatten().map(Message::note));
        series.extend(page.data.into_iter().flat_map(|matrix| matrix.result));
        results.extend(page.results.into_iter().flatten());
        statistics.extend(page.datapoints.map(|datapoints| (page.label, datapoints)));
    }
    let joined = |pages: Vec<Series>| {
        let points = pages.iter().map(Series::points).collect::<anyhow::Result<Vec<_>>>();
        Column::new(pages[0].name(), points.map(|points| points.concat()))
    };
    let mut columns: Vec<Column> = grouped(series, Series::name).into_iter().map(joined).collect();
    columns.extend(cloudwatch::metric_data(results));
    columns.extend(cloudwatch::statistics(statistics));
    columns.retain(|column| !column.is_empty());
    notes.dedup();
    notes.truncate(cloudwatch::MAX_NOTES);
    columns.iter_mut().for_each(|column| column.notes.extend_from_slice(&notes));
    Ok(columns)
}

fn pages(text: &str) -> anyhow::Result<Vec<Page>> {
    let check = |count: usize| {
        ensure!(count <= MAX_PAGES, "it holds over {MAX_PAGES} objects, and is {NOT_KNOWN}");
        Ok(())
    };
    if text.trim_start().starts_with('[') {
        check(serde_json::from_str::<Vec<IgnoredAny>>(text).context(NOT_KNOWN)?.len())?;
        return serde_json::from_str(text).context(NOT_KNOWN);
    }
    let pages = serde_json::Deserializer::from_str(text).into_iter().take(MAX_PAGES + 1);
    let pages: Vec<Page> = pages.collect::<Result<_, _>>().context(NOT_KNOWN)?;
    check(pages.len()).map(|()| pages)
}

/// In the order in which each key first comes, which is the order that `--column` counts in.
pub(crate) fn grouped<T>(items: Vec<T>, key: impl Fn(&T) -> String) -> Vec<Vec<T>> {
    let (mut places, mut groups) = (HashMap::new(), Vec::<Vec<T>>::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}

impl From<&Series> for Column {
    fn from(series: &Series) -> Self {
        Self::new(series.name(), series.points())
    }
}
