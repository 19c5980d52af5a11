//! Seasons follow the wall clock and the calendar of the people who make the demand.

use std::collections::BTreeSet;
use std::ops::Range;

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil::Date};

pub(crate) const HOUR: i64 = 3_600;
pub(crate) const DAY: i64 = 24 * HOUR;

#[derive(Clone, Debug)]
pub struct Calendar {
    zone: TimeZone,
    /// Days since 1970.
    holidays: BTreeSet<i64>,
    /// Periods that are followed while they last, and not learned from.
    ignored: Vec<Range<Timestamp>>,
}

impl Calendar {
    pub fn new(zone: TimeZone, holidays: impl IntoIterator<Item = Date>) -> Self {
        let day = |date: Date| date.duration_since(Date::constant(1970, 1, 1)).as_secs() / DAY;
        Self { zone, holidays: holidays.into_iter().map(day).collect(), ignored: Vec::new() }
    }

    pub fn utc() -> Self {
        Self::new(TimeZone::UTC, [])
    }

    pub fn ignoring(self, ignored: Vec<Range<Timestamp>>) -> Self {
        Self { ignored, ..self }
    }

    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    pub fn is_ignored(&self, second: i64) -> bool {
        self.ignored.iter().any(|period| (period.start.as_second()..period.end.as_second()).contains(&second))
    }

    /// The wall clock at `second`, in seconds since 1970.
    pub(crate) fn wall_clock(&self, second: i64) -> i64 {
        second + Timestamp::from_second(second).map_or(0, |time| self.zone.to_offset(time).seconds().into())
    }

    pub(crate) fn is_holiday(&self, day: i64) -> bool {
        self.holidays.contains(&day)
    }

    pub(crate) fn is_day_off(&self, day: i64) -> bool {
        // 1970 began on a Thursday.
        matches!(day.rem_euclid(7), 2 | 3) || self.is_holiday(day)
    }
}
