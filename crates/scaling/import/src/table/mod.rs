//! Tables of demand: finds the series in the columns and the tags.

mod influx;
mod layout;
pub(crate) mod tags;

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
        for &column in &value_columns {
            let name = match group.trim() {
                "" => table.name(column),
                group if value_columns.len() == 1 => group.to_owned(),
                group => format!("{group} {}", table.name(column)),
            };
            let tags = tags.iter().cloned().chain([(String::new(), table.name(column))]).collect();
            columns.push(Column { tags, ..Column::new(name, points(&table, &rows, &times, column, source)) });
        }
    }
    Ok(Export { columns, usual: is_locust.then_some("Requests/s") })
}

fn points(
    table: &Table,
    rows: &[Row],
    times: &[Timestamp],
    column: usize,
    source: &Source,
) -> anyhow::Result<Vec<(Timestamp, f64)>> {
    let mut numbers = Numbers::of(rows.iter().map(|row| row.cell(column)), source.decimal, table.separator)?;
    let point = |(row, &time): (&Row, &Timestamp)| {
        let value = numbers.read(row.cell(column)).with_context(|| format!("line {}", row.line));
        value.map(|value| value.map(|value| (time, value))).transpose()
    };
    rows.iter().zip(times).filter_map(point).collect()
}
