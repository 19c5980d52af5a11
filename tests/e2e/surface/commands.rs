//! Commands, flags and their values, as `--help` gives them.

use std::process::Command;

use crate::list::{Found, REQUIRES, lines, sections};
use crate::{ALSE, stdout_of};

#[test]
fn every_command_keeps_its_flags_and_requires_nothing_new() {
    for section in sections(include_str!("v1/commands.txt")).iter().filter(|each| is_built(each.heading)) {
        let help = help_of(section.heading);
        section.assert_kept(&usage(&help).into_iter().chain(options(&help)).collect());
    }
}

#[test]
fn values_and_repeats_that_the_help_does_not_list_still_parse() {
    // Flags are parsed in order, so a bad value before `--help` is an error, and nothing is run.
    let bad = Command::new(ALSE).args(["replay", "--percentile", "p1", "--help"]).output().unwrap();
    assert!(!bad.status.success(), "--help hides a bad value, so this test shows nothing");
    for call in lines(include_str!("v1/calls.txt")).filter(|call| is_built(call)) {
        assert!(help_of(call).contains("Usage: alse"), "{call}");
    }
}

fn is_built(call: &str) -> bool {
    cfg!(feature = "learn") || !call.starts_with("alse train")
}

fn help_of(call: &str) -> String {
    // The help wraps at the terminal's width, or at this.
    stdout_of(Command::new(ALSE).args(call.split(' ').skip(1)).arg("--help").env("COLUMNS", "110"))
}

/// The positional arguments, by number since their names are free to change, and all that is required.
fn usage(help: &str) -> Found {
    let line = help.lines().find(|line| line.starts_with("Usage: ")).unwrap();
    let (mut words, mut found, mut count) = (line.split(' '), Found::new(), 0);
    while let Some(word) = words.next() {
        if word == "[--" {
            found.insert("arguments after --".to_owned());
            break;
        } else if word.starts_with("--") {
            found.insert(format!("{REQUIRES}{word}"));
            words.next();
        } else if word.starts_with(['<', '[']) && word != "[OPTIONS]" {
            count += 1;
            found.insert(format!("argument {count}"));
            found.extend(word.starts_with('<').then(|| format!("{REQUIRES}argument {count}")));
            found.extend(word.ends_with("...").then(|| format!("argument {count} repeats")));
        }
    }
    found
}

/// Each spelling as `--flag` or `--flag VALUE`, and each listed value as `--flag = value`.
fn options(help: &str) -> Found {
    let mut found = Found::new();
    for entry in entries(help) {
        let (head, _) = entry.split_once("  ").unwrap_or((&entry, ""));
        let names: Vec<_> = head.split([',', ' ']).filter(|word| word.starts_with('-')).collect();
        let value = if head.contains('<') { " VALUE" } else { "" };
        found.extend(names.iter().map(|name| format!("{name}{value}")));
        let name = names.last().unwrap_or(&"argument");
        found.extend(values(&entry).into_iter().map(|value| format!("{name} = {value}")));
    }
    found
}

/// Each flag or argument with its description, on one line.
fn entries(help: &str) -> Vec<String> {
    let mut entries: Vec<String> = Vec::new();
    for line in help.lines() {
        let (text, indent) = (line.trim(), line.len() - line.trim_start().len());
        if (2..=6).contains(&indent) && text.starts_with(['-', '<', '[']) {
            entries.push(format!("{text} "));
        } else if let Some(entry) = entries.last_mut().filter(|_| indent > 6) {
            *entry += &format!(" {text}");
        }
    }
    entries
}

fn values(entry: &str) -> Vec<String> {
    let entry = entry.split_whitespace().collect::<Vec<_>>().join(" ");
    if let Some((_, list)) = entry.split_once("[possible values: ") {
        return list.split(']').next().unwrap().split(", ").map(String::from).collect();
    }
    let (_, described) = entry.split_once("Possible values:").unwrap_or_default();
    described.split(" - ").skip(1).map(|item| item.split([':', ' ']).next().unwrap().to_owned()).collect()
}
