//! Reads history from a running Prometheus.

use std::time::Duration;

use alse_config::values::Url;
use alse_net::promql::Prometheus;
use jiff::Timestamp;

use crate::{Column, Export};

const STEP_SECONDS: i64 = 60;

pub(crate) fn query(url: &Url, query: &str, range: Duration) -> anyhow::Result<Export> {
    let (prometheus, now) = (Prometheus::at(url.0.clone())?, Timestamp::now());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let series = runtime.block_on(prometheus.range(query, now - range..=now, STEP_SECONDS))?;
    let columns = series.iter().map(Column::from).filter(|column| !column.is_empty()).collect();
    Ok(Export { columns, usual: None })
}
