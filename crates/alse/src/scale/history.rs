//! A service's past demand, from an export or a log.

use alse_scale::Settings;
use anyhow::{Context, ensure};
use jiff::Timestamp;
use tracing::warn;

use alse_import::Source;

/// As many as the forecaster keeps.
const STEPS: u32 = 29 * 24 * 60;

/// One point for each of the planner's steps, up to now.
pub fn read(source: &Source, settings: &Settings) -> anyhow::Result<Vec<(Timestamp, f64)>> {
    let series = source.read(settings.calendar.zone()).and_then(|mut export| source.demand(&mut export));
    let series = series.context("history (each flag named here is a key of `history`)")?;
    for note in &series.notes {
        warn!(file = source.file().map(|file| display(file.display())), "history: {note}");
    }
    let step = settings.step.as_secs() as i64;
    let now = Timestamp::from_second(Timestamp::now().as_second() / step * step)?;
    let end = series.time(series.values.len() - 1);
    let times = (1..=STEPS).rev().map(|ago| now - ago * settings.step);
    let points: Vec<_> = times.filter_map(|time| Some((time, series.in_minute(time)?))).collect();
    ensure!(
        !points.is_empty(),
        "history runs from {} to {end}, and only what is after {} is used",
        series.start,
        now - STEPS * settings.step
    );
    Ok(points)
}
