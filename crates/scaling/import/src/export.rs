//! The series of an export, and how one of them is chosen.

use anyhow::{Context, bail};
use jiff::Timestamp;

use crate::Series;

const MAX_NAMES_LISTED: usize = 20;

pub(crate) type Points = Vec<(Timestamp, f64)>;

/// One series of an export. A fault in it matters only if it is used.
pub(crate) struct Column {
    pub name: String,
    pub points: anyhow::Result<Points>,
    /// Names and values that it can be chosen by.
    pub tags: Vec<(String, String)>,
    pub notes: Vec<String>,
    /// Then `--column` and `--values` have been applied already.
    pub is_from_log: bool,
}

impl Column {
    pub fn new(name: String, points: anyhow::Result<Points>) -> Self {
        Self { name, points, tags: Vec::new(), notes: Vec::new(), is_from_log: false }
    }

    pub fn is_empty(&self) -> bool {
        self.points.as_ref().is_ok_and(Vec::is_empty)
    }

    pub fn into_series(
        self,
        make: impl FnOnce(String, Points) -> anyhow::Result<Series>,
    ) -> anyhow::Result<Series> {
        let points = self.points.with_context(|| format!("series {:?}", self.name))?;
        Ok(Series { notes: self.notes, ..make(self.name, points)? })
    }

    /// `term` is a tag's value, with or without its name and `=` in front.
    fn has_tag(&self, term: &str) -> bool {
        let (name, value) = term.split_once('=').unwrap_or_default();
        self.tags.iter().any(|(own_name, own)| {
            own.eq_ignore_ascii_case(term.trim())
                || (!name.is_empty() && own_name.eq_ignore_ascii_case(name.trim()) && own == value.trim())
        })
    }
}

pub struct Export {
    pub(crate) columns: Vec<Column>,
    /// The column that this kind of export is known to keep demand in.
    pub(crate) usual: Option<&'static str>,
}

impl Export {
    /// The name of the only column that has one of `words` in it.
    pub fn find(&self, words: &[&str]) -> Option<String> {
        let mut found = self
            .columns
            .iter()
            .filter(|column| words.iter().any(|word| column.name.to_lowercase().contains(word)));
        found.next().filter(|_| found.next().is_none()).map(|column| column.name.clone())
    }

    /// A series of anything but demand. `flag` is the one that named it.
    pub fn take(&mut self, wanted: &str, flag: &str) -> anyhow::Result<Series> {
        self.columns.remove(self.position(wanted, flag)?).into_series(Series::new)
    }

    pub(crate) fn take_demand(&mut self, wanted: Option<&str>) -> anyhow::Result<Column> {
        let index = match (wanted.or(self.usual), &self.columns[..]) {
            (_, [Column { is_from_log: true, .. }]) | (None, [_]) => 0,
            (Some(wanted), _) => self.position(wanted, "--column")?,
            (None, _) => {
                bail!("there are several series: choose demand with --column\n{}", self.list(|_| true))
            }
        };
        Ok(self.columns.remove(index))
    }

    fn position(&self, wanted: &str, flag: &str) -> anyhow::Result<usize> {
        let named = |same: fn(&str, &str) -> bool| {
            self.columns.iter().position(|column| same(&column.name, wanted.trim()))
        };
        let numbered =
            || wanted.parse::<usize>().ok()?.checked_sub(1).filter(|&index| index < self.columns.len());
        if let Some(index) =
            named(|a, b| a == b).or_else(|| named(str::eq_ignore_ascii_case)).or_else(numbered)
        {
            return Ok(index);
        }
        let fits =
            |column: &Column| column.has_tag(wanted) || wanted.split(',').all(|term| column.has_tag(term));
        let mut fitting = (0..self.columns.len()).filter(|&index| fits(&self.columns[index]));
        match (fitting.next(), fitting.next()) {
            (Some(index), None) => Ok(index),
            (Some(_), Some(_)) => {
                bail!("{flag} {wanted:?} fits several series: add a tag after a comma\n{}", self.list(fits))
            }
            (None, _) => bail!("{flag} {wanted:?} is none of the series:\n{}", self.list(|_| true)),
        }
    }

    fn list(&self, fits: impl Fn(&Column) -> bool) -> String {
        list(
            (1..)
                .zip(&self.columns)
                .filter(|(_, column)| fits(column))
                .map(|(number, column)| (number, &column.name)),
        )
    }
}

/// Names with their numbers, one on each line.
pub(crate) fn list<'a>(mut names: impl Iterator<Item = (usize, &'a String)>) -> String {
    let mut lines: Vec<String> =
        names.by_ref().take(MAX_NAMES_LISTED).map(|(number, name)| format!("  {number}. {name:?}")).collect();
    if let more @ 1.. = names.count() {
        lines.push(format!("  … {} in all", MAX_NAMES_LISTED + more));
    }
    lines.join("\n")
}
