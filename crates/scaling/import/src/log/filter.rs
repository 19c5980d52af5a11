//! Conditions on the cells of a row.

use crate::rows::Row;

/// Holds if any of its fields passes its test.
pub(super) struct Filter(pub Vec<(usize, Test)>);

pub(super) enum Test {
    Is(String),
    StartsWith(&'static str),
    DoesNotStartWith(&'static str),
    IsNumber,
    IsPresent,
}

impl Filter {
    pub fn new(field: usize, test: Test) -> Self {
        Self(vec![(field, test)])
    }

    pub fn holds(&self, cells: &[String]) -> bool {
        self.0.iter().any(|(field, test)| test.holds(&cells[*field]))
    }

    pub fn holds_of(&self, row: Row) -> bool {
        self.0.iter().any(|(field, test)| test.holds(row.cell(*field)))
    }

    pub fn shares_a_field(&self, other: &Self) -> bool {
        self.0.iter().any(|(own, _)| other.0.iter().any(|(field, _)| field == own))
    }

    pub fn describe(&self, fields: &[String]) -> String {
        let describe = |(field, test): &(usize, Test)| {
            let field = &fields[*field];
            match test {
                Test::Is(value) => format!("{value:?} in {field:?}"),
                Test::StartsWith(start) => format!("{start:?} in {field:?}"),
                Test::DoesNotStartWith(start) => format!("no {start:?} in {field:?}"),
                Test::IsNumber => format!("a number in {field:?}"),
                Test::IsPresent => format!("the field {field:?}"),
            }
        };
        self.0.iter().map(describe).collect::<Vec<_>>().join(" or ")
    }
}

impl Test {
    pub fn holds(&self, cell: &str) -> bool {
        match self {
            Self::Is(value) => cell == value,
            Self::StartsWith(start) => cell.starts_with(start),
            Self::DoesNotStartWith(start) => !cell.starts_with(start),
            Self::IsNumber => cell.starts_with(|first: char| first.is_ascii_digit()),
            Self::IsPresent => !cell.is_empty(),
        }
    }
}

pub(super) fn all_hold(filters: &[Filter], row: Row) -> bool {
    filters.iter().all(|filter| filter.holds_of(row))
}
