//! Reads history from a running Prometheus.

use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;

use super::{Column, Export, MAX_BYTES, json};

const STEP: i64 = 60;
/// Prometheus refuses more than 11,000 points in one query.
const POINTS_A_QUERY: i64 = 10_000;
const MOST_SERIES: usize = 100;
const TIMEOUT: Duration = Duration::from_mins(2);

pub(super) fn query(url: &str, query: &str, range: Duration) -> anyhow::Result<Export> {
    let agent = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .timeout_global(Some(TIMEOUT))
        .build()
        .new_agent();
    let end = Timestamp::now().as_second() / STEP * STEP;
    let mut columns: Vec<Column> = Vec::new();
    for start in (end - range.as_secs() as i64 / STEP * STEP..=end).step_by((POINTS_A_QUERY * STEP) as usize)
    {
        let bounds =
            [("start", start), ("end", end.min(start + (POINTS_A_QUERY - 1) * STEP)), ("step", STEP)];
        let request =
            agent.get(format!("{}/api/v1/query_range", url.trim_end_matches('/'))).query("query", query);
        let mut response = request
            .query_pairs(bounds.map(|(name, value)| (name, value.to_string())))
            .call()
            .context("cannot reach it")?;
        let text = response.body_mut().with_config().limit(MAX_BYTES).read_to_string()?;
        for part in json::read(&text).with_context(|| format!("it answered {}", response.status()))? {
            match columns.iter_mut().find(|column| column.name == part.name) {
                Some(Column { points: Ok(points), .. }) => points.extend(part.points?),
                _ => columns.push(part),
            }
            ensure!(
                columns.len() <= MOST_SERIES,
                "the query gives over {MOST_SERIES} series: wrap it in sum()"
            );
        }
    }
    Ok(Export { columns, usual: None })
}
