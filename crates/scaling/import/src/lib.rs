//! Reads demand as people export it. Internal: no stability promise. `docs/reference/input-formats.md` lists what is
//! understood.

mod json;
mod numbers;
mod prometheus;
mod series;
mod table;
mod times;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use alse_config::values::{History, Url};
use anyhow::{Context, bail, ensure};
use clap::{Args, ValueEnum};
use jiff::{Timestamp, tz::TimeZone};
use serde::Deserialize;

pub use self::series::Series;

const MAX_BYTES: u64 = 64 << 20;
const DEFAULT_RANGE: Duration = Duration::from_hours(28 * 24);
const MAX_NAMES_LISTED: usize = 20;
/// Endings of names that suggest a total for each row.
const COUNT_WORDS: [&str; 5] = ["count", "minute", "/min", "hour", "rpm"];

#[derive(Args, Clone, Default, Deserialize)]
#[command(next_help_heading = "Input")]
#[serde(deny_unknown_fields, expecting = "a table such as history.file = \"requests.csv\"")]
pub struct Source {
    /// A CSV, TSV or JSON export of demand; - is standard input
    file: Option<PathBuf>,
    /// Or query this Prometheus, such as http://127.0.0.1:9090
    #[arg(long, value_name = "URL", requires = "query", conflicts_with = "file")]
    #[serde(skip)]
    prometheus: Option<Url>,
    /// The PromQL for demand, such as 'sum(rate(http_requests_total[2m]))'
    #[arg(long, value_name = "PROMQL", requires = "prometheus")]
    #[serde(skip)]
    query: Option<String>,
    /// How far back to query [default: 28d]
    #[arg(long, value_name = "TIME")]
    #[serde(skip)]
    range: Option<History>,
    #[command(flatten)]
    #[serde(skip)]
    access: prometheus::Access,
    /// The column or series that holds demand, by name or number
    #[arg(long, value_name = "NAME")]
    column: Option<String>,
    /// What the values are [default: rate, unless they look like a counter]
    #[arg(long, value_name = "KIND")]
    values: Option<Values>,
    /// How to read a date such as 01/02/2025
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// The decimal mark, for reading a number such as 1,234
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Values {
    /// Per second
    Rate,
    /// Per row
    Count,
    /// A running total
    Counter,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Decimal {
    Point,
    Comma,
}

/// One series of an export. A fault in it matters only if it is used.
struct Column {
    name: String,
    points: anyhow::Result<Vec<(Timestamp, f64)>>,
}

impl Column {
    fn is_empty(&self) -> bool {
        self.points.as_ref().is_ok_and(Vec::is_empty)
    }
}

pub struct Export {
    columns: Vec<Column>,
    /// The column that this kind of export is known to keep demand in.
    usual: Option<&'static str>,
}

impl Source {
    /// The same flags, for another file.
    pub fn with_file(&self, file: PathBuf) -> Self {
        Self { file: Some(file), prometheus: None, ..self.clone() }
    }

    pub fn is_given(&self) -> bool {
        self.file.is_some() || self.prometheus.is_some()
    }

    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// Times with no zone are taken to be in `zone`.
    pub fn read(&self, zone: &TimeZone) -> anyhow::Result<Export> {
        let (name, export) = match (&self.file, &self.prometheus, &self.query) {
            (_, Some(url), Some(query)) => (
                "Prometheus".to_owned(),
                prometheus::query(
                    url,
                    &self.access,
                    query,
                    self.range.as_ref().map_or(DEFAULT_RANGE, |range| range.0),
                ),
            ),
            (Some(path), ..) if path == Path::new("-") => {
                ("standard input".to_owned(), self.parse(io::stdin(), zone))
            }
            (Some(path), ..) => {
                (path.display().to_string(), open(path).and_then(|file| self.parse(file, zone)))
            }
            _ => bail!("no demand to read: give a file, - for standard input, or --prometheus with --query"),
        };
        let export = export.with_context(|| name.clone())?;
        ensure!(!export.columns.is_empty(), "{name}: the export holds no points");
        Ok(export)
    }

    pub fn parse(&self, reader: impl Read, zone: &TimeZone) -> anyhow::Result<Export> {
        let mut bytes = Vec::new();
        reader.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        check_size(bytes.len() as u64)?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!text.contains('\0'), "this is not a text file: export it as CSV");
        match text.trim_start().chars().next() {
            Some('{') => Ok(Export { columns: json::read(&text)?, usual: None }),
            Some(_) => table::read(&text, self, zone),
            None => bail!("it is empty"),
        }
    }

    /// Takes demand out of `export`, as a rate.
    pub fn demand(&self, export: &mut Export) -> anyhow::Result<Series> {
        let (name, points) = match (self.column.as_deref().or(export.usual), export.columns.len()) {
            (Some(wanted), _) => export.take(wanted, "--column")?,
            (None, 1) => export.take_at(0)?,
            (None, _) => bail!("there are several series: choose demand with --column\n{}", export.list()),
        };
        if self.values.is_none() && COUNT_WORDS.iter().any(|word| name.to_lowercase().ends_with(word)) {
            eprintln!(
                "Note: {name:?} is read as a rate a second. If it is a total for each row, give --values count."
            );
        }
        Series::of_demand(name, points, self.values)
    }
}

fn open(path: &Path) -> anyhow::Result<File> {
    let file = File::open(path)?;
    check_size(file.metadata()?.len())?;
    Ok(file)
}

fn check_size(bytes: u64) -> anyhow::Result<()> {
    ensure!(bytes <= MAX_BYTES, "it is over the limit of 64 MiB: export fewer series, or a step of a minute");
    Ok(())
}

type Named = (String, Vec<(Timestamp, f64)>);

impl Export {
    /// The name of the only column that has one of `words` in it.
    pub fn find(&self, words: &[&str]) -> Option<String> {
        let mut found = self
            .columns
            .iter()
            .filter(|column| words.iter().any(|word| column.name.to_lowercase().contains(word)));
        found.next().filter(|_| found.next().is_none()).map(|column| column.name.clone())
    }

    pub fn take(&mut self, wanted: &str, flag: &str) -> anyhow::Result<Named> {
        let named = |same: fn(&str, &str) -> bool| {
            self.columns.iter().position(|column| same(&column.name, wanted.trim()))
        };
        let numbered =
            || wanted.parse::<usize>().ok()?.checked_sub(1).filter(|&index| index < self.columns.len());
        let index = named(|a, b| a == b).or_else(|| named(str::eq_ignore_ascii_case)).or_else(numbered);
        self.take_at(
            index.with_context(|| format!("{flag} {wanted:?} is none of the series:\n{}", self.list()))?,
        )
    }

    fn take_at(&mut self, index: usize) -> anyhow::Result<Named> {
        let Column { name, points } = self.columns.remove(index);
        let points = points.with_context(|| format!("series {name:?}"))?;
        Ok((name, points))
    }

    fn list(&self) -> String {
        let names = (1..)
            .zip(&self.columns)
            .take(MAX_NAMES_LISTED)
            .map(|(number, column)| format!("  {number}. {:?}", column.name));
        let more =
            (self.columns.len() > MAX_NAMES_LISTED).then(|| format!("  … {} in all", self.columns.len()));
        names.chain(more).collect::<Vec<_>>().join("\n")
    }
}
