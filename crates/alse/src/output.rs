//! The forms in which a command prints its result.

use clap::ValueEnum;

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

/// Keeps a spreadsheet from reading an id as a formula, a number or a date.
pub fn as_cell(text: &str) -> String {
    let is_word = text.starts_with(|first: char| first.is_alphabetic() || "/(".contains(first));
    if is_word || text.is_empty() { text.to_owned() } else { format!("'{text}") }
}

/// Keeps a terminal from obeying an id.
pub fn as_printable(text: &str) -> String {
    text.chars()
        .map(|char| if char.is_control() { char.escape_default().to_string() } else { char.into() })
        .collect()
}
