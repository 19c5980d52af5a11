//! Times as exports, logs and spreadsheets write them.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Context, bail};
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::DateOrder;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const SPREADSHEET_EPOCH: DateTime = DateTime::constant(1899, 12, 30, 0, 0, 0, 0);
pub(crate) const SPREADSHEET_DAYS: Range<f64> = 30_000.0..80_000.0;
const YEARS: Range<i16> = 1970..2200;

#[derive(Clone, Copy)]
pub(crate) enum Moment {
    Exact(Timestamp),
    Local(DateTime),
}

pub(crate) fn is_time(cell: &str) -> bool {
    [DateOrder::Dmy, DateOrder::Mdy].into_iter().any(|order| parse(cell, order).is_some())
}

/// Since 1970. None also in the hour that comes twice, where a cell alone does not tell.
pub(crate) fn milliseconds(cell: &str, order: DateOrder, zone: &TimeZone) -> Option<i64> {
    match parse(cell, order)? {
        Moment::Exact(time) => Some(time.as_millisecond()),
        Moment::Local(local) => {
            let time = zone.to_ambiguous_timestamp(local);
            (!time.is_ambiguous()).then(|| time.earlier().ok())?.map(Timestamp::as_millisecond)
        }
    }
}

/// Each cell comes with its line. Times with no zone are in `zone`.
pub(crate) fn read(
    cells: &[(u64, Cow<str>)],
    order: DateOrder,
    zone: &TimeZone,
) -> anyhow::Result<Vec<Timestamp>> {
    let moment = |(line, cell): &(u64, Cow<str>)| {
        parse(cell, order).with_context(|| format!("line {line}: {cell:?} is not a time"))
    };
    let moments = cells.iter().map(moment).collect::<anyhow::Result<Vec<_>>>()?;
    let is_newest_first =
        matches!(moments[..], [Moment::Local(first), .., Moment::Local(last)] if first > last);

    // When the clocks go back an hour comes twice, and only the order of the rows tells which is which.
    let mut seen = HashSet::new();
    let resolve = |(moment, (line, cell)): (Moment, &(u64, Cow<str>))| match moment {
        Moment::Exact(time) => Ok(time),
        Moment::Local(local) => {
            let twice = zone.to_ambiguous_timestamp(local);
            let is_later = twice.is_ambiguous() && seen.insert(local) == is_newest_first;
            let time = if is_later { twice.later() } else { twice.earlier() }?;
            anyhow::ensure!(
                zone.to_datetime(time) == local,
                "line {line}: the clocks skip {cell:?}: give the file's zone with --timezone"
            );
            Ok(time)
        }
    };
    moments.into_iter().zip(cells).map(resolve).collect()
}

pub(crate) fn order_of<'a>(cells: impl Iterator<Item = (u64, &'a str)>) -> anyhow::Result<DateOrder> {
    let mut ambiguous = None;
    for (line, cell) in cells.filter(|(_, cell)| !cell.bytes().take(4).all(|byte| byte.is_ascii_digit())) {
        if matches!(
            cell.as_bytes(),
            [_, _, b'-', _, _, b'-', _, _] | [_, _, b'-', _, _, b'-', _, _, b' ' | b'T', ..]
        ) {
            bail!("line {line}: {cell:?} may have the year first or last: give --date-order ymd, dmy or mdy");
        }
        match [DateOrder::Dmy, DateOrder::Mdy].map(|order| written_date(cell, order).map(|(date, _)| date)) {
            [Some(_), None] => return Ok(DateOrder::Dmy),
            [None, Some(_)] => return Ok(DateOrder::Mdy),
            [one, other] if one != other => ambiguous = ambiguous.or(Some((line, cell))),
            _ => {}
        }
    }
    match ambiguous {
        // Nobody writes the month first with dots.
        Some((line, cell)) if !cell.split(' ').next().is_some_and(|date| date.contains('.')) => {
            bail!(
                "line {line}: {cell:?} may have the day or the month first: give --date-order dmy or --date-order mdy"
            )
        }
        _ => Ok(DateOrder::Dmy),
    }
}

pub(crate) fn parse(cell: &str, order: DateOrder) -> Option<Moment> {
    if let Ok(number) = cell.parse() {
        return counted(number);
    }
    if let Some(moment) = logged(cell) {
        return Some(moment);
    }
    if let Ok(number) = cell.replace(',', ".").parse() {
        return counted(number);
    }
    if let Ok(time) = cell.parse() {
        return Some(Moment::Exact(time));
    }
    let (date, clock) = written_date(cell, order)?;
    let (clock, offset) = clock.split_at(clock.find(['+', '-', 'z', 'u', 'g']).unwrap_or(clock.len()));
    let local = date.to_datetime(time_of_day(clock)?);
    match offset.trim_start_matches("utc").trim_start_matches("gmt").trim_end_matches("utc") {
        "" if offset.is_empty() => Some(Moment::Local(local)),
        "" => format!("{local}Z").parse().ok().map(Moment::Exact),
        offset => format!("{local}{offset}").parse().ok().map(Moment::Exact),
    }
}

/// The forms that logs have by the million: ISO 8601, and the `13/Jan/2025:09:00:00 +0100` of access logs.
pub(crate) fn logged(cell: &str) -> Option<Moment> {
    let (local, offset) = match cell.as_bytes() {
        [_, _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', .., b'0'..=b'9' | b'Z'] => {
            let pieces = Pieces::parse(cell).ok()?;
            (pieces.date().to_datetime(pieces.time()?), pieces.to_numeric_offset())
        }
        [_, _, b'/', _, _, _, b'/', _, _, _, _, b':', clock @ ..] => {
            let format =
                if clock.contains(&b' ') { "%d/%b/%Y:%H:%M:%S%.f %z" } else { "%d/%b/%Y:%H:%M:%S%.f" };
            let parsed = strtime::parse(format, cell).ok()?;
            (parsed.to_datetime().ok()?, parsed.offset())
        }
        _ => return None,
    };
    match offset {
        Some(offset) => offset.to_timestamp(local).ok().map(Moment::Exact),
        None => YEARS.contains(&local.year()).then_some(Moment::Local(local)),
    }
}

/// Since 1970 in seconds or finer, told apart by size, or a spreadsheet's days.
fn counted(number: f64) -> Option<Moment> {
    if SPREADSHEET_DAYS.contains(&number) {
        return Some(Moment::Local(
            SPREADSHEET_EPOCH + SignedDuration::from_secs((number * 86_400.0).round() as i64),
        ));
    }
    let seconds = [1.0, 1e3, 1e6, 1e9]
        .into_iter()
        .map(|unit| number / unit)
        .find(|seconds| (3e8..5e9).contains(seconds))?;
    Timestamp::from_millisecond((seconds * 1e3).round() as i64).ok().map(Moment::Exact)
}

/// The date, and the rest of the cell in lower case with no spaces.
fn written_date(cell: &str, order: DateOrder) -> Option<(Date, String)> {
    let cell = cell.to_lowercase();
    let clock_at = cell.find(':').map_or(cell.len(), |colon| {
        cell[..colon].trim_end_matches(|digit: char| digit.is_ascii_digit()).len()
    });
    let (mut numbers, mut month) = (Vec::new(), None);
    for word in
        cell[..clock_at].split(|mark: char| !mark.is_alphanumeric()).filter(|word| !["", "at"].contains(word))
    {
        match MONTHS.iter().position(|name| word.starts_with(name)) {
            Some(index) => month = Some(index as i16 + 1),
            None if WEEKDAYS.iter().any(|name| word.starts_with(name)) => {}
            None => numbers.push(word.trim_end_matches(['s', 't', 'n', 'd', 'r', 'h']).parse::<i16>().ok()?),
        }
    }
    let (year, month, day) = match (&numbers[..], month, order) {
        (&[year @ 1000..=9999, day], Some(month), _) | (&[day, year], Some(month), _) => (year, month, day),
        (&[year @ 1000..=9999, month, day], None, _)
        | (&[year, month, day], None, DateOrder::Ymd)
        | (&[day, month, year], None, DateOrder::Dmy)
        | (&[month, day, year], None, DateOrder::Mdy) => (year, month, day),
        _ => return None,
    };
    let year = year + [2000, 1900, 0][usize::from(year >= 70) + usize::from(year >= 100)];
    let date = Date::new(year, month.try_into().ok()?, day.try_into().ok()?)
        .ok()
        .filter(|_| YEARS.contains(&year))?;
    Some((date, cell[clock_at..].split_whitespace().collect()))
}

pub(crate) fn time_of_day(clock: &str) -> Option<Time> {
    if clock.is_empty() {
        return Some(Time::midnight());
    }
    let formats = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p"];
    formats
        .into_iter()
        .find_map(|format| Time::strptime(format, clock.replace(',', ".").replace(' ', "")).ok())
}
