//! A column that gives the unit of each row's value.

use super::Table;
use crate::rows::Row;
use crate::units::{self, Quantity};
use crate::{Source, Values};

const HEADERS: [&str; 4] = ["unit", "units", "_unit", "uom"];

/// The column if it is to be applied to `rows`, and a note if it changes their values or might have.
pub(super) fn find(
    table: &Table,
    rows: &[Row],
    value_columns: usize,
    source: &Source,
) -> (Option<usize>, Option<String>) {
    let Some(column) = table.column_named(&HEADERS) else { return (None, None) };
    let mut cells = rows.iter().map(|row| row.cell(column));
    let is_neutral = |cell: &str| units::parse(&spelled(cell), true).is_some_and(|unit| unit.factor == 1.0);
    let Some(example) = cells.clone().find(|cell| !is_neutral(cell)) else { return (None, None) };
    // Only a rate is surely a unit of measure: `B` may be a part of a business. A total is divided by its own step.
    let is_applied = value_columns == 1
        && matches!(source.values, None | Some(Values::Rate))
        && cells.any(|cell| is_rate(&spelled(cell)) && !is_neutral(cell));
    let name = table.name(column);
    let note = if is_applied {
        format!("The values are converted to a rate a second by the column {name:?}, which has {example:?}.")
    } else {
        format!("The column {name:?} has {example:?}, which is not applied to the values.")
    };
    (is_applied.then_some(column), Some(note))
}

/// As it would be written after a number.
pub(super) fn spelled(cell: &str) -> String {
    cell.replace(" per ", "/")
}

fn is_rate(text: &str) -> bool {
    let is_counted = |quantity| matches!(quantity, Quantity::Things | Quantity::Bytes | Quantity::Bits);
    (text.contains('/') || text.to_lowercase().ends_with("pm") || text.to_lowercase().ends_with("ps"))
        && units::parse(text, true).and_then(|unit| unit.quantity).is_some_and(is_counted)
}
