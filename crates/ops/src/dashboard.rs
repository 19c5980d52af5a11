//! The dashboard: a page for each service, drawn on the server so that it needs no script.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};

use crate::board::{Board, Point, View};
use crate::chart::{self, BLUE, Chart, GREEN, GREY, Line, ORANGE};

const REFRESH_SECONDS: u32 = 2;
const WIDTH: u32 = 584;

/// With no `service`: the only one, or else a list. None if there is no such service.
pub(crate) fn page(board: &Board, service: Option<&str>) -> Option<String> {
    let names = board.map(|name, _| name.to_owned());
    let (title, body) = match (service, &names[..]) {
        (None, [] | [_, _, ..]) => ("Services", list(board)),
        _ => {
            let name = service.unwrap_or_else(|| &names[0]);
            (name, board.read(name, |view| details(name, view, names.len() > 1))?)
        }
    };
    Some(chart::page(&format!("ALSE: {title}"), Some(REFRESH_SECONDS), body))
}

fn list(board: &Board) -> Markup {
    // Names are restricted to characters that need no escaping in a query.
    let rows = board.map(|name, view| html! {
        tr {
            td.number { a href=(format!("?service={name}")) { (name) } }
            @for count in [view.latest.ready, view.wanted] { td { (count.map_or("?".to_owned(), |count| count.to_string())) } }
            td.words { (view.reason) (problems(view)) }
        }
    });
    html! {
        h1 { "Services" }
        table {
            thead { tr { th { "Service" } th { "Ready" } th { "Wanted" } th.words { "Why" } } }
            tbody { @for row in rows { (row) } }
        }
    }
}

fn problems(view: &View) -> Markup {
    html! { @for problem in &view.problems { p.problem { b { (problem.cause) ": " } (problem.message) } } }
}

fn details(name: &str, view: &View, has_others: bool) -> Markup {
    html! {
        @if has_others { a href="." { "All services" } }
        h1 { (name) }
        @if let Some(wanted) = view.wanted { p { b { "Replicas wanted: " (wanted) ". " } (view.reason) } }
        (problems(view))
        div.panels { (timelines(view)) (capacity(view)) (tenants(view)) (decisions(view)) }
    }
}

fn clock(time: Timestamp) -> String {
    time.to_zoned(TimeZone::system()).strftime("%H:%M:%S").to_string()
}

fn timelines(view: &View) -> Markup {
    let line = |name, colour, value: &dyn Fn(&Point) -> Option<f32>| {
        let points = view
            .timeline
            .iter()
            .map(|point| (point.time.as_millisecond() as f64 / 1e3, value(point).map(f64::from)));
        Line { name, colour, points: points.collect() }
    };
    let x_label = &|second: f64| clock(Timestamp::from_second(second as i64).unwrap_or_default());
    let chart = |title, lines, percent| Chart { title, width: WIDTH, lines, percent, x_label }.draw();
    let percentile =
        view.quantile.map_or("Latency".to_owned(), |quantile| format!("p{}", (100.0 * quantile) as f32));
    let latency = vec![
        line("Target", GREY, &|_| Some(1e3 * view.target_seconds? as f32)),
        line(&percentile, BLUE, &|point| Some(1e3 * point.latency_seconds?)),
    ];
    let shed = line("Shed ratio", ORANGE, &|point| {
        Some(100.0 * point.refused? / point.offered?.max(f32::MIN_POSITIVE))
    });
    let demand = vec![
        line("Forecast peak", GREY, &|point| point.forecast),
        line("Offered", ORANGE, &|point| point.offered),
        line("Served", GREEN, &|point| Some(point.offered? - point.refused.unwrap_or(0.0))),
    ];
    let replicas = vec![
        line("Starting", ORANGE, &|point| Some(point.starting? as f32)),
        line("Ready", BLUE, &|point| Some(point.ready? as f32)),
    ];
    html! {
        (chart("Latency in ms, and shedding", latency, Some(shed)))
        (chart("Demand", demand, None))
        (chart("Replicas", replicas, None))
    }
}

fn capacity(view: &View) -> Markup {
    let line = |name, colour, value: &dyn Fn(f64) -> Option<f64>| Line {
        name,
        colour,
        points: view.capacity.iter().map(|&(replicas, demand)| (replicas.into(), value(demand))).collect(),
    };
    let name = if view.capacity_is_lower_bound { "Capacity, at least" } else { "Capacity" };
    let lines =
        vec![line("Offered now", ORANGE, &|_| view.latest.offered.map(f64::from)), line(name, BLUE, &Some)];
    Chart {
        title: "Learned capacity by replicas",
        width: WIDTH,
        lines,
        percent: None,
        x_label: &|replicas| format!("{replicas}"),
    }
    .draw()
}

fn tenants(view: &View) -> Markup {
    html! { @if !view.tenants.is_empty() { section {
        h2 { "Busiest tenants, in requests a second" }
        table {
            thead { tr { th { "Tenant" } th.words { "Priority" } th { "Served" } th { "Refused" } } }
            tbody { @for row in &view.tenants { tr {
                td { (row.tenant) }
                td.words { (row.priority) }
                @for rate in [row.served, row.refused] { td.number { (format!("{rate:.1}")) } }
            } } }
        }
    } } }
}

fn decisions(view: &View) -> Markup {
    html! { @if view.wanted.is_some() { section {
        h2 { "Latest decisions" }
        @if view.decisions.is_empty() { p.quiet { "The size has not changed yet." } }
        table { @for change in &view.decisions { tr {
            td.number { (clock(change.time)) }
            td.number { (change.from) " → " (change.to) }
            td.words { (change.reason) }
        } } }
    } } }
}
