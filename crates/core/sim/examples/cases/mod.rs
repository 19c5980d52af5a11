//! Runs cases of the sweep on all cores.

use std::sync::Mutex;
use std::thread;

use alse_shed::{Mechanism, Settings};
use alse_sim::Scenario;
use alse_sim::sweep::{Case, Score};

#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub overload: Score,
    /// The share that it refuses with room to spare.
    pub harm: Option<f64>,
}

pub fn run_all(cases: impl Iterator<Item = Case> + Send, without: Option<Mechanism>) -> Vec<(Case, Run)> {
    let change =
        |scenario: Scenario| Scenario { shedder: Settings { without, ..scenario.shedder }, ..scenario };
    let run = |case: Case| {
        (case, Run { overload: case.score(&change(case.overload())), harm: case.harm(&change(case.calm())) })
    };
    let cases = Mutex::new(cases);
    let work = || std::iter::from_fn(|| cases.lock().unwrap().next()).map(run).collect();
    thread::scope(|scope| {
        let workers: Vec<_> =
            (0..thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| -> Vec<(Case, Run)> { worker.join().unwrap() }).collect()
    })
}

pub const COLUMNS: &str = "Harmed | Harm, 99th percentile | Mean goodput | Held p95 | Refused afterwards";

/// Cells for [`COLUMNS`]. A service is harmed if over 0.5% of its requests are refused.
pub fn cells(runs: &[(Case, Run)]) -> String {
    let mut harms: Vec<f64> = runs.iter().filter_map(|(_, run)| run.harm).collect();
    harms.sort_by(f64::total_cmp);
    format!(
        "{} of {} | {:.2}% | {:.2} | {:.0}% | {:.1}%",
        harms.iter().filter(|&&harm| harm > 0.005).count(),
        harms.len(),
        100.0 * harms[(harms.len() * 99).div_ceil(100) - 1],
        runs.iter().map(|(_, run)| run.overload.goodput).sum::<f64>() / runs.len() as f64,
        100.0 * runs.iter().filter(|(_, run)| run.overload.tail <= 1.0).count() as f64 / runs.len() as f64,
        100.0 * runs.iter().map(|(_, run)| run.overload.refused_after).sum::<f64>() / runs.len() as f64,
    )
}
