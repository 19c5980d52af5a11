//! Which column says when a request came. A row may have other times too, such as when its user signed up.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::net::SocketAddr;

use anyhow::bail;
use jiff::tz::TimeZone;

use super::sample::{SAMPLE_COLUMNS, is_small_number};
use crate::names::Name;
use crate::rows::Row;
use crate::table::Table;
use crate::{DateOrder, numbers, times};

/// The names of a row's time, with their words run together.
const TIME_NAMES: &str =
    "time timestamp ts t date datetime starttime startutc timelocal timeiso8601 msec datatime";
pub(super) const TIME_WORDS: &str = "time timestamp ts date datetime at arrival arrived";
/// Times this near are of one event, such as a request's start and end, so either will do.
const NEAR_MS: i64 = 300_000;
/// A date may be in another zone than the time beside it.
const SAME_DAY_MS: i64 = 36 * 3_600_000;

/// What a column's name and kind of cell say, with the likeliest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Arrival,
    NamedAsTime,
    Written,
    SinceStart,
    Number,
}

struct Times {
    column: usize,
    rank: Rank,
    /// In milliseconds, for each row.
    times: Vec<Option<i64>>,
    variety: usize,
    is_in_order: bool,
    is_only_date: bool,
}

/// The column, and that of the time of day if it is apart.
pub(super) fn choose(table: &Table) -> Option<(usize, Option<usize>)> {
    let ranked = ranked(table);
    let column = match best(&rivals(table, &ranked)) {
        Some(best) => best.column,
        None => ranked.iter().min()?.1,
    };
    Some((column, clock_of(table, column)))
}

/// A note of the choice, if there was one to make. It is an error if nothing settles a choice that matters.
pub(super) fn explain(table: &Table) -> anyhow::Result<Option<String>> {
    let all = rivals(table, &ranked(table));
    let Some(chosen) = best(&all) else { return Ok(None) };
    let others = || all.iter().filter(|other| other.column != chosen.column);
    let is_as_likely = |other: &&Times| {
        // The file may be sorted by something else, such as its users.
        let is_finer_arrival = other.rank == Rank::Arrival && other.variety > 2 * chosen.variety;
        let is_settled = match chosen.rank {
            Rank::Arrival => chosen.is_in_order || other.rank != Rank::Arrival,
            _ => chosen.is_in_order && !is_finer_arrival,
        };
        !is_settled && !other.is_only_date && !chosen.is_within(NEAR_MS, other)
    };
    let name = table.name(chosen.column);
    if let Some(other) = others().find(is_as_likely) {
        bail!(
            "either {name:?} or {:?} may say when a request came: sort the rows by the one that does, or remove the other",
            table.name(other.column)
        );
    }
    let others: Vec<String> = others().map(|other| format!("{:?}", table.name(other.column))).collect();
    Ok(Some(format!("The time of a request is taken from {name:?}, and not from {}.", others.join(" or "))))
}

fn ranked(table: &Table) -> Vec<(Rank, usize)> {
    let rank = |column: usize| {
        let name = Name::new(table.heading(column));
        let is_common =
            2 * table.rows.iter().filter(|row| !row.cell(column).is_empty()).count() > table.rows.len();
        // A size in bytes can pass for a spreadsheet's day, and a duration for a time since the start.
        let is_small = is_common && table.is_mostly(column, is_small_number);
        // And `1.2.3.4:55` for a date and a time.
        let is_time = is_common
            && table.is_mostly(column, |cell| times::is_time(cell) && cell.parse::<SocketAddr>().is_err());
        let is_arrival = name.is(TIME_NAMES) || name.has("timestamp arrival arrived");
        let rank = match (is_time && !is_small, is_arrival) {
            (true, true) => Rank::Arrival,
            (true, false) if name.has(TIME_WORDS) => Rank::NamedAsTime,
            (true, false) if !table.is_mostly(column, numbers::is_number) => Rank::Written,
            (false, true) if is_small => Rank::SinceStart,
            _ if is_time => Rank::Number,
            _ => return None,
        };
        Some((rank, column))
    };
    (0..table.width().min(SAMPLE_COLUMNS)).filter_map(rank).collect()
}

/// The columns that plainly hold times, if there are several.
fn rivals(table: &Table, ranked: &[(Rank, usize)]) -> Vec<Times> {
    let plain = ranked.iter().filter(|(rank, _)| *rank <= Rank::Written);
    if plain.clone().count() < 2 {
        return Vec::new();
    }
    plain.map(|&(rank, column)| Times::of(table, rank, column)).collect()
}

fn best(all: &[Times]) -> Option<&Times> {
    all.iter().min_by_key(|own| {
        let mut finer = all.iter().filter(|other| other.variety > 2 * own.variety);
        let is_day_of_another =
            own.is_only_date && finer.clone().any(|other| own.is_within(SAME_DAY_MS, other));
        // Whole seconds under the usual name are fine enough.
        let may_be_coarse = own.rank != Rank::Arrival || own.is_only_date || own.variety == 1;
        let is_coarse = may_be_coarse && finer.any(|other| other.is_in_order);
        let variety = if own.rank == Rank::Arrival { own.variety } else { 0 };
        (is_day_of_another, !own.is_in_order, is_coarse, own.rank, Reverse(variety))
    })
}

fn is_date(table: &Table, column: usize) -> bool {
    table.is_mostly(column, |cell| !cell.contains(':') && cell.parse::<f64>().is_err())
}

fn clock_of(table: &Table, column: usize) -> Option<usize> {
    let is_date = is_date(table, column);
    (0..table.width().min(SAMPLE_COLUMNS)).find(|&clock| is_date && table.holds_clocks(clock))
}

impl Times {
    fn of(table: &Table, rank: Rank, column: usize) -> Self {
        let clock = clock_of(table, column);
        // Neither the order of an ambiguous date nor the zone changes how the columns compare by much.
        let order = times::order_of(table.rows.iter().map(|row| (row.line, row.cell(column))));
        let order = order.unwrap_or(DateOrder::Dmy);
        let time = |row: &Row| {
            let cell = format!("{} {}", row.cell(column), clock.map_or("", |clock| row.cell(clock)));
            times::milliseconds(cell.trim_end(), order, &TimeZone::UTC)
        };
        let times: Vec<Option<i64>> = table.rows.iter().map(time).collect();
        let known: Vec<i64> = times.iter().flatten().copied().collect();
        let rises = known.array_windows().filter(|[a, b]| a < b).count();
        let falls = known.array_windows().filter(|[a, b]| a > b).count();
        // Requests are logged as they end, so their starts are only roughly in order.
        let is_steady = known.array_windows().all(|[a, b]| (a - b).abs() <= NEAR_MS);
        let variety = known.iter().collect::<HashSet<_>>().len();
        let is_only_date = clock.is_none() && is_date(table, column);
        // Such as the time of the export. Its order says nothing.
        let is_stamp = variety == 1 && rank != Rank::Arrival && !is_only_date;
        Self {
            column,
            rank,
            times,
            variety,
            is_in_order: !is_stamp && (is_steady || 10 * rises.min(falls) <= rises + falls),
            is_only_date,
        }
    }

    /// In most rows.
    fn is_within(&self, milliseconds: i64, other: &Self) -> bool {
        let gaps =
            self.times.iter().zip(&other.times).filter_map(|(own, other)| Some(((*own)? - (*other)?).abs()));
        gaps.map(|gap| if gap <= milliseconds { 1 } else { -1 }).sum::<i32>() > 0
    }
}
