//! A planner that is restarted from what it stored.

use alse_scale::Planner;

use crate::{DAY, HOUR, demand, fleet, misses, wave};

#[test]
fn a_restart_from_memory_meets_the_next_burst_and_one_without_does_not() {
    let burst = |minute: usize| if (9 * HOUR..10 * HOUR).contains(&(minute % DAY)) { 2_000.0 } else { 0.0 };
    let (fleet, demand) = (fleet(), demand(5 * DAY, 0.02, |minute| wave(minute) + burst(minute)));
    let restarted = |remembers: bool| {
        let mut planner = Planner::new(fleet.settings.clone());
        let run = fleet.run(&demand, |minute, sample| {
            if minute == 4 * DAY {
                let memory =
                    std::mem::replace(&mut planner, Planner::new(fleet.settings.clone())).checkpoint();
                if remembers {
                    planner.backfill(&memory.demand().collect::<Vec<_>>());
                    planner.restore_capacity(&memory);
                    assert_eq!(planner.checkpoint(), memory);
                }
            }
            planner.decide(sample).replicas
        });
        (misses(&run, 4 * DAY + 9 * HOUR..4 * DAY + 9 * HOUR + 10), run.score(4 * DAY).replica_hours)
    };
    let ((missed, cost), (missed_afresh, _)) = (restarted(true), restarted(false));
    assert!(missed <= 1 && missed_afresh >= 5, "{missed} {missed_afresh}");
    assert!(cost < 1.05 * fleet.run_alse(&demand).score(4 * DAY).replica_hours);
}
