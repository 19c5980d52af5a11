//! One self-contained page: the comparison and its charts. maud escapes every name that goes into it.

use std::ops::Range;

use alse_sim::fleet::{Replay, Run};
use jiff::tz::TimeZone;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use plotters::prelude::*;

use super::comparison::Comparison;
use super::setup::Setup;

const POINTS: usize = 900;
const CLOSE_UP_MINUTES: usize = 24 * 60;
const DEMAND: RGBColor = RGBColor(150, 150, 150);
const ALSE: RGBColor = RGBColor(0, 114, 178);
const OTHER: RGBColor = RGBColor(230, 159, 0);
const REAL: RGBColor = RGBColor(0, 158, 115);
const STYLE: &str = "body{font:15px/1.5 system-ui,sans-serif;max-width:960px;margin:2em auto;padding:0 1em;color:#222}\
    h1{overflow-wrap:anywhere}table{border-collapse:collapse;width:100%}svg{max-width:100%;height:auto}\
    th,td{padding:.35em .7em;text-align:right;border-bottom:1px solid #ddd}tr>:first-child{text-align:left}\
    tbody tr:first-child{font-weight:600;background:#eaf3fa}li{color:#555}span{margin-right:1.5em}";

struct Line<'a> {
    name: &'a str,
    colour: RGBColor,
    value: Box<dyn Fn(usize) -> Option<f64> + 'a>,
}

impl<'a> Line<'a> {
    fn of_run(name: &'a str, colour: RGBColor, run: &'a Run) -> Self {
        Self { name, colour, value: Box::new(|minute| run.met[minute].map(|_| run.paid[minute].into())) }
    }
}

pub(super) fn page(
    setup: &Setup,
    replay: &Replay,
    comparison: &Comparison,
    zone: &TimeZone,
) -> anyhow::Result<String> {
    let minutes = &setup.demand.minutes;
    let needed = |minute: usize| Some(minutes[minute]? / setup.fleet.replica.capacity);
    let mut fleets = vec![Line { name: "Needed", colour: DEMAND, value: Box::new(needed) }];
    fleets.extend(replay.rows.first().map(|row| Line::of_run(row.rule.name(), OTHER, &row.run)));
    fleets.extend(setup.history.as_ref().map(|run| Line::of_run("Your history", REAL, run)));
    fleets.push(Line::of_run("ALSE", ALSE, &replay.alse));
    let demand =
        [Line { name: "Requests a second", colour: DEMAND, value: Box::new(|minute| minutes[minute]) }];

    let label =
        |minute: usize| setup.demand.time(minute).to_zoned(zone.clone()).strftime("%b %d %H:%M").to_string();
    let last_day = minutes.len().saturating_sub(CLOSE_UP_MINUTES)..minutes.len();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "ALSE replay: " (setup.name) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { "Replay of " (setup.name) }
                table {
                    thead { tr { @for cell in &comparison.cells[0] { th { (cell) } } } }
                    tbody { @for row in &comparison.cells[1..] { tr { @for cell in row { td { (cell) } } } } }
                }
                ul { @for note in &comparison.notes { li { (note) } } }
                (chart("Demand", &demand, 0..minutes.len(), &label)?)
                (chart("Replicas", &fleets, replay.first_scored..minutes.len(), &label)?)
                (chart("Replicas on the last day", &fleets, last_day, &label)?)
            }
        }
    };
    Ok(page.into_string())
}

/// Each point is the highest of the minutes that it stands for, so that no peak is lost.
fn chart(
    title: &str,
    lines: &[Line],
    minutes: Range<usize>,
    label: &dyn Fn(usize) -> String,
) -> anyhow::Result<Markup> {
    let width = minutes.len().div_ceil(POINTS);
    let points = |line: &Line| -> Vec<Option<(usize, f64)>> {
        let highest =
            |first: usize| (first..minutes.end.min(first + width)).filter_map(&line.value).reduce(f64::max);
        minutes.clone().step_by(width).map(|first| Some((first, highest(first)?))).collect()
    };
    let top = lines.iter().flat_map(points).flatten().fold(f64::EPSILON, |top, (_, value)| value.max(top));
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (960, 280)).into_drawing_area();
        let mut builder = ChartBuilder::on(&area);
        builder.margin(8).margin_right(40).x_label_area_size(24).y_label_area_size(60);
        let mut chart = builder.build_cartesian_2d(minutes.clone(), 0.0..1.05 * top)?;
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(1)
            .light_line_style(TRANSPARENT)
            .bold_line_style(BLACK.mix(0.08))
            .label_style(("sans-serif", 15));
        mesh.x_labels(8).y_labels(6).x_label_formatter(&|&minute| label(minute)).draw()?;
        for line in lines {
            for unbroken in points(line).split(Option::is_none) {
                chart.draw_series(LineSeries::new(unbroken.iter().flatten().copied(), line.colour))?;
            }
        }
        area.present()?;
    }
    Ok(html! {
        h2 { (title) }
        p { @for Line { name, colour: RGBColor(r, g, b), .. } in lines { span style=(format!("color:rgb({r},{g},{b})")) { "━ " (name) } } }
        (PreEscaped(svg))
    })
}
