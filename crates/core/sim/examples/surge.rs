//! Prints what a surprise 4x step costs behind the gate, under ALSE's scaler and under the HPA rule.

use alse_sim::Autoscaler;
use alse_sim::surge::{Retries, Surge};

const SEEDS: u64 = 5;

fn main() {
    println!(
        "| Start-up, s | Retries | Scaler | p95 over target | Critical served | Refusals last, s | Requests lost | Overshoot | Replica-hours |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    for startup in [30.0, 120.0] {
        for retries in [Retries::None, Retries::Marked, Retries::Unmarked] {
            for autoscaler in [Autoscaler::Alse, Autoscaler::Hpa(0.7), Autoscaler::Hpa(0.5)] {
                let mut means = [0.0; 6];
                for seed in 1..=SEEDS {
                    let report = Surge { autoscaler, startup, retries, seed }.run();

                    let after = report.during(Surge::STEP_AT..Surge::END);
                    let figures = [
                        after.tail(),
                        after.of("critical").served_share(),
                        Surge::refusals_last(&report),
                        after.lost() as f64,
                        100.0 * Surge::overshoot(&report),
                        after.replica_hours(),
                    ];
                    means.iter_mut().zip(figures).for_each(|(mean, figure)| *mean += figure / SEEDS as f64);
                }
                let [p95, critical, lasts, lost, overshoot, hours] = means;
                println!(
                    "| {startup} | {retries:?} | {autoscaler:?} | {p95:.2} | {critical:.4} | {lasts:.0} | {lost:.0} | {overshoot:.0}% | {hours:.1} |"
                );
            }
        }
    }
}
