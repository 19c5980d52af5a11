//! `alse scale --stdio`: one JSON line in, one out.

use std::io::{self, BufRead, Read, Write};

use alse_scale::{Planner, Sample, Settings};
use anyhow::{Context, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value, json};

const MAX_LINE_BYTES: u64 = 64 << 10;
/// A longer jump is believed only once the next line bears it out, or one wrong date would end all planning.
const MAX_JUMP: SignedDuration = SignedDuration::from_hours(24);

pub fn run(settings: &Settings) -> anyhow::Result<()> {
    let (mut planner, mut clock) = (Planner::new(settings.clone()), Clock::default());
    // Until the fleet's size is known, any number could be an order to shrink it.
    let mut replicas: Option<u32> = None;
    let (mut input, mut output, mut line) = (io::stdin().lock(), io::stdout().lock(), Vec::new());
    while input.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line)? > 0 {
        if line.len() as u64 > MAX_LINE_BYTES && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
        }
        let answer = match parse(&line).and_then(|sample| Ok((clock.advance(sample.time)?, sample))) {
            Ok((went_back, sample)) => {
                if went_back {
                    (planner, replicas) = (Planner::new(settings.clone()), None);
                }
                let decision = planner.decide(&sample);
                replicas = replicas.or(sample.ready).map(|_| decision.replicas);
                json!({
                    "replicas": replicas,
                    "reason": decision.reason.to_string(),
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

#[derive(Default)]
struct Clock {
    last: Option<Timestamp>,
    /// Where the line before tried to jump to.
    jump: Option<Timestamp>,
}

impl Clock {
    /// True if time has gone back, so that what was learned belongs to a wrong date.
    fn advance(&mut self, time: Timestamp) -> anyhow::Result<bool> {
        let is_near = |other: Timestamp| time.duration_since(other).abs() <= MAX_JUMP;
        let went_back = self.last.is_some_and(|last| time <= last);
        match self.last {
            Some(last) if is_near(last) => {
                ensure!(time > last, "`time` is {time}, which is not after the last, {last}")
            }
            Some(last) => ensure!(
                self.jump.replace(time).is_some_and(|jump| time > jump && is_near(jump)),
                "`time` is {time}, over a day from the last, {last}: it is accepted if the next line continues from this time"
            ),
            None => {}
        }
        *self = Self { last: Some(time), jump: None };
        Ok(went_back)
    }
}
