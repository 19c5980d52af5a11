//! CSV and TSV: finds the separator, the header, the time column and the series.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};
use jiff::{Timestamp, tz::TimeZone};

use crate::{Column, Export, Source, numbers, times};

const SEPARATORS: [u8; 5] = *b"\t;|, ";
/// The rows that are looked at to tell a table's layout.
const SAMPLE_ROWS: usize = 50;
const MAX_SERIES: usize = 1_000;
const TIME_HEADERS: [&str; 4] = ["time", "date", "zeit", "epoch"];
/// Headers of a column that names each row's series, in the long form.
const SERIES_HEADERS: [&str; 3] = ["series", "metric", "name"];
const SUMMARY_LABELS: [&str; 6] = ["total", "grand total", "sum", "average", "mean", "#"];

struct Table {
    separator: u8,
    header: StringRecord,
    rows: Vec<StringRecord>,
    time_column: usize,
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let reader = ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(text.as_bytes());
    reader
        .into_records()
        .filter(|record| !record.as_ref().is_ok_and(|record| record.iter().all(str::is_empty)))
}

fn cell(row: &StringRecord, column: usize) -> &str {
    row.get(column).unwrap_or_default().trim_matches('"')
}

fn line(row: &StringRecord) -> u64 {
    row.position().map_or(0, csv::Position::line)
}

fn has_time(row: &StringRecord) -> bool {
    (0..row.len()).any(|column| times::is_time(cell(row, column)))
}

fn is_data(row: &StringRecord) -> bool {
    let is_value = |column| numbers::is_number(cell(row, column)) || numbers::is_gap(cell(row, column));
    let has_value_beside = |time| (0..row.len()).any(|column| column != time && is_value(column));
    (0..row.len()).any(|time| times::is_time(cell(row, time)) && has_value_beside(time))
}

/// Also true of a number with an unknown unit, so that its column is reported rather than passed over.
fn looks_numeric(cell: &str) -> bool {
    numbers::is_number(cell)
        || (cell.starts_with(char::is_numeric) && cell.contains(' ') && !cell.contains(':'))
}

pub(crate) fn read(text: &str, source: &Source, zone: &TimeZone) -> anyhow::Result<Export> {
    let mut table = Table::read(text)?;
    let is_locust =
        table.column_named(&["requests/s"]).is_some() && table.column_named(&["user count"]).is_some();
    let mut series_column = table.column_named(&SERIES_HEADERS);
    if let Some(names) = series_column.take_if(|_| is_locust) {
        table.rows.retain(|row| cell(row, names) == "Aggregated");
        table.rows.dedup_by(|a, b| cell(a, table.time_column) == cell(b, table.time_column));
    }
    let clock_column = Some(table.time_column + 1)
        .filter(|&column| table.is_mostly(column, |cell| times::time_of_day(cell).is_some()));
    let width = table.rows.iter().map(StringRecord::len).fold(table.header.len(), usize::max);
    let is_value = |&column: &usize| {
        // A column with no header beside named ones is a row number.
        let is_row_number =
            column < table.time_column && !table.header.is_empty() && cell(&table.header, column).is_empty();
        column != table.time_column
            && Some(column) != series_column
            && !is_row_number
            && table.is_mostly(column, looks_numeric)
    };
    let value_columns: Vec<usize> = (0..width).filter(is_value).collect();

    let mut groups: BTreeMap<&str, Vec<&StringRecord>> = BTreeMap::new();
    for row in &table.rows {
        groups.entry(series_column.map_or("", |column| cell(row, column))).or_default().push(row);
    }
    ensure!(
        groups.len() * value_columns.len() <= MAX_SERIES,
        "it holds over {MAX_SERIES} series: export fewer"
    );
    let mut columns = Vec::new();
    for (group, rows) in groups {
        let joined: Vec<String> = clock_column
            .iter()
            .flat_map(|&clock| {
                rows.iter().map(move |row| format!("{} {}", cell(row, clock - 1), cell(row, clock)))
            })
            .collect();
        let time =
            |(index, row): (usize, &'_ &StringRecord)| (line(row), joined.get(index).map(String::as_str));
        let cells: Vec<(u64, &str)> = rows
            .iter()
            .enumerate()
            .map(time)
            .zip(&rows)
            .map(|((line, joined), row)| (line, joined.unwrap_or(cell(row, table.time_column))))
            .collect();
        let times = times::read(&cells, source.date_order, zone)?;
        for &column in &value_columns {
            let name = match (group, cell(&table.header, column)) {
                ("", "") => format!("column {}", column + 1),
                ("", header) => header.to_owned(),
                _ if value_columns.len() == 1 => group.to_owned(),
                (group, header) => format!("{group} {header}"),
            };
            columns.push(Column { name, points: table.points(&rows, &times, column, source) });
        }
    }
    Ok(Export { columns, usual: is_locust.then_some("Requests/s") })
}

impl Table {
    fn read(text: &str) -> anyhow::Result<Self> {
        let data_rows =
            |&separator: &u8| records(text, separator).take(SAMPLE_ROWS).flatten().filter(is_data).count();
        let most = SEPARATORS.iter().map(data_rows).max().unwrap_or(0);
        let separator = *SEPARATORS.iter().find(|separator| most > 0 && 2 * data_rows(separator) > most).context(
            "the export holds no points: expected rows with a time and a number, such as 2025-01-06 09:00,120",
        )?;
        let mut rows: Vec<StringRecord> = records(text, separator).collect::<csv::Result<_>>()?;

        // A title may hold a date too, but is not followed by data straight away.
        let is_start = |&index: &usize| is_data(&rows[index]) && rows.get(index + 1).is_none_or(is_data);
        let start = (0..rows.len()).find(is_start).or_else(|| rows.iter().position(is_data)).unwrap_or(0);
        // Rows of bad values just above are data too, and must be reported.
        let start = rows[..start].iter().rposition(|row| !has_time(row)).map_or(0, |header| header + 1);
        let header = rows
            .drain(..start)
            .rfind(|row| row.len() > 1 && !cell(row, 0).starts_with("sep="))
            .unwrap_or_default();
        let is_summary = |row: &StringRecord| {
            let label = row.iter().find(|cell| !cell.is_empty()).unwrap_or_default().to_lowercase();
            SUMMARY_LABELS.iter().any(|summary| label.starts_with(summary))
                && !row.iter().skip(1).any(|cell| cell.contains(':'))
        };
        rows.retain(|row| {
            !row.iter().eq(&header)
                && (!is_summary(row)
                    || row.iter().skip(1).any(|cell| cell.len() >= 10 && times::is_time(cell)))
        });
        while rows
            .pop_if(|row| {
                row.iter().filter(|cell| !cell.is_empty()).count() == 1
                    && !row.iter().any(|cell| cell.starts_with(|first: char| first.is_ascii_digit()))
            })
            .is_some()
        {}

        let mut table = Self { separator, header, rows, time_column: 0 };
        let width = table.rows.first().map_or(0, StringRecord::len);
        let candidates: Vec<usize> =
            (0..width).filter(|&column| table.is_mostly(column, times::is_time)).collect();
        let is_named = |&&column: &&usize| {
            TIME_HEADERS.iter().any(|word| cell(&table.header, column).to_lowercase().contains(word))
        };
        table.time_column =
            *candidates.iter().find(is_named).or(candidates.first()).context("no column holds times")?;
        if let Some(row) = table.rows.iter().find(|row| {
            !table.header.is_empty() && row.iter().skip(table.header.len()).any(|cell| !cell.is_empty())
        }) {
            anyhow::bail!(
                "line {} has more cells than the header: quote any cell that holds {:?}",
                line(row),
                char::from(separator)
            );
        }
        Ok(table)
    }

    fn column_named(&self, names: &[&str]) -> Option<usize> {
        self.header.iter().position(|header| names.iter().any(|name| name.eq_ignore_ascii_case(header)))
    }

    fn is_mostly(&self, column: usize, holds: impl Fn(&str) -> bool) -> bool {
        let present = self.rows.iter().map(|row| cell(row, column)).filter(|cell| !numbers::is_gap(cell));
        present.take(SAMPLE_ROWS).map(|cell| if holds(cell) { 1 } else { -1 }).sum::<i32>() > 0
    }

    fn points(
        &self,
        rows: &[&StringRecord],
        times: &[Timestamp],
        column: usize,
        source: &Source,
    ) -> anyhow::Result<Vec<(Timestamp, f64)>> {
        let decimal = source.decimal.map_or_else(
            || numbers::decimal_of(rows.iter().map(|row| cell(row, column)), self.separator),
            Ok,
        )?;
        let point = |(row, &time): (&&StringRecord, &Timestamp)| {
            let value =
                numbers::read(cell(row, column), decimal).with_context(|| format!("line {}", line(row)));
            value.map(|value| value.map(|value| (time, value))).transpose()
        };
        rows.iter().zip(times).filter_map(point).collect()
    }
}
