//! InfluxDB's annotated CSV, which is a run of tables that each have their own header.

use crate::rows::{NamedRows, Row, Rows};

pub(super) const VALUE: &str = "_value";
/// `#group`, `#datatype` and `#default` may come before the header.
const MAX_ANNOTATIONS: usize = 3;

/// None if it is another kind of table.
pub(super) fn join_tables(rows: &Rows) -> anyhow::Result<Option<NamedRows>> {
    let is_header = |row: &Row| row.cells().take(3).eq(["", "result", "table"]);
    let Some(mut header) = rows.iter().take(MAX_ANNOTATIONS + 1).find(is_header) else { return Ok(None) };
    let is_data = |row: &Row| row.cell(0).is_empty() && !is_header(row);
    // With one table its number stays a column, since `--column 2` counts it.
    let has_several = rows.iter().filter(is_data).any(|row| row.cell(2) != "0");
    let (mut joined, mut defaults) = (NamedRows::default(), None);
    for row in rows.iter() {
        if is_header(&row) {
            header = row;
        } else if row.cell(0) == "#default" {
            defaults = Some(row);
        } else if is_data(&row) {
            let has_time = header.cells().any(|name| name == "_time");
            for (column, name) in header.cells().enumerate().skip(1) {
                let is_range = has_time && ["_start", "_stop"].contains(&name);
                let cell = Some(row.cell(column)).filter(|cell| !cell.is_empty());
                if !(is_range || (has_several && name == "table")) {
                    joined.set(name, cell.or(defaults.map(|row| row.cell(column))).unwrap_or_default());
                }
            }
            joined.end_row(row.line)?;
        }
    }
    Ok(Some(joined))
}
