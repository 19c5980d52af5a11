//! Traces for the examples: files of `timestamp,value`, with RFC 3339 times.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use alse_forecast::Calendar;
use alse_scale::{Objective, Settings};
use alse_sim::fleet::{Demand, Replica};
use jiff::Timestamp;

pub type Series = BTreeMap<i64, f64>;

pub fn read(path: &str) -> Result<Series, Box<dyn Error>> {
    let point = |line: &str| {
        let (time, value) = line.split_once(',').ok_or("expected timestamp,value")?;
        Ok((time.parse::<Timestamp>()?.as_second(), value.parse()?))
    };
    std::fs::read_to_string(path)?.lines().skip(1).map(point).collect()
}

pub fn usual_settings() -> Settings {
    Settings {
        min: 2,
        ..Settings::new(
            Objective::Latency(Duration::from_millis(200)),
            Duration::from_mins(5),
            Calendar::utc(),
        )
    }
}

/// With a replica of which about 40 are needed at a busy time.
pub fn by_minute(trace: &Series) -> (Demand, Replica) {
    let (start, end) = (*trace.keys().next().expect("a value"), *trace.keys().last().expect("a value"));
    let latest = |time| trace.range(time - 599..=time).next_back().map(|(_, &value)| value);
    let demand = Demand {
        start: Timestamp::constant(start, 0),
        minutes: (start..=end).step_by(60).map(latest).collect(),
    };
    let mut values: Vec<f64> = trace.values().copied().collect();
    values.sort_by(f64::total_cmp);
    (demand, Replica::assumed(values[values.len() * 99 / 100] / 40.0, 0.95))
}
