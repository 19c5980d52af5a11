//! Prints what ratio mode makes of a lasting 4x step, for several services and delays of the signal.

use alse_sim::{Phase, Scenario, Signal, Work};

const STEP_AT: f64 = 30.0;
const END: f64 = 330.0;
const SEEDS: u64 = 10;

fn main() {
    println!(
        "| Service | Load | Signal late by, s | Back inside the target after, s | Goodput from 20 s on | Seconds over the target from then |"
    );
    println!("|---|---|---|---|---|---|");
    for (workers, mean, target) in [(16, 0.04, 0.2), (64, 0.1, 0.4), (12, 0.6, 2.5)] {
        let (work, capacity) = (Work::around(mean), f64::from(workers) / mean);
        for (load, delay) in [(0.5, 0.0), (0.5, 2.0), (0.5, 5.0), (0.3, 5.0), (0.8, 5.0)] {
            let (mut back, mut goodput, mut over) = (0.0f64, f64::INFINITY, 0);
            for seed in 1..=SEEDS {
                let phases = [(STEP_AT, load), (END - STEP_AT, 4.0 * load)]
                    .map(|(seconds, load)| Phase::at_load(seconds, workers, &work, load));
                let report =
                    Scenario { seed, signal: Some(Signal::late_by(delay)), ..Scenario::new(target, phases) }
                        .run();
                let late = |from: f64, to: f64| report.seconds_over_target(from..to);
                back =
                    back.max(late(STEP_AT, STEP_AT + 40.0).last().map_or(0.0, |last| last + 1.0 - STEP_AT));
                goodput = goodput.min(report.during(STEP_AT + 20.0..END).goodput() / capacity);
                over = over.max(late(STEP_AT + 20.0, END).len());
            }
            println!(
                "| {workers} workers, {mean} s | {load} to {} | {delay} | {back} | {goodput:.2} | {over} |",
                4.0 * load
            );
        }
    }
}
