//! Prints the sweep's table: `cargo run --release -p alse-sim --example sweep [CASES]`.
//! The worst cases go to standard error.

use alse_sim::sweep::{Case, Onset, Score, Service};

fn main() {
    let cases = std::env::args().nth(1).map_or(2000, |count| count.parse().expect("a number of cases"));
    let mut runs: Vec<(Case, Score)> =
        (0..cases).map(Case::from_seed).map(|case| (case, case.run())).collect();
    runs.sort_by(|a, b| a.1.goodput.total_cmp(&b.1.goodput));

    println!(
        "| Cases | Count | Mean goodput | 5th percentile | p95 held | Refusals in time | Refused after |"
    );
    println!("|---|---|---|---|---|---|---|");
    let row = |name: &str, wanted: &dyn Fn(&Case) -> bool| {
        let scores: Vec<Score> =
            runs.iter().filter(|(case, _)| wanted(case)).map(|&(_, score)| score).collect();
        let mean = |of: fn(&Score) -> f64| scores.iter().map(of).sum::<f64>() / scores.len() as f64;
        println!(
            "| {name} | {} | {:.3} | {:.3} | {:.0}% | {:.0}% | {:.2}% |",
            scores.len(),
            mean(|score| score.goodput),
            scores.get(scores.len() / 20).map_or(f64::NAN, |score| score.goodput),
            100.0 * mean(|score| f64::from(score.tail <= 1.0)),
            100.0 * mean(|score| f64::from(score.time_to_refuse <= 0.25)),
            100.0 * mean(|score| score.refused_after),
        );
    };
    row("All", &|_| true);
    row("Target under 3 means", &|case| case.target_means < 3.0);
    row("Under 4 workers", &|case| case.workers < 4);
    let roomy = |case: &Case| case.target_means >= 3.0 && case.workers >= 4;
    row("The rest", &roomy);
    for service in Service::ALL {
        row(&format!("… {service:?}"), &|case| roomy(case) && case.service == service);
    }
    for onset in Onset::ALL {
        row(&format!("… {onset:?}"), &|case| roomy(case) && case.onset == onset);
    }
    row("… load under 1.5", &|case| roomy(case) && case.load < 1.5);
    row("… over 200 workers", &|case| roomy(case) && case.workers > 200);

    for (case, score) in runs.iter().filter(|(case, _)| roomy(case)).take(12) {
        eprintln!("{case:.3?} {score:.2?}");
    }
}
