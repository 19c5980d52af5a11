use alse_sim::{Phase, Scenario, Work};

use crate::{CAPACITY, MEAN, TARGET, WORKERS, at};

#[test]
fn a_halving_of_capacity_is_flagged_within_five_samples_and_protection_holds() {
    for load in [0.3, 0.7, 3.0] {
        let fewer = Phase { workers: WORKERS / 2, ..at(20.0, load) };
        let slower = at(20.0, load).with(|all| all.work = Work::around(2.0 * MEAN));
        // Losing workers that were idle changes nothing that a gate could see.
        for (seed, halved) in (1..).zip([slower, fewer].into_iter().take(if load < 0.5 { 1 } else { 2 })) {
            let report = Scenario { seed, ..Scenario::new(2.0 * TARGET, [at(30.4, load), halved]) }.run();
            let (after, shifts) = (report.during(33.0..50.0), report.regime_shifts().collect::<Vec<_>>());
            let delay = shifts.iter().find(|&&time| time > 30.4).map(|time| time - 30.4);
            assert!(delay.is_some_and(|delay| delay <= 5.0), "{shifts:?}");
            assert!(after.tail() < 1.0 && after.goodput() > 0.93 * load.min(0.5) * CAPACITY);
        }
    }
}

#[test]
fn a_day_of_rising_and_falling_traffic_raises_no_alarm() {
    let work = Work { mix: vec![(0.9, 0.1), (0.1, 0.5)], sigma: 0.5 };
    let report = Scenario::new(2.0, Phase::day(4, &work, 1.2)).run();
    assert!(report.during(43_000.0..44_000.0).refused_share() > 0.1, "its peak is an overload");
    assert_eq!(report.regime_shifts().next(), None);
}
