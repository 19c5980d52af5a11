//! The forms in which a command prints its result.

pub use alse_config::text::printable as as_printable;
use alse_config::text::{is_unprintable, shortened};
use clap::ValueEnum;

/// A gate writes no longer id.
const MAX_NAME_CHARS: usize = 256;

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

/// An id, for a terminal.
pub fn as_name(id: &str) -> String {
    as_printable(&shortened(id, MAX_NAME_CHARS))
}

/// An id as a field of CSV, quoted if need be, that a spreadsheet reads as text and not as a formula, a number or a
/// date.
pub fn as_cell(id: &str) -> String {
    let name = as_name(id);
    let mut parts = name.split(';');
    let first = parts.next().unwrap_or_default();
    // In brackets, a number is a negative one.
    let is_word = first.starts_with('/') || first.trim_start_matches('(').starts_with(char::is_alphabetic);
    let mut cell = if is_word || name.is_empty() { first.to_owned() } else { format!("'{first}") };
    // Where the list separator is a semicolon, a spreadsheet starts a cell at each one. Quotes do not stop it, since
    // they are then in the middle of a cell.
    for part in parts {
        let is_formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
        cell.extend([if is_formula { ";'" } else { ";" }, part]);
    }
    if cell.contains([',', ';', '"']) { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell }
}

/// One line of JSON with the same meaning. serde_json escapes only what JSON requires, which is less than a terminal
/// obeys.
pub fn as_json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    let escaped =
        |char| if is_unprintable(char) { format!("\\u{:04x}", u32::from(char)) } else { char.into() };
    Ok(serde_json::to_string(value)?.chars().map(escaped).collect())
}
