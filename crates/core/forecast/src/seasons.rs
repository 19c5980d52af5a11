//! What demand usually is at each time of day, kept a little past the horizon.
//!
//! Each profile is a trimmed mean over several days, so one flood or outage does not become a season.

use crate::Settings;
use crate::calendar::HOUR;
use crate::ring::{Coarse, Ring, middle};
use crate::settings::DAYS_KEPT;

const DAILY_DAYS: usize = 14;

#[derive(Debug)]
pub(crate) struct Seasons {
    /// Over the last few days, and over two weeks.
    pub lately: Ring,
    pub daily: Ring,
    /// Over working days or days off, whichever the day is.
    pub like_days: Ring,
    pub weekly: Ring,
    /// The second highest of the last week.
    pub high: Ring,
    /// How far past the horizon the profiles reach, for smoothing.
    pub reach: i64,
    next: i64,
}

impl Seasons {
    pub fn new(settings: &Settings) -> Self {
        let reach = settings.steps(HOUR / 4);
        let ring = Ring::new(settings.steps(3 * HOUR) + 10 * settings.horizon as i64 + 4 * reach + 40);
        let [lately, daily, like_days, weekly, high] = [(); 5].map(|()| ring.clone());
        Self { lately, daily, like_days, weekly, high, reach, next: i64::MIN }
    }

    pub fn extend(&mut self, settings: &Settings, past: &Ring<Coarse>, slot_ahead: i64) {
        let (calendar, day) = (&settings.calendar, settings.day());
        let last = slot_ahead + self.reach;
        for slot in self.next.max(last - settings.steps(2 * HOUR))..=last {
            let today = slot.div_euclid(day);
            let values = |stride, count| {
                earlier_days(settings, past, slot, stride).map(|(_, value)| value).take(count)
            };
            let (daily, like_days) = (middle(values(1, DAILY_DAYS)), on_like_days(settings, past, slot));
            let same_weekday = values(7, if calendar.is_holiday(today) { 0 } else { 4 });
            let (_, second) = values(1, 7).fold((f64::MIN, f64::MIN), |(top, second), value| {
                (top.max(value), second.max(top.min(value)))
            });
            self.lately.set(slot, middle(values(1, 3)));
            self.daily.set(slot, daily);
            self.like_days.set(slot, like_days);
            self.weekly.set(slot, middle(same_weekday.chain(like_days)));
            self.high.set(slot, Some(second).filter(|&second| second >= 0.0));
        }
        self.next = last + 1;
    }
}

/// The usual value at `slot` on days of its kind, or on any day if none of its kind has been seen.
pub(crate) fn on_like_days(settings: &Settings, past: &Ring<Coarse>, slot: i64) -> Option<f64> {
    let is_off = settings.calendar.is_day_off(slot.div_euclid(settings.day()));
    let days = || earlier_days(settings, past, slot, 1);
    let alike = days().filter(|&(date, _)| settings.calendar.is_day_off(date) == is_off);
    middle(alike.map(|(_, value)| value).take(if is_off { 4 } else { 7 }))
        .or_else(|| middle(days().map(|(_, value)| value).take(DAILY_DAYS)))
}

/// The date and the value at this time on every `stride`th day before, holidays aside.
fn earlier_days(
    settings: &Settings,
    past: &Ring<Coarse>,
    slot: i64,
    stride: usize,
) -> impl Iterator<Item = (i64, f64)> {
    let (day, today) = (settings.day(), slot.div_euclid(settings.day()));
    let ago =
        (0..DAYS_KEPT).step_by(stride).skip(1).filter(move |ago| !settings.calendar.is_holiday(today - ago));
    ago.filter_map(move |ago| Some((today - ago, past.get(slot - ago * day)?)))
}
