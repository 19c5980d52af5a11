//! Reads history from a running Prometheus.

use std::time::Duration;

use alse_autoscaler::spec::Url;
use alse_ops::promql::Prometheus;
use jiff::Timestamp;

use super::{Column, Export};

const STEP_SECONDS: i64 = 60;

pub(super) fn query(url: &Url, query: &str, range: Duration) -> anyhow::Result<Export> {
    let (prometheus, now) = (Prometheus::at(url.0.clone())?, Timestamp::now());
    let series =
        alse_ops::process::runtime()?.block_on(prometheus.range(query, now - range..=now, STEP_SECONDS))?;
    let columns = series.iter().map(Column::from).filter(|column| !column.is_empty()).collect();
    Ok(Export { columns, usual: None })
}
