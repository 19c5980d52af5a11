//! Flags that several commands share: the calendar, and the planner's goals and bounds.

use std::time::Duration;

use alse_forecast::Calendar;
use anyhow::ensure;
use clap::Args;
use jiff::{civil::Date, tz::TimeZone};

use crate::config::values::{Day, Replicas, Share, Startup, Zone};

#[derive(Args)]
pub struct CalendarFlags {
    /// The zone that seasons follow, and of times that name none [default: this machine's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<Zone>,
    /// A date that is treated as a day off and kept out of the seasons; may be repeated
    #[arg(long = "holiday", value_name = "DATE", value_delimiter = ',')]
    holidays: Vec<Day>,
}

impl CalendarFlags {
    pub fn zone(&self) -> TimeZone {
        self.timezone.clone().map_or_else(TimeZone::system, |zone| zone.0)
    }

    pub fn calendar(&self) -> Calendar {
        Calendar::new(self.zone(), self.holidays.iter().map(|day| -> Date { day.0 }))
    }
}

#[derive(Args)]
pub struct PlannerFlags {
    /// The share of minutes that must meet the target
    #[arg(long, value_name = "SHARE", default_value = "0.99", allow_hyphen_values = true)]
    qos: Share,
    /// The time from ordering a replica until it serves
    #[arg(long, value_name = "TIME", default_value = "5m", allow_hyphen_values = true)]
    startup: Startup,
    /// The fewest replicas
    #[arg(long, value_name = "N", default_value = "1", allow_hyphen_values = true)]
    min: Replicas,
    /// The most replicas
    #[arg(long, value_name = "N", default_value = "1000", allow_hyphen_values = true)]
    max: Replicas,
    #[command(flatten)]
    pub calendar: CalendarFlags,
}

impl PlannerFlags {
    pub fn settings(&self, target: Duration) -> anyhow::Result<alse_scale::Settings> {
        let (min, max) = (self.min.0, self.max.0);
        ensure!(min <= max, "--min {min} is over --max {max}");
        let usual = alse_scale::Settings::new(target, self.startup.0, self.calendar.calendar());
        Ok(alse_scale::Settings { qos: self.qos.0, min, max, ..usual })
    }
}
