//! Finds the columns that tell the series of a long table apart.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::tz::TimeZone;

use super::Table;
use crate::names::Name;
use crate::rows::Row;
use crate::spacing::Spacing;
use crate::{DateOrder, numbers, times};

const MAX_TEXT_TAGS: usize = 32;
const MAX_NUMERIC_TAGS: usize = 4;
/// Rarer than this, a column that comes round evenly is the name of a weekday or an hour.
const MAX_STAGGERED_STEP_MS: i64 = 3_600_000;

pub(crate) fn text_columns<'a>(table: &'a Table) -> impl Iterator<Item = usize> + 'a {
    let is_text = |cell: &str| !numbers::looks_numeric(cell) && !times::is_time(cell);
    (0..table.width())
        .filter(move |&column| table.is_data_column(column) && table.is_mostly(column, is_text))
        .take(MAX_TEXT_TAGS)
}

/// The fewest columns that, with `given`, part the rows into series. A column of notes is not among them.
pub(crate) fn find(table: &Table, given: Option<usize>, order: DateOrder, zone: &TimeZone) -> Vec<usize> {
    let mut tags: Vec<usize> = text_columns(table).filter(|&column| Some(column) != given).collect();
    let numeric = numeric_candidates(table, given);
    if tags.is_empty() && numeric.is_empty() {
        return tags;
    }
    let timed = Timed::new(table, order, zone);
    let spacing = |tags: &[usize]| timed.spacing(&[tags, given.as_slice()].concat());
    let variety = |column| table.rows.iter().map(|row| row.cell(column)).collect::<HashSet<_>>().len();
    tags.retain(|&column| variety(column) > 1);

    // A number is a tag, as a status or a shard is, only if it leaves almost no two rows at one time.
    let mut with = spacing(&tags);
    if 5 * with.repeats >= with.rows {
        let mut more = tags.clone();
        for column in numeric.into_iter().filter(|&column| 2 * variety(column) <= table.rows.len()) {
            more.push(column);
            let parted = spacing(&more);
            if 100 * parted.repeats <= parted.rows {
                (tags, with) = (more, parted);
                break;
            }
        }
    }

    let mut by_variety = tags.clone();
    by_variety.sort_by_cached_key(|&column| Reverse((variety(column), column)));
    for column in by_variety {
        let fewer: Vec<usize> = tags.iter().copied().filter(|&tag| tag != column).collect();
        let without = spacing(&fewer);
        // Series that are scraped at different moments never share a time.
        let is_staggered = with.has_series()
            && with.evenness() >= 0.8
            && (3 * without.step_ms() / 2..=MAX_STAGGERED_STEP_MS).contains(&with.step_ms())
            && (without.evenness() < 0.8 || Name::new(table.heading(column)).is_tag());
        if without.repeats == with.repeats && !is_staggered {
            (tags, with) = (fewer, without);
        }
    }
    tags.sort_unstable();
    tags
}

fn numeric_candidates(table: &Table, given: Option<usize>) -> Vec<usize> {
    let is_numeric = |&column: &usize| {
        Some(column) != given
            && table.is_data_column(column)
            && table.is_mostly(column, numbers::looks_numeric)
    };
    let may_be_tag = |&column: &usize| {
        let name = Name::new(table.heading(column));
        name.ends_with("id port version") || !(name.is_aggregate() || name.is_measure() || name.is_tokens())
    };
    let numeric: Vec<usize> = (0..table.width()).filter(is_numeric).collect();
    // One must be left to hold the values.
    let most = MAX_NUMERIC_TAGS.min(numeric.len().saturating_sub(1));
    numeric.into_iter().filter(may_be_tag).take(most).collect()
}

/// The rows whose time is plain, each with it in milliseconds.
pub(crate) struct Timed<'a>(Vec<(Row<'a>, i64)>);

impl<'a> Timed<'a> {
    pub fn new(table: &Table<'a>, order: DateOrder, zone: &TimeZone) -> Self {
        let timed = |&row: &Row<'a>| Some((row, times::milliseconds(&table.time(row), order, zone)?));
        Self(table.rows.iter().filter_map(timed).collect())
    }

    pub fn spacing(&self, tags: &[usize]) -> Spacing {
        Spacing::of(self.0.iter().map(|&(row, time)| {
            let mut hasher = DefaultHasher::new();
            tags.iter().for_each(|&column| row.cell(column).hash(&mut hasher));
            (hasher.finish(), time)
        }))
    }
}
