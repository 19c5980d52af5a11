//! `alse scale --stdio`: one JSON line in, one out.

use std::io::{self, BufRead, Read, Write};

use alse_scale::{Checkpoint, Planner, Sample, Settings};
use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::clock::Clock;

const MAX_LINE_BYTES: u64 = 64 << 10;

pub fn run(settings: &Settings) -> anyhow::Result<()> {
    let (mut planner, mut clock) = (Planner::new(settings.clone()), Clock::default());
    let mut before_jump = None;
    // Until the fleet's size is known, any number could be an order to shrink it.
    let mut replicas: Option<u32> = None;
    let (mut input, mut output, mut line) = (io::stdin().lock(), io::stdout().lock(), Vec::new());
    while input.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line)? > 0 {
        if line.len() as u64 > MAX_LINE_BYTES && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
        }
        let answer = match parse(&line).and_then(|sample| Ok((clock.advance(sample.time)?, sample))) {
            Ok((tick, sample)) => {
                if let Some(from) = tick.jumped_from
                    && let Some(new) = follow_jump(&planner, settings, &mut before_jump, from, tick.time)
                {
                    (planner, replicas) = (new, None);
                }
                let decision = planner.decide(&Sample { time: tick.time, ..sample });
                replicas = replicas.or(sample.ready).map(|_| decision.replicas);
                json!({
                    "replicas": replicas,
                    "reason": decision.reason.to_string(),
                    "doubt": planner.doubt().map(|doubt| doubt.to_string()),
                    "capacity_is_lower_bound": planner.is_capacity_a_lower_bound(),
                })
            }
            Err(error) => json!({ "replicas": replicas, "error": format!("{error:#}") }),
        };
        writeln!(output, "{answer}")?;
        line.clear();
    }
    Ok(())
}

/// A new planner, if this one knows of times that have not come yet, or an earlier one knew of those that were skipped.
fn follow_jump(
    planner: &Planner,
    settings: &Settings,
    before_jump: &mut Option<Checkpoint>,
    from: Timestamp,
    to: Timestamp,
) -> Option<Planner> {
    let memory = planner.checkpoint();
    let earlier = before_jump.replace(memory.clone()).unwrap_or_default();
    (to < from || earlier.demand().any(|(time, _)| from < time && time < to)).then(|| {
        let mut planner = Planner::new(settings.clone());
        planner.backfill(&memory.demand_until(to, &earlier));
        planner.restore_capacity(&memory);
        planner
    })
}

fn parse(line: &[u8]) -> anyhow::Result<Sample> {
    ensure!(line.len() as u64 <= MAX_LINE_BYTES, "the line is over the limit of 64 KiB");
    let (text, ..) = encoding_rs::UTF_8.decode(line);
    let fields: Map<String, Value> = serde_json::from_str(&text).context("expected one JSON object")?;
    let number = |name: &str, most: f64| match fields.get(name) {
        None | Some(Value::Null) => Ok(None),
        Some(value) => {
            let number = value.as_f64().filter(|number| (0.0..=most).contains(number));
            number
                .map(Some)
                .with_context(|| format!("`{name}` is {value}: expected null or a number from 0 to {most:e}"))
        }
    };
    let count = |name: &str| match number(name, 1e6)? {
        Some(count) if count.fract() != 0.0 => bail!("`{name}` is {count}: expected a whole number"),
        count => Ok(count.map(|count| count as u32)),
    };
    let time = fields.get("time").unwrap_or(&Value::Null);
    Ok(Sample {
        time: time
            .as_str()
            .and_then(|text| text.parse().ok())
            .with_context(|| format!("`time` is {time}: expected one such as \"2025-01-06T09:00:00Z\""))?,
        ready: count("ready")?,
        starting: count("starting")?,
        offered: number("offered_rps", 1e15)?,
        shed: number("shed_rps", 1e15)?,
        latency: number("latency_ms", 1e15)?.map(|ms| ms / 1e3),
        cpu: number("cpu", 1e3)?,
        ..Sample::default()
    })
}
