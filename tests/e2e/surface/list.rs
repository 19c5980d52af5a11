//! A pinned list: headings, each with its items indented below it. A line that starts with `#` is a comment.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use alse_testkit::TIMEOUT;
use serde_json::Value;

/// Starts an item that users must give. Such an item may go, and a new one would break them.
pub const REQUIRES: &str = "requires ";

/// The items that this build has.
pub type Found = BTreeSet<String>;

pub struct Section {
    pub heading: &'static str,
    pub items: Vec<&'static str>,
}

pub fn lines(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter(|line| !line.is_empty() && !line.trim_start().starts_with('#'))
}

pub fn sections(list: &'static str) -> Vec<Section> {
    let mut sections: Vec<Section> = Vec::new();
    for line in lines(list) {
        match line.strip_prefix("  ") {
            Some(item) => sections.last_mut().unwrap().items.push(item),
            None => sections.push(Section { heading: line, items: Vec::new() }),
        }
    }
    assert!(!sections.is_empty(), "the list is empty");
    sections
}

impl Section {
    #[track_caller]
    pub fn assert_kept(&self, found: &Found) {
        let changes = self.breaking_changes(found);
        assert!(changes.is_empty(), "{}\n  {}", self.heading, changes.join("\n  "));
    }

    /// For items that appear only once a daemon has measured something.
    pub async fn until_kept(&self, mut find: impl AsyncFnMut() -> Found) {
        let (start, mut found) = (Instant::now(), find().await);
        while !self.breaking_changes(&found).is_empty() && start.elapsed() < TIMEOUT {
            tokio::time::sleep(Duration::from_millis(50)).await;
            found = find().await;
        }
        self.assert_kept(&found);
    }

    fn breaking_changes(&self, found: &Found) -> Vec<String> {
        let missing = self.items.iter().filter(|item| !item.starts_with(REQUIRES) && !found.contains(**item));
        let required =
            found.iter().filter(|item| item.starts_with(REQUIRES) && !self.items.contains(&item.as_str()));
        missing
            .map(|item| format!("lacks {item}"))
            .chain(required.map(|item| format!("now {item}")))
            .collect()
    }
}

/// Each field as `.a.b`, `.a.b number` and `.a.b = 7`, so that a list can pin its name, its type or its value.
pub fn fields(value: &Value) -> Found {
    let mut found = Found::new();
    add_fields("", value, &mut found);
    found
}

fn add_fields(path: &str, value: &Value, found: &mut Found) {
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            items.iter().for_each(|item| add_fields(&format!("{path}[]"), item, found));
            "array"
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| add_fields(&format!("{path}.{name}"), field, found));
            "object"
        }
    };
    if !path.is_empty() {
        found.extend([path.to_owned(), format!("{path} {kind}"), format!("{path} = {value}")]);
    }
}
