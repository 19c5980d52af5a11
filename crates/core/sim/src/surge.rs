//! A surprise step in demand, for trying both loops together.

use std::time::Duration;

use alse_forecast::Calendar;
use alse_scale::{Objective, Settings};
use alse_shed::Priority;
use jiff::Timestamp;

use crate::{Autoscaler, Autoscaling, Clients, Fate, Phase, Report, Scenario, Work};

const TARGET: f64 = 0.5;
const MEAN_WORK: f64 = 0.1;
const WORKERS_EACH: u32 = 4;
const CALM_RATE: f64 = 140.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retries {
    None,
    Marked,
    Unmarked,
}

/// Calm demand, a tenth of it critical, quadruples at [`Self::STEP_AT`] and stays there.
#[derive(Clone, Copy, Debug)]
pub struct Surge {
    pub autoscaler: Autoscaler,
    pub startup: f64,
    pub retries: Retries,
    pub seed: u64,
}

impl Surge {
    /// Late enough for the planner to have shrunk the fleet, and between two of its steps.
    pub const STEP_AT: f64 = 1_222.0;
    pub const END: f64 = Self::STEP_AT + 1_200.0;

    pub fn run(self) -> Report {
        let phase = |seconds, rate: f64| {
            let clients = |name, share: f64, priority| Clients {
                priority,
                retries: if self.retries == Retries::None { 0 } else { 3 },
                marks_retries: self.retries == Retries::Marked,
                ..Clients::new(name, share * rate, Work::around(MEAN_WORK))
            };
            let clients =
                vec![clients("critical", 0.1, Priority::Critical), clients("normal", 0.9, Priority::Normal)];
            Phase { seconds, workers: 0, clients }
        };
        let objective = Objective::Latency(Duration::from_secs_f64(TARGET));
        let autoscaling = Some(Autoscaling {
            autoscaler: self.autoscaler,
            settings: Settings::new(objective, Duration::from_secs_f64(self.startup), Calendar::utc()),
            workers_each: WORKERS_EACH,
            first_size: 5,
            start: Timestamp::UNIX_EPOCH,
            history: Vec::new(),
        });
        let phases = [phase(Self::STEP_AT, CALM_RATE), phase(Self::END - Self::STEP_AT, 4.0 * CALM_RATE)];
        Scenario { autoscaling, seed: self.seed, ..Scenario::new(TARGET, phases) }.run()
    }

    /// The seconds from the step to the end of the last second in which a tenth of the requests were refused.
    pub fn refusals_last(report: &Report) -> f64 {
        let mut refused = vec![0.0; Self::END as usize + 1];
        for attempt in report.during(Self::STEP_AT..Self::END).attempts() {
            let is_first = attempt.sent == attempt.first_sent;
            refused[attempt.first_sent as usize] +=
                f64::from(is_first && matches!(attempt.fate, Fate::Refused(_)));
        }
        let last = refused.iter().rposition(|&count| count > 0.4 * CALM_RATE);
        last.map_or(0.0, |second| second as f64 + 1.0 - Self::STEP_AT)
    }

    /// How far the fleet went past its mean size over the last five minutes.
    pub fn overshoot(report: &Report) -> f64 {
        let settled = report.during(Self::END - 300.0..Self::END).replica_hours() * 12.0;
        f64::from(report.during(Self::STEP_AT..Self::END).sizes().fold(0, u32::max)) / settled - 1.0
    }
}
