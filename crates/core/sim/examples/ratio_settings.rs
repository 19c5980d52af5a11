//! Prints what each filter and rate limit of ratio mode gains and costs, one at a time.

use std::time::Duration;

use alse_shed::rate_control::Settings;
use alse_sim::{Measure, Phase, Report, Scenario, Signal, Work};

/// Workers, mean latency and target.
type Service = (u32, f64, f64);

const FAST: Service = (16, 0.04, 0.2);
const SLOW: Service = (12, 0.6, 2.5);
const SEEDS: u64 = 10;
const CALM_FOR: f64 = 30.0;
const END: f64 = 240.0;

fn variants() -> Vec<(String, Settings)> {
    let (off, seconds) = (Settings::default(), Duration::from_secs);
    let mut all = vec![("none".to_owned(), off)];
    all.extend(
        [1, 2, 5].map(|time| (format!("smoothing {time}s"), Settings { smoothing: seconds(time), ..off })),
    );
    all.extend([2, 5].map(|time| (format!("trend {time}s"), Settings { trend: seconds(time), ..off })));
    all.extend(
        [1, 2, 5].map(|time| (format!("damping {time}s"), Settings { damping: seconds(time), ..off })),
    );
    all.extend([0.2, 0.05].map(|max_rise| (format!("max_rise {max_rise}"), Settings { max_rise, ..off })));
    all.extend([0.2, 0.05].map(|max_fall| (format!("max_fall {max_fall}"), Settings { max_fall, ..off })));
    all
}

/// The mean of `figure` over the seeds. Each load is held for its number of seconds.
fn mean(
    (workers, latency, target): Service,
    signal: Signal,
    loads: &[(f64, f64)],
    figure: impl Fn(&Report) -> f64,
) -> f64 {
    let phases =
        loads.iter().map(|&(seconds, load)| Phase::at_load(seconds, workers, &Work::around(latency), load));
    let scenario = |seed| Scenario {
        seed,
        signal: Some(signal),
        ..Scenario::new(target, phases.clone().collect::<Vec<_>>())
    };
    (1..=SEEDS).map(|seed| figure(&scenario(seed).run())).sum::<f64>() / SEEDS as f64
}

fn main() {
    let step = [(CALM_FOR, 0.5), (END - CALM_FOR, 1.5)];
    let ramp: Vec<_> = (0..48).map(|index| (5.0, 0.5 + 0.04 * f64::from(index))).collect();
    let goodput = |service @ (workers, latency, _): Service, signal, loads: &[(f64, f64)]| {
        mean(service, signal, loads, |report| report.during(CALM_FOR..END).goodput()) * latency
            / f64::from(workers)
    };
    println!(
        "| Setting | Step | Ramp | Slow signal | Noise | Outliers | Latency, fast | Latency, slow | Refused in the calm |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    for (name, settings) in variants() {
        let latency = Signal { settings, ..Signal::late_by(2.0) };
        let cpu = Signal { measure: Measure::Utilisation(0.8), ..latency };
        let untidy = Signal { noise: 0.15, outliers: 0.02, ..cpu };
        let figures = [
            goodput(FAST, cpu, &step),
            goodput(FAST, cpu, &ramp),
            goodput(FAST, Signal { delay: 5.0, window: 10.0, ..cpu }, &step),
            goodput(FAST, Signal { noise: 0.15, ..cpu }, &step),
            goodput(FAST, Signal { outliers: 0.02, ..cpu }, &step),
            goodput(FAST, latency, &step),
            goodput(SLOW, Signal { delay: 5.0, ..latency }, &step),
            mean(FAST, untidy, &[(END, 0.65)], |report| report.during(0.0..END).refused_share()),
        ];
        println!("| {name} | {} |", figures.map(|figure| format!("{figure:.3}")).join(" | "));
    }
}
