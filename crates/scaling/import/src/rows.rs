//! Splits text into rows of cells, and keeps them in little more room than the text took.

use std::collections::HashMap;

use anyhow::{Context, bail, ensure};
use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use crate::input::{MAX_ROW_BYTES, line_end};

pub(crate) const SEPARATORS: [u8; 5] = *b"\t;|, ";
/// As many as a spreadsheet has.
const MAX_COLUMNS: usize = 16_384;
const MAX_ROWS: usize = 6_000_000;
/// Counted as if every row were as wide as the widest, since that is the work of reading them.
const MAX_CELLS: usize = 100_000_000;
/// A default that is copied into every row can make the cells larger than the file.
const MAX_TEXT_BYTES: usize = 256 << 20;

/// Splits one row at a time, in buffers that do not grow.
pub(crate) struct Splitter {
    reader: Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    pub len: usize,
    /// The text ended before the row did, as it does inside quotes.
    pub is_open: bool,
}

impl Splitter {
    pub fn new(separator: u8) -> Self {
        let reader = ReaderBuilder::new().delimiter(separator).build();
        Self { reader, bytes: vec![0; MAX_ROW_BYTES], ends: vec![0; MAX_COLUMNS], len: 0, is_open: false }
    }

    /// Returns how many bytes the first row of `text` takes.
    pub fn split(&mut self, text: &str) -> anyhow::Result<usize> {
        self.reader.reset();
        (self.len, self.is_open) = (0, false);
        let (mut read, mut written) = (0, 0);
        loop {
            let (bytes, ends) = (&mut self.bytes[written..], &mut self.ends[self.len..]);
            let (result, taken, put, cells) = self.reader.read_record(&text.as_bytes()[read..], bytes, ends);
            (read, written, self.len) = (read + taken, written + put, self.len + cells);
            match result {
                ReadRecordResult::InputEmpty => self.is_open = true,
                ReadRecordResult::OutputFull => bail!("the row is over the limit of 4 MiB"),
                ReadRecordResult::OutputEndsFull => bail!("the row is over the limit of {MAX_COLUMNS} cells"),
                ReadRecordResult::Record | ReadRecordResult::End => return Ok(read),
            }
        }
    }

    pub fn cell(&self, column: usize) -> &str {
        let Some(&end) = self.ends[..self.len].get(column) else { return "" };
        let start = column.checked_sub(1).map_or(0, |before| self.ends[before]);
        // Only ASCII was taken out of valid text.
        str::from_utf8(&self.bytes[start..end]).unwrap_or_default().trim().trim_matches('"')
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.len).map(|column| self.cell(column))
    }
}

#[derive(Default)]
pub(crate) struct Rows {
    text: String,
    /// For each row, where its first cell starts and then where each cell ends.
    bounds: Vec<u32>,
    /// For each row, its line and its place in `bounds`.
    rows: Vec<(u32, u32)>,
    width: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    text: &'a str,
    bounds: &'a [u32],
    pub line: u64,
}

impl Rows {
    /// The first `count` rows that are not empty.
    pub fn split(mut text: &str, separator: u8, count: usize) -> anyhow::Result<Self> {
        let (mut rows, mut splitter, mut line) = (Self::default(), Splitter::new(separator), 1);
        let end = line_end(text.as_bytes());
        let breaks = |text: &str| text.bytes().filter(|&byte| byte == end).count() as u64;
        while rows.rows.len() < count {
            let row = text.trim_start_matches(['\r', '\n']);
            if row.is_empty() {
                break;
            }
            line += breaks(&text[..text.len() - row.len()]);
            let taken = splitter.split(row).with_context(|| format!("line {line}"))?;
            if splitter.cells().any(|cell| !cell.is_empty()) {
                rows.push(line, splitter.cells())?;
            }
            line += breaks(&row[..taken]);
            text = &row[taken..];
        }
        Ok(rows)
    }

    pub fn push<'a>(&mut self, line: u64, cells: impl Iterator<Item = &'a str>) -> anyhow::Result<()> {
        let first = self.bounds.len();
        self.rows.push((line as u32, first as u32));
        self.bounds.push(self.text.len() as u32);
        for cell in cells {
            self.text.push_str(cell);
            ensure!(self.text.len() <= MAX_TEXT_BYTES, "line {line} is past the limit of 256 MiB of cells");
            self.bounds.push(self.text.len() as u32);
        }
        self.width = self.width.max(self.bounds.len() - first - 1);
        ensure!(
            self.rows.len() <= MAX_ROWS && self.rows.len() * self.width <= MAX_CELLS,
            "line {line} is past a table's limit of {MAX_ROWS} rows or {MAX_CELLS} cells"
        );
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        self.rows.iter().enumerate().map(|(index, &(line, first))| {
            let end = self.rows.get(index + 1).map_or(self.bounds.len(), |next| next.1 as usize);
            Row { text: &self.text, bounds: &self.bounds[first as usize..end], line: line.into() }
        })
    }
}

impl<'a> Row<'a> {
    pub fn len(self) -> usize {
        self.bounds.len() - 1
    }

    pub fn cell(self, column: usize) -> &'a str {
        self.bounds.get(column + 1).map_or("", |&end| &self.text[self.bounds[column] as usize..end as usize])
    }

    pub fn cells(self) -> impl Iterator<Item = &'a str> {
        (0..self.len()).map(move |column| self.cell(column))
    }
}

/// Rows that each name their own fields, under one header that has all the names.
#[derive(Default)]
pub(crate) struct NamedRows {
    pub header: Vec<String>,
    pub rows: Rows,
    columns: HashMap<String, usize>,
    next: Vec<String>,
}

impl NamedRows {
    /// Sets a cell of the next row.
    pub fn set(&mut self, name: &str, cell: &str) {
        let column = self.columns.get(name).copied().unwrap_or_else(|| {
            self.columns.insert(name.to_owned(), self.header.len());
            self.header.push(name.to_owned());
            self.header.len() - 1
        });
        self.next.resize(self.next.len().max(column + 1), String::new());
        cell.clone_into(&mut self.next[column]);
    }

    pub fn end_row(&mut self, line: u64) -> anyhow::Result<()> {
        ensure!(self.header.len() <= MAX_COLUMNS, "line {line} is past the limit of {MAX_COLUMNS} fields");
        self.rows.push(line, std::mem::take(&mut self.next).iter().map(String::as_str))
    }
}
