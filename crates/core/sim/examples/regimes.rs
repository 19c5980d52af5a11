//! Prints how soon the gate flags a halving of capacity, and how often it flags nothing at all.

use alse_sim::{Phase, Scenario, Work};

const HALVES_AT: f64 = 30.4;

fn main() {
    for load in [0.3, 0.7, 3.0] {
        let at = |seconds| Phase::at_load(seconds, 20, &Work::around(0.03), load);
        let samples = |seed: u64| {
            let slower = at(20.0).with(|clients| clients.work = Work::around(0.06));
            let halved =
                if seed.is_multiple_of(2) && load > 0.5 { Phase { workers: 10, ..at(20.0) } } else { slower };
            let report = Scenario { seed, ..Scenario::new(0.3, [at(HALVES_AT), halved]) }.run();
            report.regime_shifts().find(|&time| time > HALVES_AT).map(|time| (time - HALVES_AT).ceil())
        };
        let in_time = (1..=40).filter_map(samples).filter(|&samples| samples <= 5.0).count();
        println!("At load {load}, {in_time} of 40 halvings are flagged within five samples");
    }
    let (mixed, even) = (Work { mix: vec![(0.9, 0.1), (0.1, 0.5)], sigma: 0.5 }, Work::around(0.14));
    for (name, work) in [("mixed", &mixed), ("even", &even)] {
        for (workers, target, peak) in [(4, 2.0, 1.2), (16, 2.0, 0.8), (16, 2.0, 1.2), (12, 0.8, 2.0)] {
            let alarms = Scenario::new(target, Phase::day(workers, work, peak)).run().regime_shifts().count();
            println!(
                "{workers} workers, {name} costs, a target of {target} s, a peak of {peak}: {alarms} false alarms a day"
            );
        }
    }
}
