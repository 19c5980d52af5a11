//! Files as users have them, and the series that each must give.

mod answers;
mod credentials;
mod logs;
mod tables;

use std::io::Write;

use alse_import::{Series, Source};
use clap::{Args, Command, FromArgMatches};
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use jiff::tz::TimeZone;

/// Monday 13 January 2025 at 08:00 UTC.
const START: i64 = 1_736_755_200;

fn zone() -> TimeZone {
    TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(START + second).unwrap()
}

fn try_read(flags: &[&str], input: impl std::io::Read) -> anyhow::Result<Series> {
    let matches = Source::augment_args(Command::new("test").no_binary_name(true)).get_matches_from(flags);
    let source = Source::from_arg_matches(&matches)?;
    source.demand(&mut source.parse(input, &zone())?)
}

fn start_of(input: &[u8]) -> String {
    String::from_utf8_lossy(&input[..input.len().min(400)]).into_owned()
}

#[track_caller]
fn read(flags: &[&str], input: impl AsRef<[u8]>) -> Series {
    match try_read(flags, input.as_ref()) {
        Ok(series) => series,
        Err(error) => panic!("{error:#}\n{}", start_of(input.as_ref())),
    }
}

#[track_caller]
fn values(flags: &[&str], input: impl AsRef<[u8]>) -> Vec<f64> {
    read(flags, input).values.into_iter().map(Option::unwrap).collect()
}

#[track_caller]
fn assert_refused(flags: &[&str], input: impl AsRef<[u8]>, words: &[&str]) {
    let Err(error) = try_read(flags, input.as_ref()) else {
        panic!("it was read: {}", start_of(input.as_ref()))
    };
    let message = format!("{error:#}");
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} not all in: {message}");
}

#[track_caller]
fn assert_noted(series: &Series, words: &str) {
    assert!(series.notes.iter().any(|note| note.contains(words)), "{words:?} not in {:?}", series.notes);
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}
