//! Prints the sweep's table: `cargo run --release -p alse-sim --example sweep [CASES]`.
//! The worst cases go to standard error.

mod cases;

use alse_sim::sweep::{Case, Onset, Quirk, Service};

fn main() {
    let count = std::env::args().nth(1).map_or(1_000, |count| count.parse().expect("a number of cases"));
    let mut runs = cases::run_all((0..count).map(Case::from_seed), None);

    println!("| Kind | Services | {} |\n|---|---|---|---|---|---|---|", cases::COLUMNS);
    let row = |name: &str, wanted: &dyn Fn(&Case) -> bool| {
        let chosen: Vec<_> = runs.iter().filter(|(case, _)| wanted(case)).copied().collect();
        if chosen.iter().any(|(_, run)| run.harm.is_some()) {
            println!("| {name} | {} | {} |", chosen.len(), cases::cells(&chosen));
        }
    };
    let quirks = |case: &Case| case.quirks.iter().flatten().count();
    row("All", &|_| true);
    row("Can meet its target", &Case::can_meet_target);
    row("Tidy", &Case::is_tidy);
    for quirk in Quirk::ALL {
        row(&format!("{quirk:?} alone"), &|case| quirks(case) == 1 && case.quirk(quirk).is_some());
    }
    row("Several quirks", &|case| quirks(case) > 1);
    for service in Service::ALL {
        row(&format!("{service:?}"), &|case| case.service == service);
    }
    for onset in Onset::ALL {
        row(&format!("{onset:?}"), &|case| case.onset == onset);
    }
    row("Target under 3 means", &|case| case.target_means < 3.0);
    row("Under 4 workers", &|case| case.workers < 4);
    row("Neither, and no thrashing", &|case| {
        case.target_means >= 3.0 && case.workers >= 4 && case.service != Service::Thrashing
    });

    runs.sort_by(|(_, a), (_, b)| b.harm.unwrap_or(0.0).total_cmp(&a.harm.unwrap_or(0.0)));
    runs.iter().take(12).for_each(|run| eprintln!("Harmed most: {run:.3?}"));
    runs.sort_by(|(_, a), (_, b)| a.overload.goodput.total_cmp(&b.overload.goodput));
    runs.iter().take(12).for_each(|run| eprintln!("Served least: {run:.3?}"));
}
