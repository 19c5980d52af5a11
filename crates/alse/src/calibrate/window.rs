//! A stretch of each day, which may run past midnight.

use alse_config::value;
use jiff::{Zoned, civil::Time};

value!(Window([Time; 2]), "two times of day, such as 02:00-04:00", |text| {
    let (opens, closes) = text.split_once('-')?;
    let [opens, closes] = [opens, closes].map(|time| Time::strptime("%H:%M", time.trim()).ok());
    Some([opens?, closes?]).filter(|_| opens != closes)
});

impl Window {
    /// When it opens and closes, at the first time that it has not closed by `now`.
    pub fn next(&self, now: &Zoned) -> Result<[Zoned; 2], jiff::Error> {
        let [opens, closes] = self.0;
        let last_day = if now.time() < closes { now.date() } else { now.date().tomorrow()? };
        let first_day = if opens < closes { last_day } else { last_day.yesterday()? };
        let zone = || now.time_zone().clone();
        Ok([first_day.to_datetime(opens).to_zoned(zone())?, last_day.to_datetime(closes).to_zoned(zone())?])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_window_may_be_open_already_and_may_span_midnight() {
        for (window, now, expected) in [
            ("2:00-4:00", "01:00", ["10 02:00", "10 04:00"]),
            ("02:00-04:00", "04:00", ["11 02:00", "11 04:00"]),
            ("23:00-01:00", "00:30", ["09 23:00", "10 01:00"]),
            ("23:00-01:00", "12:00", ["10 23:00", "11 01:00"]),
        ] {
            let now = format!("2025-03-10T{now}[Asia/Tokyo]").parse().unwrap();
            let next = window.parse::<Window>().unwrap().next(&now).unwrap();
            assert_eq!(next.map(|time| time.strftime("%d %H:%M").to_string()), expected);
        }
    }
}
