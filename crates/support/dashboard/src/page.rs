//! The dashboard: a page for each service, drawn on the server so that it needs no script.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};

use crate::chart::{self, BLUE, Chart, GREEN, GREY, Line, ORANGE};
use crate::status::{Point, ServiceStatus, StatusRegistry};

const REFRESH_SECONDS: u32 = 2;
const WIDTH: u32 = 584;

/// With no `service`: the only one, or else a list. None if there is no such service.
pub(crate) fn render(statuses: &StatusRegistry, service: Option<&str>) -> Option<String> {
    let names = statuses.map(|name, _| name.to_owned());
    let (title, body) = match (service, &names[..]) {
        (None, [] | [_, _, ..]) => ("Services", list(statuses)),
        _ => {
            let name = service.unwrap_or_else(|| &names[0]);
            (name, statuses.read(name, |status| details(name, status, names.len() > 1))?)
        }
    };
    Some(chart::page(&format!("ALSE: {title}"), Some(REFRESH_SECONDS), body))
}

fn list(statuses: &StatusRegistry) -> Markup {
    // Names are restricted to characters that need no escaping in a query.
    let rows = statuses.map(|name, status| html! {
        tr {
            td.number { a href=(format!("?service={name}")) { (name) } }
            @for count in [status.latest.ready, status.wanted] { td { (count.map_or("?".to_owned(), |count| count.to_string())) } }
            td.words { (status.reason) (problems(status)) }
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

fn problems(status: &ServiceStatus) -> Markup {
    html! { @for problem in &status.problems { p.problem { b { (problem.cause) ": " } (problem.message) } } }
}

fn details(name: &str, status: &ServiceStatus, has_others: bool) -> Markup {
    html! {
        @if has_others { a href="." { "All services" } }
        h1 { (name) }
        @if let Some(wanted) = status.wanted { p { b { "Replicas wanted: " (wanted) ". " } (status.reason) } }
        (problems(status))
        div.panels { (timelines(status)) (capacity(status)) (tenants(status)) (decisions(status)) }
    }
}

fn clock(time: Timestamp) -> String {
    time.to_zoned(TimeZone::system()).strftime("%H:%M:%S").to_string()
}

fn timelines(status: &ServiceStatus) -> Markup {
    let line = |name, colour, value: &dyn Fn(&Point) -> Option<f32>| {
        let points = status
            .timeline
            .iter()
            .map(|point| (point.time.as_millisecond() as f64 / 1e3, value(point).map(f64::from)));
        Line { name, colour, points: points.collect() }
    };
    let x_label = &|second: f64| clock(Timestamp::from_second(second as i64).unwrap_or_default());
    let chart = |title, lines, percent| Chart { title, width: WIDTH, lines, percent, x_label }.draw();
    let percentile =
        status.quantile.map_or("Latency".to_owned(), |quantile| format!("p{}", (100.0 * quantile) as f32));
    let latency = vec![
        line("Target", GREY, &|_| Some(1e3 * status.target_seconds? as f32)),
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

fn capacity(status: &ServiceStatus) -> Markup {
    let line = |name, colour, value: &dyn Fn(f64) -> Option<f64>| Line {
        name,
        colour,
        points: status.capacity.iter().map(|&(replicas, demand)| (replicas.into(), value(demand))).collect(),
    };
    let name = if status.capacity_is_lower_bound { "Capacity, at least" } else { "Capacity" };
    let lines =
        vec![line("Offered now", ORANGE, &|_| status.latest.offered.map(f64::from)), line(name, BLUE, &Some)];
    Chart {
        title: "Learned capacity by replicas",
        width: WIDTH,
        lines,
        percent: None,
        x_label: &|replicas| format!("{replicas}"),
    }
    .draw()
}

fn tenants(status: &ServiceStatus) -> Markup {
    html! { @if !status.tenants.is_empty() { section {
        h2 { "Busiest tenants, in requests a second" }
        table {
            thead { tr { th { "Tenant" } th.words { "Priority" } th { "Served" } th { "Refused" } } }
            tbody { @for row in &status.tenants { tr {
                td { (row.tenant) }
                td.words { (row.priority) }
                @for rate in [row.served, row.refused] { td.number { (format!("{rate:.1}")) } }
            } } }
        }
    } } }
}

fn decisions(status: &ServiceStatus) -> Markup {
    html! { @if status.wanted.is_some() { section {
        h2 { "Latest decisions" }
        @if status.decisions.is_empty() { p.quiet { "The size has not changed yet." } }
        table { @for change in &status.decisions { tr {
            td.number { (clock(change.time)) }
            td.number { (change.from) " → " (change.to) }
            td.words { (change.reason) }
        } } }
    } } }
}
