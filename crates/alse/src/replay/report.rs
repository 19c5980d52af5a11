//! One self-contained page: the comparison and its charts.

use std::ops::Range;

use alse_dashboard::chart::{self, BLUE, Chart, GREEN, GREY, Line, ORANGE};
use alse_sim::fleet::{Replay, Run};
use jiff::tz::TimeZone;
use maud::html;

use super::comparison::Comparison;
use super::setup::Setup;

const POINTS: usize = 1_100;
const CLOSE_UP_MINUTES: usize = 24 * 60;

pub(super) fn page(setup: &Setup, replay: &Replay, comparisons: &[Comparison], zone: &TimeZone) -> String {
    let minutes = &setup.demand.minutes;
    let fleets = |shown: Range<usize>| {
        let of_run = |name, colour, run: &Run| Line {
            name,
            colour,
            points: peaks(&shown, |minute| run.met[minute].map(|_| run.paid[minute].into())),
        };
        let needed = peaks(&shown, |minute| Some(minutes[minute]? / setup.fleet.replica.capacity));
        let mut lines = vec![Line { name: "Needed", colour: GREY, points: needed }];
        lines.extend(replay.rows.first().map(|row| of_run(row.rule.name(), ORANGE, &row.run)));
        lines.extend(setup.history.as_ref().map(|run| of_run("Your history", GREEN, run)));
        lines.push(of_run("ALSE", BLUE, &replay.alse));
        lines
    };
    let demand = Line {
        name: "Requests a second",
        colour: GREY,
        points: peaks(&(0..minutes.len()), |minute| minutes[minute]),
    };

    let x_label = &|minute: f64| {
        setup.demand.time(minute as usize).to_zoned(zone.clone()).strftime("%b %d %H:%M").to_string()
    };
    let chart = |title, lines| Chart { title, width: 1_200, lines, percent: None, x_label }.draw();
    let body = html! {
        h1 { "Replay of " (setup.name) }
        @for Comparison { cells, notes } in comparisons {
            table.ours {
                thead { tr { @for cell in &cells[0] { th { (cell) } } } }
                tbody { @for row in &cells[1..] { tr { @for cell in row { td { (cell) } } } } }
            }
            ul { @for note in notes { li { (note) } } }
        }
        (chart("Demand", vec![demand]))
        (chart("Replicas", fleets(replay.first_scored..minutes.len())))
        (chart("Replicas on the last day", fleets(minutes.len().saturating_sub(CLOSE_UP_MINUTES)..minutes.len())))
    };
    chart::page(&format!("ALSE replay: {}", setup.name), None, body)
}

/// Each point is the highest of the minutes that it stands for, so that no peak is lost.
fn peaks(minutes: &Range<usize>, value: impl Fn(usize) -> Option<f64>) -> Vec<(f64, Option<f64>)> {
    let width = minutes.len().div_ceil(POINTS);
    let highest = |first: usize| (first..minutes.end.min(first + width)).filter_map(&value).reduce(f64::max);
    minutes.clone().step_by(width).map(|first| (first as f64, highest(first))).collect()
}
