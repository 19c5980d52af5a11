//! CSV and TSV: finds the separator, the header and the time column.

use std::borrow::Cow;

use anyhow::{Context, bail};

use crate::rows::{NamedRows, Row, Rows, SEPARATORS};
use crate::{DateOrder, numbers, times};

/// The rows that are looked at to tell a table's layout.
const SAMPLE_ROWS: usize = 50;
const TIME_HEADERS: [&str; 4] = ["time", "date", "zeit", "epoch"];
const SUMMARY_LABELS: [&str; 6] = ["total", "grand total", "sum", "average", "mean", "#"];

pub(crate) struct Table<'a> {
    pub separator: u8,
    pub header: Vec<&'a str>,
    pub rows: Vec<Row<'a>>,
    pub time_column: usize,
    /// Holds the time of day, if `time_column` has only the date.
    pub clock_column: Option<usize>,
}

fn is_data(row: Row) -> bool {
    let is_value = |column| numbers::is_number(row.cell(column)) || numbers::is_gap(row.cell(column));
    let has_value_beside = |time| (0..row.len()).any(|column| column != time && is_value(column));
    (0..row.len()).any(|time| times::is_time(row.cell(time)) && has_value_beside(time))
}

pub(super) fn separator(text: &str) -> anyhow::Result<u8> {
    let data_rows = |separator| {
        Rows::split(text, separator, SAMPLE_ROWS).map(|rows| rows.iter().filter(|&row| is_data(row)).count())
    };
    let counts = SEPARATORS.map(data_rows);
    let most = counts.iter().flatten().copied().max().unwrap_or(0);
    if let Some(index) = counts.iter().position(|count| count.as_ref().is_ok_and(|count| 2 * count > most)) {
        return Ok(SEPARATORS[index]);
    }
    // A row past a limit matters only if no other separator does better.
    counts.into_iter().try_for_each(|count| count.map(drop))?;
    for rows in SEPARATORS.iter().flat_map(|&separator| Rows::split(text, separator, SAMPLE_ROWS)) {
        for row in rows.iter().filter(|row| row.cells().any(times::is_time)) {
            let mut values = row.cells().filter(|cell| !times::is_time(cell));
            values.try_for_each(numbers::check_unit).with_context(|| format!("line {}", row.line))?;
        }
    }
    bail!(
        "the export holds no points: expected rows with a time and a number, such as 2025-01-06 09:00,120, \
         or an access log or JSON lines"
    )
}

impl<'a> Table<'a> {
    /// Leaves out titles, totals and repeated headers.
    pub(super) fn find(rows: &'a Rows, separator: u8) -> anyhow::Result<Self> {
        let mut rows: Vec<Row> = rows.iter().collect();
        // A title may hold a date too, but is not followed by data straight away.
        let is_start =
            |&index: &usize| is_data(rows[index]) && rows.get(index + 1).copied().is_none_or(is_data);
        let first_data = || rows.iter().copied().position(is_data);
        let start = (0..rows.len()).find(is_start).or_else(first_data).unwrap_or(0);
        // Rows of bad values just above are data too, and must be reported.
        let start = rows[..start]
            .iter()
            .rposition(|row| !row.cells().any(times::is_time))
            .map_or(0, |header| header + 1);
        let header = rows.drain(..start).rfind(|row| row.len() > 1 && !row.cell(0).starts_with("sep="));
        let header: Vec<&str> = header.into_iter().flat_map(Row::cells).collect();
        let is_summary = |row: Row| {
            let label = row.cells().find(|cell| !cell.is_empty()).unwrap_or_default().to_lowercase();
            SUMMARY_LABELS.iter().any(|summary| label.starts_with(summary))
                && !row
                    .cells()
                    .skip(1)
                    .any(|cell| cell.contains(':') || (cell.len() >= 10 && times::is_time(cell)))
        };
        rows.retain(|&row| !row.cells().eq(header.iter().copied()) && !is_summary(row));
        let is_footer = |row: &mut Row| {
            row.cells().filter(|cell| !cell.is_empty()).count() == 1
                && !row.cells().any(|cell| cell.starts_with(|first: char| first.is_ascii_digit()))
        };
        while rows.pop_if(is_footer).is_some() {}

        let table = Self::new(separator, header, rows)?;
        let is_too_wide = |row: &&Row| row.cells().skip(table.header.len()).any(|cell| !cell.is_empty());
        if let Some(row) = table.rows.iter().find(is_too_wide).filter(|_| !table.header.is_empty()) {
            bail!(
                "line {} has more cells than the header: quote any cell that holds {:?}",
                row.line,
                char::from(separator)
            );
        }
        Ok(table)
    }

    pub(super) fn of_named(named: &'a NamedRows) -> anyhow::Result<Self> {
        Self::new(b',', named.header.iter().map(String::as_str).collect(), named.rows.iter().collect())
    }

    fn new(separator: u8, header: Vec<&'a str>, rows: Vec<Row<'a>>) -> anyhow::Result<Self> {
        let mut table = Self { separator, header, rows, time_column: 0, clock_column: None };
        let candidates: Vec<usize> =
            (0..table.width()).filter(|&column| table.is_mostly(column, times::is_time)).collect();
        let is_named = |&&column: &&usize| {
            TIME_HEADERS.iter().any(|word| table.heading(column).to_lowercase().contains(word))
        };
        table.time_column =
            *candidates.iter().find(is_named).or(candidates.first()).context("no column holds times")?;
        table.clock_column = Some(table.time_column + 1).filter(|&column| table.holds_clocks(column));
        Ok(table)
    }

    pub fn width(&self) -> usize {
        self.rows.iter().map(|row| row.len()).fold(self.header.len(), usize::max)
    }

    pub fn heading(&self, column: usize) -> &'a str {
        self.header.get(column).copied().unwrap_or_default()
    }

    /// The heading, or else the column's number.
    pub fn name(&self, column: usize) -> String {
        match self.heading(column) {
            "" => format!("column {}", column + 1),
            heading => heading.to_owned(),
        }
    }

    pub fn column_named(&self, names: &[&str]) -> Option<usize> {
        self.header.iter().position(|header| names.iter().any(|name| name.eq_ignore_ascii_case(header)))
    }

    /// Neither the time nor a row number, which is a column with no header before named ones.
    pub fn is_data_column(&self, column: usize) -> bool {
        let is_row_number =
            column < self.time_column && !self.header.is_empty() && self.heading(column).is_empty();
        column != self.time_column && Some(column) != self.clock_column && !is_row_number
    }

    pub fn is_mostly(&self, column: usize, holds: impl Fn(&str) -> bool) -> bool {
        let present = self.rows.iter().map(|row| row.cell(column)).filter(|cell| !numbers::is_gap(cell));
        present.take(SAMPLE_ROWS).map(|cell| if holds(cell) { 1 } else { -1 }).sum::<i32>() > 0
    }

    pub fn holds_clocks(&self, column: usize) -> bool {
        self.is_mostly(column, |cell| times::time_of_day(cell).is_some())
    }

    pub fn time(&self, row: Row<'a>) -> Cow<'a, str> {
        let date = row.cell(self.time_column);
        self.clock_column.map_or(date.into(), |clock| format!("{date} {}", row.cell(clock)).into())
    }

    pub fn date_order(&self) -> anyhow::Result<DateOrder> {
        times::order_of(self.rows.iter().map(|row| (row.line, row.cell(self.time_column))))
    }
}
