//! Makes text that came from a file, a client or a server safe to show to a person.

/// An error may list every key that is allowed.
const MAX_LINE_CHARS: usize = 1_500;
const MAX_LINES: usize = 60;

/// Whether a terminal would obey it, hide it, or reorder the text around it.
pub fn is_unprintable(char: char) -> bool {
    char.is_control()
        || matches!(
            char,
            '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}'
        )
}

/// Keeps a terminal from obeying it.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for char in text.chars() {
        if is_unprintable(char) { shown.extend(char.escape_default()) } else { shown.push(char) }
    }
    shown
}

/// Leaves out the middle of a long text, since a message usually ends with what is wrong.
pub fn shortened(text: &str, max_chars: usize) -> String {
    let count = text.chars().count();
    if count <= max_chars {
        return text.to_owned();
    }
    let kept = max_chars / 2;
    text.chars().take(kept).chain(['…']).chain(text.chars().skip(count - kept)).collect()
}

/// A message that may quote anything, as a bounded number of printable lines of bounded length.
pub fn readable(message: &str) -> String {
    // A tab is harmless, and may be the indentation of a quoted line.
    let shown = |line| printable(&shortened(line, MAX_LINE_CHARS).replace('\t', " "));
    let mut lines = message.trim_end().lines();
    let mut kept: Vec<_> = lines.by_ref().take(MAX_LINES).map(shown).collect();
    if let left_out @ 1.. = lines.count() {
        kept.push(format!("… and {left_out} more lines"));
    }
    kept.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_keeps_its_words_and_lines_and_loses_its_power_over_a_terminal() {
        assert_eq!(readable("café\r\n\tkey\n"), "café\n key");
        assert_eq!(readable("a\x1b[2J\rb\u{9b}\u{202e}"), r"a\u{1b}[2J\rb\u{9b}\u{202e}");
    }

    #[test]
    fn a_long_message_keeps_both_ends_of_a_line_and_says_how_many_lines_are_left_out() {
        let line = readable(&format!("no tier {} exists", "é".repeat(100_000)));
        assert!(line.starts_with("no tier é") && line.ends_with("é exists") && line.len() < 4_000);
        assert!(readable(&"a\n".repeat(100)).ends_with("a\n… and 40 more lines"));
    }
}
