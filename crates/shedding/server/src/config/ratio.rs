//! The `[gate.ratio]` table: how signals set the admitted rate. `docs/guides/signals.md` is the reference.

use std::time::Duration;

use alse_config::value;
use alse_config::values::{Ratio, Span, Url};
use alse_shed::rate_control;
use serde::Deserialize;

const TICK: Duration = Duration::from_secs(1);

value!(Tick(Duration), "a time from 1s to 5s", |text| {
    text.parse::<Span>().ok().map(|span| span.0).filter(|span| (TICK..=5 * TICK).contains(span))
});
value!(Surge(f64), "a number from 1.1 to inf", |text| text.parse().ok().filter(|&surge| surge >= 1.1));
value!(Filter(Duration), "a time from 0s to 30s with its unit, such as 2s", |text| {
    humantime::parse_duration(text).ok().filter(|&span| span <= Duration::from_secs(30))
});
value!(Speed(f64), "a share from 0.01 to 1, such as 0.2 or \"20%\"", |text| {
    text.parse::<Ratio>().ok().map(|share| share.0).filter(|&share| share >= 0.01)
});

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [gate.ratio] table")]
pub struct RatioOptions {
    tick: Option<Tick>,
    surge: Option<Surge>,
    derivative: bool,
    smoothing: Option<Filter>,
    trend: Option<Filter>,
    damping: Option<Filter>,
    max_rise: Option<Speed>,
    max_fall: Option<Speed>,
    pub(super) follow: Option<Url>,
}

impl RatioOptions {
    pub(super) fn tick(&self) -> Duration {
        self.tick.as_ref().map_or(TICK, |given| given.0)
    }

    pub(super) fn rate_controller(&self) -> rate_control::Settings {
        let (defaults, given) = (rate_control::Settings::default(), self.clone());
        rate_control::Settings {
            surge: given.surge.map_or(defaults.surge, |given| given.0),
            derivative: given.derivative,
            smoothing: given.smoothing.map_or(defaults.smoothing, |given| given.0),
            trend: given.trend.map_or(defaults.trend, |given| given.0),
            damping: given.damping.map_or(defaults.damping, |given| given.0),
            max_rise: given.max_rise.map_or(defaults.max_rise, |given| given.0),
            max_fall: given.max_fall.map_or(defaults.max_fall, |given| given.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_reaches_its_own_setting_and_a_bad_value_is_named() {
        let read = |text| alse_config::parse::<RatioOptions>(text).map(|options| options.rate_controller());
        let all = "smoothing = '1s'\ntrend = '2s'\ndamping = '0s'\nmax_rise = '40%'\nmax_fall = 0.05";
        let [smoothing, trend, damping] = [1, 2, 0].map(Duration::from_secs);
        let wanted = rate_control::Settings {
            smoothing,
            trend,
            damping,
            max_rise: 0.4,
            max_fall: 0.05,
            ..Default::default()
        };
        assert_eq!(read(all).unwrap(), wanted);
        for (text, words) in
            [("max_rise = 0", "0.01 to 1"), ("max_fall = 20", "0.01 to 1"), ("damping = 5", "unit")]
        {
            assert!(read(text).unwrap_err().to_string().contains(words), "{text}");
        }
    }
}
