//! Puts points on a regular grid. Gaps stay gaps.

use std::time::Duration;

use anyhow::{bail, ensure};
use jiff::{SignedDuration, Timestamp};

use crate::Values;

pub(crate) const DAY: i64 = 86_400;
pub(crate) const MAX_STEPS: i64 = 2_200_000;
/// A series finer than a minute and longer than this is averaged to minutes.
const MAX_FINE_SPAN: i64 = 6 * 3_600;

pub struct Series {
    pub name: String,
    pub start: Timestamp,
    /// Whole seconds that divide a day.
    pub step: Duration,
    pub values: Vec<Option<f64>>,
    /// What was skipped or assumed in reading it, for the user to see.
    pub notes: Vec<String>,
}

impl Series {
    pub(crate) fn of_demand(
        name: String,
        points: Vec<(Timestamp, f64)>,
        kind: Option<Values>,
    ) -> anyhow::Result<Self> {
        let mut points = ordered(&name, points)?;
        if let Some((time, value)) = points.iter().find(|(_, value)| !(0.0..1e30).contains(value)) {
            bail!("series {name:?} is {value} at {time}, and demand must be from 0 to 1e30");
        }
        match kind {
            None if is_counter(&points) => bail!(
                "series {name:?} only ever rises, like a running counter: give --values counter to use its rate, \
                 or --values rate if it is one already"
            ),
            None | Some(Values::Rate) => {}
            Some(Values::Log) => bail!("series {name:?} is not from a log, so --values log does not apply"),
            Some(Values::Count) => {
                let step = usual_step(&points);
                points.iter_mut().for_each(|(_, value)| *value /= step);
            }
            Some(Values::Counter) => {
                // Across a reset or a gap the rate is unknown.
                let longest = 2.5 * usual_step(&points);
                let rate = |pair: &[(Timestamp, f64)]| {
                    let (rise, seconds) =
                        (pair[1].1 - pair[0].1, pair[1].0.duration_since(pair[0].0).as_secs_f64());
                    (rise >= 0.0 && seconds <= longest).then_some((pair[1].0, rise / seconds))
                };
                points = points.windows(2).filter_map(rate).collect();
            }
        }
        Self::new(name, points)
    }

    pub fn new(name: String, points: Vec<(Timestamp, f64)>) -> anyhow::Result<Self> {
        let points = ordered(&name, points)?;
        let (first, last, usual) = (points[0].0, points[points.len() - 1].0, usual_step(&points));
        let span = last.duration_since(first).as_secs();
        let least = if span > MAX_FINE_SPAN { 60 } else { 1 };
        let Some(step) = ((usual.round() as i64).max(least)..=DAY).find(|step| DAY % step == 0) else {
            bail!("series {name:?} has less than a point a day: export a finer step");
        };
        ensure!(
            span / step < MAX_STEPS,
            "series {name:?} runs from {first} to {last}, past the limit of {MAX_STEPS} steps"
        );

        // At its own step a point goes to the nearest place, so that jitter makes no gaps.
        let is_averaged = step as f64 > 1.5 * usual;
        let start = first.as_second() - if is_averaged { first.as_second().rem_euclid(step) } else { 0 };
        let place = |time: Timestamp| {
            ((time.as_second() - start + if is_averaged { 0 } else { step / 2 }) / step) as usize
        };
        let mut values = vec![None; place(last) + 1];
        for together in points.chunk_by(|a, b| place(a.0) == place(b.0)) {
            values[place(together[0].0)] =
                Some(together.iter().map(|(_, value)| value).sum::<f64>() / together.len() as f64);
        }
        Ok(Self {
            name,
            start: Timestamp::from_second(start)?,
            step: Duration::from_secs(step as u64),
            values,
            notes: Vec::new(),
        })
    }

    pub fn print_notes(&self) {
        self.notes.iter().for_each(|note| eprintln!("Note: {note}"));
    }

    pub fn time(&self, index: usize) -> Timestamp {
        self.start + SignedDuration::from_secs(self.step.as_secs() as i64 * index as i64)
    }

    /// The value in the minute from `time`: a mean of finer steps, or a point on the line between coarser ones.
    pub fn in_minute(&self, time: Timestamp) -> Option<f64> {
        let (seconds, step) =
            (u64::try_from(time.duration_since(self.start).as_secs()).ok()?, self.step.as_secs());
        let value = |index: u64| self.values.get(index as usize).copied().flatten();
        if step < 60 {
            let present: Vec<f64> =
                (seconds.div_ceil(step)..(seconds + 60).div_ceil(step)).filter_map(value).collect();
            return (!present.is_empty()).then(|| present.iter().sum::<f64>() / present.len() as f64);
        }
        let before = value(seconds / step)?;
        Some(
            before
                + (value(seconds / step + 1).unwrap_or(before) - before) * (seconds % step) as f64
                    / step as f64,
        )
    }
}

fn ordered(name: &str, mut points: Vec<(Timestamp, f64)>) -> anyhow::Result<Vec<(Timestamp, f64)>> {
    points.sort_by_key(|&(time, _)| time);
    points.dedup();
    if let Some([(time, one), (_, other)]) = points.array_windows().find(|[a, b]| a.0 == b.0) {
        bail!(
            "series {name:?} is both {one} and {other} at {time}: export one series, with its times in full, \
             or give --values log if each row is a request"
        );
    }
    ensure!(points.len() >= 2, "series {name:?} holds {} points, and at least 2 are needed", points.len());
    Ok(points)
}

fn usual_step(points: &[(Timestamp, f64)]) -> f64 {
    let mut steps: Vec<SignedDuration> =
        points.array_windows().map(|[a, b]| b.0.duration_since(a.0)).collect();
    let lower_third = (steps.len() - 1) / 3;
    steps.select_nth_unstable(lower_third).1.as_secs_f64()
}

/// It rises often, and falls only to start again.
fn is_counter(points: &[(Timestamp, f64)]) -> bool {
    let count = |holds: fn(f64, f64) -> bool| points.array_windows().filter(|[a, b]| holds(a.1, b.1)).count();
    count(|a, b| b > a) >= (points.len() / 10).max(9)
        && count(|a, b| b < a) <= points.len() / 20
        && count(|a, b| b < a && b > a / 2.0) == 0
}
