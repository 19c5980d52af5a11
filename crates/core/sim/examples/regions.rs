//! The pool that three regions need at equal QoS: `cargo run --release -p alse-sim --example regions -- FILE...`.

mod traces;

use std::error::Error;

use alse_allocate::Pool;
use alse_sim::fleet::{Fleet, Regions, Sharing};

const REGIONS: usize = 3;
const FIRST_SCORED: usize = 7 * 24 * 60;
/// The QoS to reach is this much under what the regions get with no bound at all.
const ALLOWED_LOSS: f64 = 0.003;
const AMPLE: u32 = 512;

fn main() -> Result<(), Box<dyn Error>> {
    println!(
        "| Trace | QoS | Fixed shares | Allocated | Saved | With reports 2 periods late | Reversals an hour |\n|---|---|---|---|---|---|---|"
    );
    for path in std::env::args().skip(1) {
        let (demand, replica) = traces::by_minute(&traces::read(&path)?);
        let fleet = Fleet { sheds: true, ..Fleet::new(replica, traces::usual_settings()) };
        let run = |sharing| Regions::around_the_world(&fleet, &demand, REGIONS, sharing, None);
        let qos = run(Sharing::Fixed(100 * AMPLE)).qos(FIRST_SCORED) - ALLOWED_LOSS;
        let smallest = |sharing: fn(u32) -> Sharing| {
            let sizes: Vec<u32> = (12..AMPLE).step_by(REGIONS).collect();
            sizes
                .get(sizes.partition_point(|&size| run(sharing(size)).qos(FIRST_SCORED) < qos))
                .copied()
                .unwrap_or(AMPLE)
        };
        let (fixed, prompt, late) = (
            smallest(Sharing::Fixed),
            smallest(|size| Sharing::Allocated(Pool::new(size), 0)),
            smallest(|size| Sharing::Allocated(Pool::new(size), 2)),
        );
        let reversals = run(Sharing::Allocated(Pool::new(late), 2)).reversals_an_hour(FIRST_SCORED);
        println!(
            "| {path} | {qos:.3} | {fixed} | {prompt} | {:.0}% | {late} | {reversals:.1} |",
            100.0 * (1.0 - f64::from(prompt) / f64::from(fixed))
        );
    }
    Ok(())
}
