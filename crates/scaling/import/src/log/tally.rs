//! Adds rows up by the minute in any order, and makes rates of them. Memory follows the log's span, not its rows.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Context, ensure};
use jiff::Timestamp;

use super::clock::Unclear;
use crate::export::Points;
use crate::series::{DAY, MAX_STEPS};
use crate::spacing::gcd;

const MAX_HOURS: usize = MAX_STEPS as usize / 60;
/// Enough for a log that is short enough for steps under a minute, and for its wild dates.
const MAX_SECONDS: usize = 4_000;
/// A log that spans at least so many seconds gets a step of so many.
const STEPS: [(i64, i64); 3] = [(1_800, 60), (300, 10), (0, 1)];
/// In minutes. A silence that long parts two logs.
const MAX_SILENCE: i64 = 30 * 24 * 60;
/// In minutes. A row this near to the others never has a wild date.
const NEAR: i64 = 10;
/// In minutes. A silence this long may be a file that is missing.
const NOTED_SILENCE: i64 = 60;

#[derive(Clone, Copy, Default)]
struct Minute {
    sum: f64,
    rows: u32,
    /// The seconds in it of its first and last rows.
    first: u8,
    last: u8,
}

#[derive(Default)]
pub(super) struct Tally {
    hours: BTreeMap<i64, Box<[Minute; 60]>>,
    /// Of no use once it is full.
    seconds: BTreeMap<i64, f64>,
    /// One row's second, and the most seconds that divide a day and every row's distance from it.
    grid: Option<(i64, i64)>,
}

impl Tally {
    pub fn add(&mut self, second: i64, amount: f64) -> anyhow::Result<()> {
        let hour =
            self.hours.entry(second.div_euclid(3_600)).or_insert_with(|| Box::new([Minute::default(); 60]));
        let (minute, within) =
            (&mut hour[second.rem_euclid(3_600) as usize / 60], second.rem_euclid(60) as u8);
        minute.first = if minute.rows == 0 { within } else { minute.first.min(within) };
        minute.last = minute.last.max(within);
        minute.rows = minute.rows.saturating_add(1);
        minute.sum += amount;
        if self.seconds.len() < MAX_SECONDS {
            *self.seconds.entry(second).or_default() += amount;
        }
        let (origin, resolution) = self.grid.get_or_insert((second, DAY));
        if *resolution > 1 {
            *resolution = gcd(*resolution, second - *origin);
        }
        ensure!(self.hours.len() <= MAX_HOURS, "the log is past the limit of {MAX_STEPS} minutes");
        Ok(())
    }

    /// A point at the start of each whole step. A step with no rows is zero.
    pub fn into_rates(self, unclear: &[Unclear], notes: &mut Vec<String>) -> anyhow::Result<Points> {
        let kept = self.without_wild_dates(notes)?;
        let (head, tail) = (self.minute(*kept.start()), self.minute(*kept.end()));
        let (first, last) =
            (60 * kept.start() + i64::from(head.first), 60 * kept.end() + i64::from(tail.last));
        ensure!(
            kept.end() - kept.start() < MAX_STEPS,
            "the log runs from {} to {}, past the limit of {MAX_STEPS} minutes",
            shown(first),
            shown(last)
        );
        let usual = STEPS.iter().find(|(span, _)| last - first >= *span && self.seconds.len() < MAX_SECONDS);
        let (usual, resolution) =
            (usual.map_or(60, |&(_, step)| step), self.grid.map_or(1, |(_, grid)| grid));
        // Times that a spreadsheet cut to the minute must not leave the steps between them empty.
        let step = usual * resolution / gcd(usual, resolution);

        // The log starts and ends inside a step. Such a step counts only if it lacks less than one row.
        let is_whole = |minute: Minute, unseen: u8| {
            step == 60
                && resolution < 60
                && u64::from(unseen) * u64::from(minute.rows) <= u64::from(60 - unseen)
        };
        let start = first.div_euclid(step) + i64::from(!is_whole(head, head.first));
        let end = last.div_euclid(step) - i64::from(!is_whole(tail, 59 - tail.last));
        ensure!(
            start < end,
            "the log runs only from {} to {}, which is under two whole steps",
            shown(first),
            shown(last)
        );

        let is_spanned = |hours: &Unclear| first < hours.seconds.start && hours.seconds.end <= last;
        let unclear: Vec<_> = unclear.iter().filter(|hours| hours.is_shuffled || is_spanned(hours)).collect();
        notes.extend(unclear.iter().map(|hours| {
            format!(
                "The clocks go back, and the order of the rows does not tell the two hours apart. {} to {} is a gap.",
                shown(hours.seconds.start),
                shown(hours.seconds.end)
            )
        }));
        let is_clear = |second: &i64| !unclear.iter().any(|hours| hours.seconds.contains(second));
        let silence = silences(self.minutes(&kept))
            .filter(|(_, to)| is_clear(&(60 * to - 1)))
            .max_by_key(|(from, to)| to - from);
        if let Some((from, to)) = silence.filter(|(from, to)| to - from > NOTED_SILENCE.max(step / 60)) {
            notes.push(format!(
                "The longest time with no rows is from {} to {}. It is read as no demand, so check that no file is missing.",
                shown(60 * (from + 1)),
                shown(60 * to)
            ));
        }
        let point = |second: i64| {
            let sum = match step % 60 {
                0 => {
                    (second / 60..(second + step) / 60).fold(0.0, |sum, minute| sum + self.minute(minute).sum)
                }
                _ => self.seconds.range(second..second + step).fold(0.0, |sum, (_, amount)| sum + amount),
            };
            Ok((Timestamp::from_second(second)?, sum / step as f64))
        };
        (start..=end).map(|index| index * step).filter(is_clear).map(point).collect()
    }

    /// The minutes of the log proper. A few rows far from the rest would add a long stretch of zeros.
    fn without_wild_dates(&self, notes: &mut Vec<String>) -> anyhow::Result<RangeInclusive<i64>> {
        let all: Vec<(i64, u64)> = self.minutes(&(i64::MIN..=i64::MAX)).collect();
        let rows = |minutes: &[(i64, u64)]| minutes.iter().map(|(_, rows)| rows).sum::<u64>();
        let parts = all.chunk_by(|a, b| b.0 - a.0 <= MAX_SILENCE);
        let part = parts.max_by_key(|part| rows(part)).context("the log has no row with a time")?;

        // The body is what is left without a few rows at each end. It shows how long a true silence can be.
        let few = (rows(part) / 200).max(3).min(rows(part) / 5);
        let within_few = |minutes: &mut dyn Iterator<Item = &(i64, u64)>| {
            let mut seen = 0;
            minutes
                .take_while(|(_, rows)| {
                    seen += rows;
                    seen <= few
                })
                .count()
        };
        let (mut start, mut end) =
            (within_few(&mut part.iter()), part.len() - 1 - within_few(&mut part.iter().rev()));
        let longest = silences(part[start..=end].iter().copied()).map(|(from, to)| to - from).max();
        let reach = NEAR.max(3 * longest.unwrap_or(0));
        start -= part[..=start].array_windows().rev().take_while(|[a, b]| b.0 - a.0 <= reach).count();
        end += part[end..].array_windows().take_while(|[a, b]| b.0 - a.0 <= reach).count();

        let kept = part[start].0..=part[end].0;
        if let Some((example, _)) = all.iter().find(|(minute, _)| !kept.contains(minute)) {
            notes.push(format!(
                "Rows that are dated far from the rest are left out: {} in all, the first at {}.",
                rows(&all) - rows(&part[start..=end]),
                shown(60 * example)
            ));
        }
        Ok(kept)
    }

    fn minute(&self, minute: i64) -> Minute {
        self.hours
            .get(&minute.div_euclid(60))
            .map(|hour| hour[minute.rem_euclid(60) as usize])
            .unwrap_or_default()
    }

    /// Each that has rows, with how many.
    fn minutes(&self, within: &RangeInclusive<i64>) -> impl Iterator<Item = (i64, u64)> {
        let all = self.hours.iter().flat_map(|(hour, minutes)| (60 * hour..).zip(minutes.iter()));
        all.filter(|(at, minute)| minute.rows > 0 && within.contains(at))
            .map(|(at, minute)| (at, minute.rows.into()))
    }
}

/// Each pair of neighbours.
fn silences(mut minutes: impl Iterator<Item = (i64, u64)>) -> impl Iterator<Item = (i64, i64)> {
    let mut before = minutes.next().map_or(0, |(minute, _)| minute);
    minutes.map(move |(minute, _)| (std::mem::replace(&mut before, minute), minute))
}

fn shown(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or(Timestamp::MIN)
}
