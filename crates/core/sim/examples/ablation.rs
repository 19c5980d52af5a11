//! What each part earns: `cargo run --release -p alse-sim --example ablation -- FILE...`.
//! Figures are means over the files.

mod traces;

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use alse_forecast::{Calendar, Forecaster, Goal, Part};
use alse_sim::fleet::{Fleet, Replay, Rule};
use jiff::Timestamp;

use self::traces::{Series, by_minute, read, usual_settings};

fn main() -> Result<(), Box<dyn Error>> {
    let traces = std::env::args().skip(1).map(|path| read(&path)).collect::<Result<Vec<_>, _>>()?;
    let usual = usual_settings();
    // The planner has no trees, and they would hide what the members under them earn.
    let plain: Vec<Part> = Part::DEFAULT.into_iter().filter(|&part| part != Part::Trees).collect();
    let mut variants = vec![("defaults".to_owned(), plain.clone(), usual.clone())];
    for part in Part::ALL {
        let toggled = |parts: &[Part]| {
            Part::ALL.into_iter().filter(|other| parts.contains(other) != (*other == part)).collect()
        };
        let settings = alse_scale::Settings { parts: toggled(&usual.parts), ..usual.clone() };
        variants.push((format!("{} switched", part.name()), toggled(&plain), settings));
    }
    variants.push((
        "without reactive need".to_owned(),
        plain.clone(),
        alse_scale::Settings { reactive: false, ..usual.clone() },
    ));
    variants.push(("without fallback".to_owned(), plain, alse_scale::Settings { fallback: false, ..usual }));

    println!(
        "| Variant | Error | Quantile loss | Error a day ahead | Cost over the HPA's | QoS |\n|---|---|---|---|---|---|"
    );
    for (name, parts, settings) in variants {
        let figures: Vec<_> = traces
            .iter()
            .map(|trace| {
                [backtest(trace, &parts, 2), backtest(trace, &parts, 144), replay(trace, &settings)].concat()
            })
            .collect();
        let [error, loss, day_ahead, cost, qos] = [0, 1, 2, 4, 5]
            .map(|column| figures.iter().map(|row| row[column]).sum::<f64>() / figures.len() as f64);
        println!("| {name} | {error:.3} | {loss:.3} | {day_ahead:.3} | {cost:.3} | {qos:.4} |");
    }
    Ok(())
}

/// Error and 95% quantile loss of forecasts at 10-minute steps after the first week, over those of the last value.
fn backtest(trace: &Series, parts: &[Part], horizon: usize) -> [f64; 2] {
    let mut steps: BTreeMap<i64, Vec<f64>> = BTreeMap::new();
    trace.iter().for_each(|(time, &value)| steps.entry(time / 600).or_default().push(value));
    let means: Series = steps
        .into_iter()
        .map(|(step, values)| (step, values.iter().sum::<f64>() / values.len() as f64))
        .collect();
    let usual = alse_forecast::Settings::new(Duration::from_mins(10), horizon, Goal::Value, Calendar::utc());
    let mut forecaster = Forecaster::new(alse_forecast::Settings { parts: parts.into(), ..usual });
    let pinball = |excess: f64| (0.95 * excess).max(-0.05 * excess);
    let mut sums = [0.0; 4];
    for (index, (&step, &value)) in means.iter().enumerate() {
        let forecast = forecaster.observe(Timestamp::constant(step * 600, 0), Some(value));
        if let Some((forecast, actual)) =
            forecast.zip(means.get(&(step + horizon as i64))).filter(|_| index > 7 * 144)
        {
            let losses = [
                (actual - forecast.value).abs(),
                (actual - value).abs(),
                pinball(actual - forecaster.upper(&forecast, 0.95)),
                pinball(actual - value),
            ];
            sums.iter_mut().zip(losses).for_each(|(sum, loss)| *sum += loss);
        }
    }
    [sums[0] / sums[1], sums[2] / sums[3]]
}

/// Cost over the HPA's at equal QoS, and that QoS.
fn replay(trace: &Series, settings: &alse_scale::Settings) -> [f64; 2] {
    let (demand, replica) = by_minute(trace);
    let replay = Replay::of(&Fleet::new(replica, settings.clone()), &demand, &[Rule::Hpa]);
    let score = replay.alse.score(replay.first_scored);
    [score.replica_hours / replay.rows[0].score.replica_hours, score.qos]
}
