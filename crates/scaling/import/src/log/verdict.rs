//! Tells a log from a table of rates, by the names of the fields and by how the rows are spread in time.
//! Either mistake gives a plausible wrong answer, so where the two kinds of evidence differ the user is asked.

use jiff::tz::TimeZone;

use crate::names::Name;
use crate::spacing::Spacing;
use crate::table::Table;
use crate::table::tags::{self, Timed};
use crate::{DateOrder, numbers};

/// With fewer gaps between rows, any spacing may be chance.
const MIN_GAPS: usize = 8;
const SECOND_MS: i64 = 1_000;
/// Evenly spaced requests come from a load test or a probe, and seldom as slowly as this.
const TABLE_STEP_MS: i64 = 10_000;
const UNEVEN: &str = "its rows are not evenly spaced in time";

pub(super) enum Verdict {
    Log,
    Table,
    /// These two say what speaks for a log. Spacing alone is little, since some tables have a row for each change.
    ProbablyTable(&'static str),
    Unsure(&'static str),
}

enum Timing {
    Even { step_ms: i64 },
    Scattered,
    Repeated,
}

/// What the names of the columns say.
#[derive(Default)]
struct Fields {
    /// Such as a method, a path or a status.
    request_parts: usize,
    has_tokens: bool,
    has_rate: bool,
    has_aggregate: bool,
    /// Such as a duration or a size.
    has_measure: bool,
    /// Numbers that the names do not explain, which may be demand.
    has_unknown: bool,
}

pub(super) fn judge(table: &Table, order: DateOrder, zone: &TimeZone) -> Verdict {
    let fields = Fields::of(table);
    let Fields { request_parts: parts, has_tokens, has_aggregate, has_unknown, .. } = fields;
    if fields.has_rate && parts == 0 && !has_tokens {
        return Verdict::Table;
    }
    if !(0..table.width()).any(|column| table.is_data_column(column)) {
        return Verdict::Log;
    }
    let why = match timing(table, order, zone) {
        Timing::Even { .. } if has_aggregate => return Verdict::Table,
        Timing::Even { step_ms } => return judge_even(&fields, step_ms),
        Timing::Scattered if fields.has_only_unknown() => return Verdict::ProbablyTable(UNEVEN),
        Timing::Scattered => UNEVEN,
        Timing::Repeated => "many of its rows share a time, and no column tells them apart",
    };
    let is_plain_log = has_tokens || parts >= 2 || (parts == 1 && !has_unknown);
    if parts >= 4 || (is_plain_log && !has_aggregate) { Verdict::Log } else { Verdict::Unsure(why) }
}

fn judge_even(fields: &Fields, step_ms: i64) -> Verdict {
    let &Fields { request_parts: parts, has_tokens, has_measure, has_unknown, .. } = fields;
    let (is_under_a_second, is_fast) = (2 * step_ms <= SECOND_MS, step_ms < TABLE_STEP_MS);
    let is_plain_log = parts >= 1 && !has_unknown;
    // At a row a second, the sum of the tokens is their rate.
    let has_unclear_tokens = has_tokens && step_ms != SECOND_MS;
    if (is_under_a_second && (has_tokens || is_plain_log))
        || (is_fast && (parts >= 4 || (is_plain_log && (parts >= 3 || !has_measure))))
    {
        Verdict::Log
    } else if parts >= 2 || (is_fast && (is_plain_log || has_unclear_tokens)) {
        Verdict::Unsure("its fields are those of a request, though its rows are evenly spaced")
    } else if is_under_a_second && step_ms > 0 {
        let verdict = if fields.has_only_unknown() { Verdict::ProbablyTable } else { Verdict::Unsure };
        verdict("it has several rows a second")
    } else {
        Verdict::Table
    }
}

fn timing(table: &Table, order: DateOrder, zone: &TimeZone) -> Timing {
    let timed = Timed::new(table, order, zone);
    let by_series = Some(timed.spacing(&tags::find(table, None, order, zone))).filter(Spacing::has_series);
    let spacing = by_series.unwrap_or_else(|| timed.spacing(&[]));
    let step_ms = spacing.step_ms();
    // Exports that overlap have each row twice at most. Whole seconds, though, are what a log has.
    let max_repeats = if step_ms <= 2 * SECOND_MS { 0.1 } else { 0.6 };
    if spacing.repeats > 1 && spacing.repeats as f64 > max_repeats * spacing.rows as f64 {
        Timing::Repeated
    } else if spacing.gaps() < MIN_GAPS || spacing.evenness() >= 0.5 || spacing.is_on_grid() {
        Timing::Even { step_ms }
    } else {
        Timing::Scattered
    }
}

impl Fields {
    fn has_only_unknown(&self) -> bool {
        self.has_unknown && self.request_parts == 0 && !self.has_measure
    }

    fn of(table: &Table) -> Self {
        let mut fields = Self::default();
        for column in (0..table.width()).filter(|&column| table.is_data_column(column)) {
            let name = Name::new(table.heading(column));
            if name.is_status() {
                fields.request_parts += 1;
            } else if table.is_mostly(column, |cell| !numbers::looks_numeric(cell)) {
                fields.request_parts += usize::from(name.is_request_part());
            } else {
                // A column that is empty so far may still hold the rates.
                fields.has_rate |= name.is_rate();
                fields.has_aggregate |= name.is_aggregate();
                if table.is_mostly(column, |_| true) {
                    let is_measure = name.is_measure() || name.is_tokens();
                    fields.has_tokens |= name.is_tokens();
                    fields.has_measure |= is_measure;
                    fields.has_unknown |= !is_measure;
                }
            }
        }
        fields
    }
}
