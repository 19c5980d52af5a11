//! The lines of a CSV log. A quote that is never closed costs its own row, and not those after it.

use anyhow::ensure;

use super::{Line, Skipped};
use crate::input::MAX_ROW_BYTES;
use crate::rows::Splitter;
use crate::times;

pub(super) struct Delimited {
    splitter: Splitter,
    /// The names of the fields that are wanted, with the time first, and where each is in a row.
    fields: Vec<String>,
    columns: Vec<usize>,
    width: usize,
    first_line: u64,
    /// Whether a row with too many cells is junk. A cut-off row that runs into the next can hold any number.
    is_strict: bool,
    /// The lines so far of a row that is inside quotes, and the first one's number.
    open: (String, u64),
}

impl Delimited {
    pub fn new(
        separator: u8,
        fields: Vec<String>,
        columns: Vec<usize>,
        width: usize,
        first_line: u64,
        is_strict: bool,
    ) -> Self {
        let splitter = Splitter::new(separator);
        Self { splitter, fields, columns, width, first_line, is_strict, open: Default::default() }
    }

    pub fn read(
        &mut self,
        number: u64,
        line: &str,
        cells: &mut [String],
        junk: &mut Skipped,
    ) -> anyhow::Result<Line> {
        if number < self.first_line {
            return Ok(Line::Other);
        }
        self.splitter.split(line)?;
        if !self.open.0.is_empty() && self.starts_a_row() {
            junk.add(self.open.1);
            self.open.0.clear();
        }
        if self.open.0.is_empty() && self.splitter.is_open {
            self.open = (line.to_owned(), number);
            return Ok(Line::Other);
        }
        if !self.open.0.is_empty() {
            self.open.0.push_str(line);
            ensure!(
                self.open.0.len() <= MAX_ROW_BYTES,
                "the row from line {} is over the limit of 4 MiB",
                self.open.1
            );
            if line.matches('"').count().is_multiple_of(2) {
                return Ok(Line::Other);
            }
            self.splitter.split(&std::mem::take(&mut self.open.0))?;
        }
        if self.follows_a_header() {
            return Ok(Line::Other);
        }
        // A time that is cut off may still read as another.
        if self.splitter.len < self.width && self.splitter.len == self.columns[0] + 1 {
            return Ok(Line::Junk);
        }
        if self.is_strict
            && (self.width..self.splitter.len).any(|column| !self.splitter.cell(column).is_empty())
        {
            return Ok(Line::Junk);
        }
        cells
            .iter_mut()
            .zip(&self.columns)
            .for_each(|(cell, &column)| cell.push_str(self.splitter.cell(column)));
        Ok(Line::Row)
    }

    fn starts_a_row(&self) -> bool {
        let time = self.splitter.cell(self.columns[0]);
        times::is_time(time) || (self.splitter.len == self.width && time.parse::<f64>().is_ok())
    }

    /// Each of several joined files has its own header, and its columns may differ.
    fn follows_a_header(&mut self) -> bool {
        let position = |field: &String| self.splitter.cells().position(|cell| cell == field);
        if self.splitter.cell(self.columns[0]).starts_with(|first: char| first.is_ascii_digit())
            || position(&self.fields[0]).is_none()
        {
            return false;
        }
        self.columns = self.fields.iter().map(|field| position(field).unwrap_or(usize::MAX)).collect();
        self.width = self.splitter.len;
        true
    }
}
