//! Counts and logs what could not be read or used.

use std::time::Duration;

use prometheus::IntCounter;

const MAX_TEXT_BYTES: usize = 1_024;
const LOG_AGAIN_AFTER: Duration = Duration::from_mins(1);
const LOG_ANOTHER_AFTER: Duration = Duration::from_secs(1);

/// The points or spans of a push that cannot be used, and why the first of them cannot.
#[derive(Default)]
pub(crate) struct Rejected {
    pub count: u64,
    pub reason: String,
}

impl Rejected {
    pub fn add(&mut self, count: u64, reason: impl FnOnce() -> String) {
        if self.count == 0 && count > 0 {
            self.reason = shorten(reason());
        }
        self.count += count;
    }
}

pub(crate) struct Errors {
    counter: IntCounter,
    logged: Option<(Duration, String)>,
}

impl Errors {
    pub fn new(counter: IntCounter) -> Self {
        Self { counter, logged: None }
    }

    /// Returns whether to log it. A sender that keeps failing must not fill the log.
    pub fn count(&mut self, now: Duration, count: u64, text: &str) -> bool {
        self.counter.inc_by(count);
        let is_due = self.logged.as_ref().is_none_or(|(then, logged)| {
            now >= *then + if logged == text { LOG_AGAIN_AFTER } else { LOG_ANOTHER_AFTER }
        });
        if is_due {
            self.logged = Some((now, text.to_owned()));
        }
        is_due
    }
}

/// An error may quote its input.
pub(crate) fn shorten(text: String) -> String {
    match text.len() {
        ..=MAX_TEXT_BYTES => text,
        _ => format!("{}...", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]),
    }
}
