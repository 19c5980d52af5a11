//! `alse scale --stdio`, given wrong times and wrong measurements.

use std::fs;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::site;

const DAY: i64 = 24 * 60;
const BURST: i64 = 3 * DAY + 9 * 60;

/// Four days in which demand triples from 09:00 to 10:00.
fn answers(alter: impl Fn(i64, &mut Timestamp, &mut Value)) -> Vec<Value> {
    let line = |minute: i64| {
        let mut time = Timestamp::constant(1_736_121_600, 0) + SignedDuration::from_mins(minute);
        let (offered, latency) = if minute % DAY / 60 == 9 { (2_400.0, 190) } else { (800.0, 80) };
        let mut line =
            json!({ "ready": 30, "offered_rps": offered, "latency_ms": latency, "cpu": offered / 3e3 });
        alter(minute, &mut time, &mut line);
        line["time"] = json!(time);
        format!("{line}\n")
    };
    let input = NamedTempFile::new().unwrap();
    fs::write(&input, (0..4 * DAY).map(line).collect::<String>()).unwrap();
    let flags = "scale --stdio --target-latency 200ms --timezone UTC";
    let output = site().alse().args(flags.split(' ')).stdin(input.reopen().unwrap()).output().unwrap();
    output
        .stdout
        .split_inclusive(|&byte| byte == b'\n')
        .map(|line| serde_json::from_slice(line).unwrap())
        .collect()
}

#[test]
fn a_wrong_clock_stops_planning_for_a_line_or_two_and_loses_no_season() {
    let start = 3 * DAY + 5 * 60;
    for (hours, lines) in [(12, 1), (12, 30), (-12, 30), (24 * 365, 30), (-24 * 365 * 50, 30)] {
        let answers = answers(|minute, time, _| {
            if (start..start + lines).contains(&minute) {
                *time += SignedDuration::from_hours(hours);
            }
        });
        let errors = answers.iter().filter(|answer| answer["error"].is_string()).count();
        let [calm, ahead] =
            [BURST - 120, BURST - 1].map(|minute| answers[minute as usize]["replicas"].as_u64().unwrap());
        assert!(
            errors <= 2 && calm < 15 && ahead > 25,
            "{hours} h for {lines} lines: {errors} errors, {calm}, {ahead}"
        );
    }
}

#[test]
fn a_measurement_that_is_not_believed_is_named() {
    let answers = answers(|minute, _, line| {
        if minute == 2 * DAY {
            line["offered_rps"] = json!(1e9);
        }
    });
    let doubted: Vec<_> = (0..).zip(&answers).filter(|(_, answer)| answer["doubt"].is_string()).collect();
    let [(minute, answer)] = doubted[..] else { panic!("{doubted:?}") };
    assert!(minute == 2 * DAY && answer["doubt"].as_str().unwrap().starts_with("Demand"), "{answer}");
    assert!(answer["replicas"].as_u64() < Some(15));
}
