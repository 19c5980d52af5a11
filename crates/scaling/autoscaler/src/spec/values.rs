//! The kinds of value that only a service's settings have.

use std::time::Duration;

use alse_config::value;
use jiff::civil::{DateTime, Time, Weekday};

pub use alse_config::values::Url;

value!(Step(Duration), "whole seconds that divide a minute, such as 1m or 10s", |text| {
    humantime::parse_duration(text)
        .ok()
        .filter(|step| step.subsec_nanos() == 0 && 60u64.checked_rem(step.as_secs()) == Some(0))
});

value!(Cpu(f64), "a share of one replica's CPU from 0.05 to 1, such as 0.6", |text| {
    text.parse().ok().filter(|share| (0.05..=1.0).contains(share))
});

value!(Priority(&'static str), "critical, high, normal or low", |text| {
    alse_wire::demand::PRIORITIES.into_iter().find(|&name| name == text)
});

value!(DayOfWeek(Weekday), "mon, tue, wed, thu, fri, sat or sun", |text| {
    let days =
        ["mon", "tue", "wed", "thu", "fri", "sat", "sun"].into_iter().zip(Weekday::Monday.cycle_forward());
    days.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, day)| day)
});

#[derive(Clone, Copy)]
pub enum WallClock {
    Daily(Time),
    Once(DateTime),
}

value!(
    Moment(WallClock),
    "a local time with no offset, such as 08:30, 2026-11-27 or 2026-11-27T08:30",
    |text| {
        // jiff would drop an offset without a word.
        let has_offset = text.contains(['+', '['])
            || text.rsplit_once(':').is_some_and(|_| text.rfind('-') > text.find(':'));
        let daily = || text.parse().ok().filter(|_| text.contains(':')).map(WallClock::Daily);
        text.parse().ok().map(WallClock::Once).or_else(daily).filter(|_| !has_offset)
    }
);
