//! The result of a replay in words and cells, for the terminal and the page alike.

use std::fmt;

use alse_sim::Autoscaler;
use alse_sim::fleet::{Outcome, Replay, Score, SurgeReplay};
use jiff::tz::TimeZone;

use super::setup::Setup;

pub(super) struct Comparison {
    /// The first row is the header.
    pub cells: Vec<Vec<String>>,
    pub notes: Vec<String>,
}

impl Comparison {
    pub fn new(setup: &Setup, replay: &Replay, price: Option<f64>) -> Self {
        let alse = replay.alse.score(replay.first_scored);
        let saving =
            |score: Score| format!("{:.0}%", 100.0 * (1.0 - alse.replica_hours / score.replica_hours));
        let row = |name: &str, score: Score, saving: String| {
            let figures = [format!("{:.2}%", 100.0 * score.qos), format!("{:.0}", score.replica_hours)];
            let money = price.map(|price| format!("{:.2}", price * score.replica_hours));
            [name.to_owned()]
                .into_iter()
                .chain(figures)
                .chain(money)
                .chain([format!("{:.1}", score.changes_an_hour), saving])
                .collect()
        };
        let header = ["Autoscaler", "QoS", "Replica-hours"]
            .into_iter()
            .chain(price.map(|_| "Cost"))
            .chain(["Changes/hour", "ALSE saves"]);
        let mut cells = vec![header.map(str::to_owned).collect(), row("ALSE", alse, String::new())];
        cells.extend(replay.rows.iter().map(|other| {
            row(
                other.rule.name(),
                other.score,
                if other.reaches_qos { saving(other.score) } else { "(lower QoS)".to_owned() },
            )
        }));

        let days = |minutes: usize| minutes as f64 / 1440.0;
        let mut notes = vec![
            format!(
                "QoS is the share of minutes inside the target. Each other rule is tuned, in hindsight, to its cheapest setting that reaches ALSE's {:.2}%.",
                100.0 * replay.qos
            ),
            format!(
                "ALSE starts knowing nothing. The first {:.1} days are not scored, for any row, and {:.1} are.",
                days(replay.first_scored),
                days(setup.demand.minutes.len() - replay.first_scored)
            ),
        ];
        if let Some(real) = setup
            .history
            .as_ref()
            .map(|history| history.score(replay.first_scored))
            .filter(|real| real.qos.is_finite())
        {
            cells.push(row("Your history", real, saving(real)));
            notes.push("Your history is as it happened, at its own QoS.".to_owned());
        }
        notes.extend(setup.assumptions.iter().cloned());
        Self { cells, notes }
    }

    pub fn surge_replay(setup: &Setup, surge_replay: &SurgeReplay, zone: &TimeZone) -> Self {
        let row = |outcome: &Outcome| {
            vec![
                match outcome.autoscaler {
                    Autoscaler::Alse => "Gate + ALSE".to_owned(),
                    Autoscaler::Hpa(cpu) => format!("Gate + HPA at {:.0}% CPU", 100.0 * cpu),
                },
                format!("{:.0}%", 100.0 * outcome.p95),
                format!("{:.0}", outcome.lost),
                format!("{:.2}%", 100.0 * outcome.critical_served),
                format!("{:.1}", outcome.replica_hours),
            ]
        };
        let header =
            ["Both loops", "p95 of target", "Refused", "Critical ok", "Replica-hours"].map(str::to_owned);
        let start = setup.demand.time(surge_replay.minutes.start).to_zoned(zone.clone());
        let notes = vec![
            format!(
                "This is the sharpest rise, {:.1}x within the {} minutes from {}, request by request through the real gate.",
                surge_replay.rise,
                surge_replay.minutes.len(),
                start.strftime("%b %d %H:%M"),
            ),
            "The service is a stand-in with 4 workers a replica, and a tenth of its requests are critical. Refused counts requests that no retry got through.".to_owned(),
        ];
        Self {
            cells: [header.into()].into_iter().chain(surge_replay.outcomes.iter().map(row)).collect(),
            notes,
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for row in &self.cells {
            let figures: String = row[1..].iter().map(|cell| format!("{cell:>15}")).collect();
            writeln!(f, "{:24}{}", row[0], figures.trim_end())?;
        }
        writeln!(f)?;
        self.notes.iter().try_for_each(|note| writeln!(f, "- {note}"))
    }
}
