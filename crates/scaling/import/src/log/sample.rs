//! The first rows of a file, read in each syntax that a log may have.

use super::access;
use super::time_column::{self, TIME_WORDS};
use crate::input::line_end;
use crate::names::Name;
use crate::rows::{NamedRows, Row, Rows, SEPARATORS};
use crate::table::Table;
use crate::{json_lines, numbers, times};

const SAMPLE_ROWS: usize = 2_000;
/// Of a wide table, only so many columns are searched for the time and the header.
pub(super) const SAMPLE_COLUMNS: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Access,
    Json,
    Delimited(u8),
}

pub(super) struct Sample {
    pub form: Form,
    header: Vec<String>,
    rows: Rows,
    /// Titles and the header are before it.
    pub first_line: u64,
}

impl Sample {
    pub fn json(head: &str) -> Option<Self> {
        Self::of_lines(head, Form::Json, |line, take| json_lines::for_each_field(line, &|_| true, take))
    }

    pub fn access(head: &str) -> Option<Self> {
        Self::of_lines(head, Form::Access, |line, take| {
            (access::has_request_line(line) || line.contains(" HTTP/"))
                && access::for_each_field(line, true, take)
        })
    }

    /// None unless a fair share of the lines are rows. A container's output has other lines between them.
    fn of_lines(
        head: &str,
        form: Form,
        read: impl Fn(&str, &mut dyn FnMut(&str, &str)) -> bool,
    ) -> Option<Self> {
        let (mut named, mut lines, mut rows) = (NamedRows::default(), 0, 0);
        let numbered = (1..).zip(head.split(char::from(line_end(head.as_bytes()))));
        for (number, line) in numbered.filter(|(_, line)| !line.trim().is_empty()).take(SAMPLE_ROWS) {
            lines += 1;
            if read(line, &mut |_, _| {}) {
                read(line, &mut |name, cell| named.set(name, cell));
                // With too many fields, the rows so far are the sample.
                if named.end_row(number).is_err() {
                    break;
                }
                rows += 1;
            }
        }
        (rows > 0 && 10 * rows >= lines).then_some(Self {
            form,
            header: named.header,
            rows: named.rows,
            first_line: 0,
        })
    }

    /// With the first separator that gives a column of times. The last resort is one column.
    pub fn delimited(head: &str) -> Option<Self> {
        let tries = SEPARATORS.into_iter().map(|separator| (separator, 2)).chain([(b',', 1)]);
        tries
            .filter_map(|(separator, width)| Self::split(head, separator, width))
            .find(|sample| sample.table(|_| true).is_some())
    }

    fn split(head: &str, separator: u8, min_width: usize) -> Option<Self> {
        // A row past a limit is reported when the file is read as a table.
        let rows = Rows::split(head, separator, SAMPLE_ROWS).ok()?;
        let first: Vec<Row> = rows.iter().take(60).collect();
        let is_typed = |row: &Row, column| {
            row.len() >= min_width
                && (numbers::is_number(row.cell(column)) || times::is_time(row.cell(column)))
        };
        let body = &first[first.len() / 2..];
        let width = body.iter().map(|row| row.len()).max()?.min(SAMPLE_COLUMNS);
        let is_often_typed =
            |&column: &usize| 3 * body.iter().filter(|row| is_typed(row, column)).count() >= body.len();
        let typed: Vec<usize> = (0..width).filter(is_often_typed).collect();
        let is_data =
            |row: &Row| 2 * typed.iter().filter(|&&column| is_typed(row, column)).count() > typed.len();
        let start = (0..first.len())
            .find(|&index| is_data(&first[index]) && first.get(index + 1).is_none_or(is_data))?;
        let is_header = |row: &&Row| {
            let is_heading = |&column: &usize| !row.cell(column).is_empty() && !is_typed(row, column);
            2 * typed.iter().filter(|column| is_heading(column)).count() >= typed.len().max(2)
                && !row.cells().any(|cell| cell.len() >= 10 && times::is_time(cell))
                && !row.cell(0).starts_with('#')
        };
        // Junk may lie between the header and the first rows, but seldom names a time.
        let names_time = |row: &&Row| row.cells().any(|cell| Name::new(cell).has(TIME_WORDS));
        let headers = || first[..start].iter().rev().filter(is_header);
        let header = headers().find(names_time).or(headers().next());
        let first_line = header.map_or(0, |header| header.line + 1);
        let header = header.into_iter().flat_map(|row| row.cells()).map(str::to_owned).collect();
        Some(Self { form: Form::Delimited(separator), header, rows, first_line })
    }

    /// With no time column yet.
    pub fn untimed(&self) -> Table<'_> {
        Table {
            separator: if let Form::Delimited(separator) = self.form { separator } else { b',' },
            header: self.header.iter().map(String::as_str).collect(),
            rows: self.rows.iter().filter(|row| row.line >= self.first_line).collect(),
            time_column: 0,
            clock_column: None,
        }
    }

    /// The rows that `keep` holds of. None if no column has their times.
    pub fn table(&self, keep: impl Fn(Row) -> bool) -> Option<Table<'_>> {
        let mut table = self.untimed();
        table.rows.retain(|&row| keep(row));
        (table.time_column, table.clock_column) = time_column::choose(&table)?;
        Some(table)
    }
}

/// Too small for a Unix time.
pub(super) fn is_small_number(cell: &str) -> bool {
    cell.replace(',', ".").parse().is_ok_and(|number| (0.0..3e8).contains(&number))
}
