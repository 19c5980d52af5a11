//! Tables of demand: finds the series in the columns and the tags.

mod influx;
mod layout;
pub(crate) mod tags;
mod unit_column;

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use jiff::{Timestamp, tz::TimeZone};

pub(crate) use self::layout::Table;
use crate::input::MAX_ROW_BYTES;
use crate::numbers::{self, Numbers};
use crate::rows::{NamedRows, Row, Rows};
use crate::{Column, Export, Source, json_lines, times};

const MAX_SERIES: usize = 1_000;
/// Each series keeps its tags, and nobody would choose one by a longer tag.
const MAX_TAG_BYTES: usize = 1_000;
/// Headers of a column that names each row's series, in the long form.
const SERIES_HEADERS: [&str; 3] = ["series", "metric", "name"];

pub(crate) fn read(text: &str, source: &Source, zone: &TimeZone) -> anyhow::Result<Export> {
    let separator = layout::separator(text)?;
    let rows = Rows::split(text, separator, usize::MAX)?;
    let Some(joined) = influx::join_tables(&rows)? else {
        return export(Table::find(&rows, separator)?, source, zone);
    };
    let mut export = export(Table::of_named(&joined)?, source, zone)?;
    export.usual = export.columns.iter().any(|column| column.name == influx::VALUE).then_some(influx::VALUE);
    Ok(export)
}

pub(crate) fn read_json_lines(text: &str, source: &Source, zone: &TimeZone) -> anyhow::Result<Export> {
    let mut rows = NamedRows::default();
    for (line, text) in (1..).zip(text.lines()).filter(|(_, text)| !text.trim().is_empty()) {
        ensure!(text.len() <= MAX_ROW_BYTES, "line {line} is over the limit of 4 MiB");
        let is_object = json_lines::for_each_field(text, &|_| true, &mut |name, cell| rows.set(name, cell));
        ensure!(is_object, "line {line} is not a JSON object");
        rows.end_row(line)?;
    }
    export(Table::of_named(&rows)?, source, zone)
}

fn export(mut table: Table, source: &Source, zone: &TimeZone) -> anyhow::Result<Export> {
    let is_locust =
        table.column_named(&["requests/s"]).is_some() && table.column_named(&["user count"]).is_some();
    let mut series_column = table.column_named(&SERIES_HEADERS);
    if let Some(names) = series_column.take_if(|_| is_locust) {
        table.rows.retain(|row| row.cell(names) == "Aggregated");
        table.rows.dedup_by(|a, b| a.cell(table.time_column) == b.cell(table.time_column));
    }
    let order = source.date_order.map_or_else(|| table.date_order(), Ok)?;
    let keys = if is_locust { Vec::new() } else { tags::find(&table, series_column, order, zone) };
    let is_value = |&column: &usize| {
        Some(column) != series_column
            && !keys.contains(&column)
            && table.is_data_column(column)
            && table.is_mostly(column, numbers::looks_numeric)
    };
    let value_columns: Vec<usize> = (0..table.width()).filter(is_value).collect();
    ensure!(
        !value_columns.is_empty() || table.rows.is_empty(),
        "the export holds no points: no column has numbers. If each row is a request, give --values log"
    );

    let mut groups: BTreeMap<Vec<&str>, Vec<Row>> = BTreeMap::new();
    for &row in &table.rows {
        let key = series_column.iter().chain(&keys).map(|&column| row.cell(column)).collect();
        groups.entry(key).or_default().push(row);
        ensure!(
            groups.len() * value_columns.len() <= MAX_SERIES,
            "it holds over {MAX_SERIES} series: export fewer, or give --values log if each row is a request"
        );
    }
    let tag_columns: Vec<usize> = tags::text_columns(&table).chain(keys.iter().copied()).collect();
    let mut columns = Vec::new();
    for rows in groups.into_values() {
        let cells: Vec<_> = rows.iter().map(|&row| (row.line, table.time(row))).collect();
        let times = times::read(&cells, order, zone)?;
        let tag = |&column: &usize| (table.name(column), rows[0].cell(column).to_owned());
        let named: Vec<String> =
            keys.iter().map(tag).map(|(name, value)| format!("{name}={value}")).collect();
        let group =
            format!("{} {}", series_column.map_or("", |column| rows[0].cell(column)), named.join(","));
        let is_constant = |&&column: &&usize| rows.iter().all(|row| row.cell(column) == rows[0].cell(column));
        let tags: Vec<_> = tag_columns
            .iter()
            .filter(is_constant)
            .map(tag)
            .filter(|(name, value)| name.len() + value.len() <= MAX_TAG_BYTES)
            .collect();
        let (units, unit_note) = unit_column::find(&table, &rows, value_columns.len(), source);
        let notes: Vec<String> = time_note(&table, &rows).into_iter().chain(unit_note).collect();
        for &column in &value_columns {
            let name = match group.trim() {
                "" => table.name(column),
                group if value_columns.len() == 1 => group.to_owned(),
                group => format!("{group} {}", table.name(column)),
            };
            let tags = tags.iter().cloned().chain([(String::new(), table.name(column))]).collect();
            let points = points(&table, &rows, &times, column, units, source);
            columns.push(Column { tags, notes: notes.clone(), ..Column::new(name, points) });
        }
    }
    Ok(Export { columns, usual: is_locust.then_some("Requests/s") })
}

/// Says which column gave the times, if another has times that change from row to row too.
fn time_note(table: &Table, rows: &[Row]) -> Option<String> {
    let is_rival = |&column: &usize| {
        let [first, last] = [rows[0], rows[rows.len() - 1]].map(|row| row.cell(column));
        let is_written_time = |cell| !numbers::is_number(cell) && times::is_time(cell);
        table.is_data_column(column) && first != last && is_written_time(first) && is_written_time(last)
    };
    let other = table.name((0..rows[0].len()).find(is_rival)?);
    Some(format!("The times are taken from {:?}, and not from {other:?}.", table.name(table.time_column)))
}

fn points(
    table: &Table,
    rows: &[Row],
    times: &[Timestamp],
    column: usize,
    units: Option<usize>,
    source: &Source,
) -> anyhow::Result<Vec<(Timestamp, f64)>> {
    let mut numbers = Numbers::of(rows.iter().map(|row| row.cell(column)), source.decimal, table.separator)?;
    let point = |(row, &time): (&Row, &Timestamp)| {
        let cell = row.cell(column);
        let unit = units.filter(|_| !numbers::is_gap(cell) && !numbers::has_quantity(cell));
        let with_unit = unit.map(|unit| format!("{cell} {}", unit_column::spelled(row.cell(unit))));
        let value = numbers
            .read(with_unit.as_deref().map_or(cell, str::trim_end))
            .with_context(|| format!("line {}", row.line));
        value.map(|value| value.map(|value| (time, value))).transpose()
    };
    rows.iter().zip(times).filter_map(point).collect()
}
