//! Turns the times of a log's rows into seconds since 1970, one row at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::ensure;
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use crate::DateOrder;
use crate::times::{self, Moment};

/// So many rows in an hour that the clocks skip mean a wrong zone, and not a wild date.
const MAX_SKIPPED_TIMES: u32 = 3;
/// Ten years.
const MAX_RELATIVE_SECONDS: f64 = 3.2e8;

pub(super) enum Clock {
    Dated(Box<Dated>),
    /// A trace whose times count from its own start, in units of so many seconds.
    Relative {
        origin: i64,
        unit: f64,
    },
}

pub(super) struct Dated {
    order: DateOrder,
    zone: TimeZone,
    /// Most rows are in the minute of the row before, and some forms of date take microseconds to parse.
    minute: Option<KnownMinute>,
    /// Of the last two rows, so that one wild date misleads nothing.
    recent: [Option<i64>; 2],
    skipped: u32,
    /// By the second at which the clocks go back.
    folds: BTreeMap<i64, Fold>,
}

struct KnownMinute {
    /// The text before and after a time's seconds.
    around: [String; 2],
    start: i64,
}

/// An hour that comes twice.
#[derive(Default)]
struct Fold {
    seconds: i64,
    /// In its first and its second pass.
    rows: [u64; 2],
    /// Rows that were near neither of those before them.
    strays: u64,
}

/// Two passes of an hour that the order of the rows may not have told apart.
pub(super) struct Unclear {
    pub seconds: Range<i64>,
    /// Otherwise all rows fell in one pass, which is right if the log ends or starts there.
    pub is_shuffled: bool,
}

impl Clock {
    pub fn dated(order: DateOrder, zone: &TimeZone) -> Self {
        let (zone, folds) = (zone.clone(), BTreeMap::new());
        Self::Dated(Box::new(Dated { order, zone, minute: None, recent: [None; 2], skipped: 0, folds }))
    }

    /// None if `cell` is no time.
    pub fn second(&mut self, cell: &str) -> anyhow::Result<Option<i64>> {
        match self {
            Self::Dated(dated) => dated.second(cell),
            Self::Relative { origin, unit } => {
                let seconds = cell.replace(',', ".").parse::<f64>().ok().map(|count| count * *unit);
                let seconds = seconds.filter(|seconds| (0.0..MAX_RELATIVE_SECONDS).contains(seconds));
                Ok(seconds.map(|seconds| *origin + seconds as i64))
            }
        }
    }

    pub fn unclear_hours(&self) -> Vec<Unclear> {
        let Self::Dated(dated) = self else { return Vec::new() };
        let unclear = |(&at, fold): (&i64, &Fold)| {
            let is_shuffled = 10 * fold.strays.saturating_sub(1) > fold.rows[0] + fold.rows[1];
            let seconds = at - fold.seconds..at + fold.seconds;
            (is_shuffled || fold.rows.contains(&0)).then_some(Unclear { seconds, is_shuffled })
        };
        dated.folds.iter().filter_map(unclear).collect()
    }
}

impl Dated {
    fn second(&mut self, cell: &str) -> anyhow::Result<Option<i64>> {
        let second = match (&self.minute, seconds_in(cell)) {
            (Some(minute), Some((around, within))) if minute.around == around => Some(minute.start + within),
            (_, seconds) => {
                let (second, is_certain) = self.parse(cell)?.unzip();
                if let (Some(second), Some(true), Some((around, within))) = (second, is_certain, seconds) {
                    self.minute =
                        Some(KnownMinute { around: around.map(str::to_owned), start: second - within });
                }
                second
            }
        };
        if second.is_some() {
            self.recent = [second, self.recent[0]];
        }
        Ok(second)
    }

    /// The second, and whether the same text always means it.
    fn parse(&mut self, cell: &str) -> anyhow::Result<Option<(i64, bool)>> {
        let local = match times::parse(cell, self.order) {
            None => return Ok(None),
            Some(Moment::Exact(time)) => return Ok(Some((time.as_second(), true))),
            Some(Moment::Local(local)) => local,
        };
        Ok(match self.zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } => {
                offset.to_timestamp(local).ok().map(|time| (time.as_second(), true))
            }
            AmbiguousOffset::Fold { before, after } => {
                self.place(local, before, after).map(|second| (second, false))
            }
            AmbiguousOffset::Gap { .. } => {
                self.skipped += 1;
                ensure!(
                    self.skipped <= MAX_SKIPPED_TIMES,
                    "the clocks skip {cell:?}: give the file's zone with --timezone"
                );
                None
            }
        })
    }

    /// A time that comes twice is taken as the one nearer to the rows before it.
    fn place(&mut self, local: DateTime, before: Offset, after: Offset) -> Option<i64> {
        let earlier = before.to_timestamp(local).ok()?;
        let passes = [earlier.as_second(), after.to_timestamp(local).ok()?.as_second()];
        let distances = passes.map(|pass| self.recent.iter().flatten().map(|row| (row - pass).abs()).min());
        let pass = usize::from(distances[1] < distances[0]);
        let fold =
            self.folds.entry(self.zone.following(earlier).next()?.timestamp().as_second()).or_default();
        fold.seconds = passes[1] - passes[0];
        fold.rows[pass] += 1;
        fold.strays += u64::from(distances[pass].is_some_and(|distance| 2 * distance > fold.seconds));
        Some(passes[pass])
    }
}

/// The text around the seconds of a time such as `09:00:12.5`, and the whole seconds.
fn seconds_in(cell: &str) -> Option<([&str; 2], i64)> {
    let is_clock = |text: &[u8; 6]| matches!(text, [b':', _, _, b':', b'0'..=b'5', b'0'..=b'9']);
    let at = cell.as_bytes().array_windows().rposition(is_clock)? + 4;
    let rest = &cell[at + 2..];
    let after = rest
        .strip_prefix(['.', ','])
        .map_or(rest, |rest| rest.trim_start_matches(|digit: char| digit.is_ascii_digit()));
    Some(([&cell[..at], after], cell[at..at + 2].parse().ok()?))
}
