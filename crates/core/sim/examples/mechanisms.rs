//! Prints what each part of the gate earns, by switching it off: `cargo run --release -p alse-sim --example mechanisms`.

mod cases;

use alse_shed::{Mechanism, Priority};
use alse_sim::sweep::Case;
use alse_sim::{Clients, Phase, Scenario, Work};

const MEAN: f64 = 0.03;
const TARGET: f64 = 0.25;

fn clients(name: &'static str, endpoint: u64, rate: f64, mean: f64) -> Clients {
    Clients { endpoint, ..Clients::new(name, rate, Work::around(mean)) }
}

/// Situations that the sweep does not draw. Each is scored by the share of `scored` that is served in its second phase.
fn situations() -> [(&'static str, Scenario, f64); 5] {
    let phase = |seconds, workers, clients: &[Clients]| Phase { seconds, workers, clients: clients.into() };
    let (usual, reviews) = (clients("scored", 0, 100.0, MEAN), |mean| clients("reviews", 1, 10.0, mean));
    let stuck =
        [phase(10.0, 16, &[usual.clone(), reviews(MEAN)]), phase(60.0, 16, &[usual.clone(), reviews(8.0)])];
    let slower = [
        phase(10.0, 2_000, &[clients("scored", 0, 300.0, MEAN)]),
        phase(10.0, 2_000, &[clients("scored", 0, 300.0, 1.0)]),
    ];
    let mix =
        |quick, costly| [clients("scored", 0, quick, MEAN / 6.0), clients("scored", 1, costly, 3.0 * MEAN)];
    let shifting = [phase(10.0, 24, &mix(1_000.0, 10.0)), phase(10.0, 24, &mix(100.0, 600.0))];
    let critical = Clients { priority: Priority::Critical, ..clients("scored", 0, 40.0, MEAN) };
    let flood = [
        phase(10.0, 3, std::slice::from_ref(&critical)),
        phase(30.0, 3, &[critical, clients("rest", 0, 300.0, MEAN)]),
    ];
    let shared = |seconds, rate| {
        phase(seconds, 1, &[Clients { wait: Some(Work::around(0.02)), ..clients("scored", 0, rate, 0.008) }])
    };
    let gates = Scenario { gates: 8, ..Scenario::new(TARGET, [shared(10.0, 60.0), shared(30.0, 375.0)]) };
    [
        ("Beside stuck calls", Scenario::new(TARGET, stuck), TARGET),
        ("After a slowdown", Scenario::new(TARGET, slower), 2.0),
        ("In a new mix", Scenario::new(TARGET, shifting), TARGET),
        ("Critical", Scenario::new(TARGET / 2.0, flood), TARGET / 2.0),
        ("Eight gates", gates, TARGET),
    ]
}

fn main() {
    let situations = situations();
    let names: Vec<&str> = situations.iter().map(|(name, ..)| *name).collect();
    println!("| Without | {} | {} |\n|{}", cases::COLUMNS, names.join(" | "), "---|".repeat(6 + names.len()));
    let is_quick = |case: &Case| f64::from(case.workers) * case.load < 200.0;
    let quick: Vec<Case> = (0..)
        .map(Case::from_seed)
        .filter(|case| is_quick(case) && case.can_meet_target())
        .take(120)
        .collect();
    for without in [None].into_iter().chain(Mechanism::ALL.map(Some)) {
        let served = situations.iter().map(|(_, scenario, within)| {
            let share = |seed| {
                let mut scenario = Scenario { seed, ..scenario.clone() };
                scenario.shedder.without = without;
                scenario.run().during(10.0..f64::INFINITY).of("scored").goodput_share_within(*within)
            };
            format!("{:.3}", (1..=10).map(share).sum::<f64>() / 10.0)
        });
        let name = without.map_or("Nothing".to_owned(), |mechanism| format!("{mechanism:?}"));
        let served: Vec<String> = served.collect();
        println!(
            "| {name} | {} | {} |",
            cases::cells(&cases::run_all(quick.iter().copied(), without)),
            served.join(" | ")
        );
    }
}
