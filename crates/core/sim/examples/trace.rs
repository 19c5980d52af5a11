//! Follows the gate through one case of the sweep: `cargo run -p alse-sim --example trace SEED`.

use alse_sim::sweep::Case;

fn main() {
    let seed = std::env::args().nth(1).and_then(|seed| seed.parse().ok()).expect("the seed of a case");
    let case = Case::from_seed(seed);
    println!(
        "{case:.3?}\n{:.3?}\n    means  limit  in flight  queued  ratio  error",
        case.score(&case.overload())
    );
    for (time, status) in case.overload().run().statuses {
        println!(
            "{:9.1} {:6} {:10} {:7} {:6.2} {:6.2}  {:?}{}",
            time / case.mean_seconds,
            status.limit,
            status.in_flight,
            status.queued,
            status.shedding_ratio,
            status.controller_error.unwrap_or(f64::NAN),
            status.limit_activity,
            if status.target_unreachable { ", target unreachable" } else { "" },
        );
    }
}
