//! Measurements that are wrong, and real changes that must not be taken for them.

use std::ops::Range;

use alse_scale::{Doubt, Planner, Sample, Scaler, Settings};
use alse_sim::corruption::{Corruption, When};
use alse_sim::fleet::{Demand, Fleet};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng, rngs::SmallRng};

use crate::{DAY, HOUR, demand, fleet, misses, most, run, sizes, wave};

const NOON: usize = 2 * DAY + 12 * HOUR;

type Fault = fn(&mut Sample);

fn times(value: &mut Option<f64>, factor: f64) {
    *value = value.map(|value| factor * value);
}

/// The minutes in which the planner doubts something.
fn doubts(demand: &Demand, mut alter: impl FnMut(usize, &mut Sample)) -> Vec<(usize, Doubt)> {
    let (mut planner, mut doubts) = (Planner::new(fleet().settings), Vec::new());
    fleet().run(demand, |minute, &(mut sample)| {
        alter(minute, &mut sample);
        let replicas = planner.decide(&sample).replicas;
        doubts.extend(planner.doubt().map(|doubt| (minute, doubt)));
        replicas
    });
    doubts
}

#[test]
fn any_half_a_percent_of_samples_or_one_signal_for_half_an_hour_costs_little() {
    let (demand, faults) = (demand(10 * DAY, 0.02, wave), Corruption::all_faults());
    let mut rng = SmallRng::seed_from_u64(1);
    for (has_cpu, sheds) in [(true, false), (true, true), (false, false), (false, true)] {
        let fleet = Fleet { sheds, ..fleet() };
        let clean = Corruption::NONE.run(&fleet, &demand, has_cpu).score(2 * DAY);
        for round in 0..8 {
            let (start, one) = (2 * DAY + rng.random_range(0..DAY), vec![*faults.choose(&mut rng).unwrap()]);
            let corruption = match round {
                0..2 => Corruption { faults: faults.clone(), when: When::NowAndThen(rng.random()) },
                2..4 => Corruption { faults: one, when: When::NowAndThen(rng.random()) },
                _ => Corruption { faults: one, when: When::During(start..start + 30) },
            };
            let score = corruption.run(&fleet, &demand, has_cpu).score(2 * DAY);
            assert!(
                score.qos > clean.qos - 0.003 && score.replica_hours < 1.05 * clean.replica_hours,
                "{has_cpu} {sheds} {corruption:?}: {score:?} against {clean:?}"
            );
        }
    }
}

#[test]
fn one_overstated_minute_neither_shrinks_the_fleet_nor_grows_it_then_or_a_week_later() {
    let demand = demand(10 * DAY, 0.02, wave);
    for (factor, has_cpu) in [(2.0, true), (2.0, false), (1e6, true), (1e6, false)] {
        let [clean, dirty] = [1.0, factor].map(|factor| {
            run(&fleet(), &demand, |minute, sample| {
                times(&mut sample.offered, if minute == NOON { factor } else { 1.0 });
                sample.cpu = sample.cpu.filter(|_| has_cpu);
            })
        });
        let least = |decisions| f64::from(sizes(decisions, NOON..NOON + HOUR).into_iter().min().unwrap());
        assert!(least(&dirty.1) > 0.95 * least(&clean.1), "{factor} {has_cpu}");
        assert!(most(&dirty.0, NOON..10 * DAY) < 1.1 * most(&clean.0, NOON..10 * DAY), "{factor} {has_cpu}");
    }
}

#[test]
fn the_wrong_measurement_is_named_for_as_long_as_it_is_wrong() {
    let (demand, wrong) = (demand(3 * DAY, 0.02, wave), NOON..NOON + 30);
    let faults: [(Doubt, Fault); 7] = [
        (Doubt::HighDemand, |sample| times(&mut sample.offered, 2.0)),
        (Doubt::LowDemand, |sample| times(&mut sample.offered, 0.5)),
        (Doubt::LowDemand, |sample| (sample.offered, sample.cpu) = (Some(0.0), None)),
        (Doubt::ReadyCount, |sample| sample.ready = Some(0)),
        (Doubt::ReadyCount, |sample| {
            times(&mut sample.offered, 2.0);
            sample.ready = sample.ready.map(|ready| 2 * ready);
        }),
        (Doubt::Latency, |sample| times(&mut sample.latency, 0.001)),
        (Doubt::Cpu, |sample| sample.cpu = Some(0.0)),
    ];
    for (doubt, fault) in faults {
        let found = doubts(&demand, |minute, sample| {
            if wrong.contains(&minute) {
                fault(sample);
            }
        });
        assert_eq!(found, wrong.clone().map(|minute| (minute, doubt)).collect::<Vec<_>>());
    }
}

#[test]
fn real_surges_and_outages_are_believed_even_with_idle_work_and_noise_in_the_cpu() {
    let factor = |minute| [1.0, 3.0, 1.0, 0.0, 1.0, 0.4, 1.0, 1.4][minute / (3 * HOUR) % 8];
    let demand = demand(3 * DAY, 0.05, |minute| wave(minute) * factor(minute));
    let mut rng = SmallRng::seed_from_u64(1);
    for (idle, noise) in [(0.0, 0.02), (0.25, 0.2)] {
        let found = doubts(&demand, |_, sample| {
            sample.cpu =
                sample.cpu.map(|cpu| (idle + (1.0 - idle) * cpu) * (1.0 + rng.random_range(-noise..noise)));
        });
        assert!(found.len() < 10, "{idle}: {found:?}");
    }
}

#[test]
fn late_answers_from_busy_cpus_grow_the_fleet_whatever_demand_says() {
    let (start, after) = (DAY, DAY + HOUR..DAY + 3 * HOUR);
    let demand = demand(after.end, 0.02, |minute| if minute < start + 5 { 1_000.0 } else { 2_000.0 });
    for reported in [Some(0.0), Some(1_000.0), None] {
        let (run, _) = run(&fleet(), &demand, |minute, sample| {
            sample.offered = if minute < start { sample.offered } else { reported };
        });
        assert!(
            misses(&run, after.clone()) < 15 && most(&run, after.clone()) < 80.0,
            "{reported:?}: {:?}",
            &run.paid[start..]
        );
    }
}

#[test]
fn demand_that_is_counted_another_way_from_then_on_is_learned_afresh() {
    let demand = demand(6 * DAY, 0.02, wave);
    let (clean, _) = run(&fleet(), &demand, |_, _| {});
    for factor in [0.1, 10.0] {
        let alter = |minute, sample: &mut Sample| {
            times(&mut sample.offered, if minute < NOON { 1.0 } else { factor })
        };
        let (changed, _) = run(&fleet(), &demand, alter);
        let (score, clean) = (changed.score(NOON), clean.score(NOON));
        assert!(
            score.qos > 0.98 && score.replica_hours < 1.2 * clean.replica_hours,
            "{factor}: {score:?} {clean:?}"
        );
        assert!(doubts(&demand, alter).iter().all(|&(minute, _)| minute < NOON + HOUR));
    }
}

#[test]
fn a_partial_answer_shrinks_nothing_then_or_the_next_day() {
    let is_partial = |minute: usize| (NOON..NOON + 2 * HOUR).contains(&minute);
    let (run, decisions) = run(&fleet(), &demand(4 * DAY, 0.02, wave), |minute, sample| {
        times(&mut sample.offered, if is_partial(minute) { 0.9 } else { 1.0 });
        sample.is_partial = is_partial(minute);
    });
    assert!(sizes(&decisions, NOON - 1..NOON + 2 * HOUR).is_sorted());
    assert!(misses(&run, NOON + DAY..NOON + DAY + 2 * HOUR) < 5);
}

#[test]
fn a_trickle_with_no_latency_is_no_gap() {
    let demand = demand(DAY + 2 * HOUR, 0.0, |minute| if minute < DAY { 1_000.0 } else { 0.01 });
    let (_, decisions) = run(&fleet(), &demand, |minute, sample| {
        sample.latency = sample.latency.filter(|_| minute < DAY || minute % 2 == 0);
    });
    assert!(decisions[DAY + 2 * HOUR - 1].replicas < decisions[DAY - 1].replicas / 3);
}

#[test]
fn a_fleet_that_is_in_use_does_not_go_to_zero_when_demand_reads_zero() {
    let demand = demand(0, 0.0, wave);
    let last_size = |from_then_on: Fault| {
        let settings = Settings { sleep_after: Some(fleet().settings.startup), ..fleet().settings };
        let mut scaler = Scaler::new(settings);
        let mut poll = |minutes: Range<usize>, alter: Fault| {
            minutes.fold(None, |_, minute| {
                let (ready, offered, latency, cpu) = (Some(1), Some(40.0), Some(0.15), Some(0.6));
                let mut sample =
                    Sample { time: demand.time(minute), ready, offered, latency, cpu, ..Sample::default() };
                alter(&mut sample);
                scaler.poll(&sample)
            })
        };
        poll(0..HOUR, |_| {});
        poll(HOUR..3 * HOUR, from_then_on).unwrap().replicas
    };
    fn idle(sample: &mut Sample) -> &mut Sample {
        (sample.offered, sample.latency, sample.cpu) = (Some(0.0), None, Some(0.01));
        sample
    }
    assert_eq!(last_size(|sample| _ = idle(sample)), 0);
    assert!(last_size(|sample| idle(sample).has_streams = true) > 0);
    assert!(last_size(|sample| idle(sample).is_partial = true) > 0);
    assert!(last_size(|sample| sample.offered = Some(0.0)) > 0);
}

#[test]
fn refusals_grow_a_fleet_whose_other_measurements_all_read_zero() {
    let demand = demand(DAY + 3 * HOUR, 0.02, |minute| if minute < DAY { 1_000.0 } else { 1_500.0 });
    let (run, decisions) = run(&Fleet { sheds: true, ..fleet() }, &demand, |minute, sample| {
        if minute >= DAY {
            (sample.offered, sample.latency, sample.cpu) = (Some(0.0), None, Some(0.0));
        }
    });
    let missed: Vec<_> = (DAY..DAY + 3 * HOUR).filter(|&minute| run.met[minute] == Some(false)).collect();
    assert!(missed.iter().all(|&minute| decisions[minute].replicas >= decisions[minute - 1].replicas));
    assert!(most(&run, DAY..DAY + 20) >= 30.0, "{:?}", &run.paid[DAY..]);
}

#[test]
fn fewer_but_dearer_requests_cause_no_second_outage_when_the_doubt_ends() {
    let (fleet, demand) =
        (fleet(), demand(DAY + 3 * HOUR, 0.02, |minute| if minute < DAY { 1_000.0 } else { 1_400.0 }));
    let (run, _) = run(&fleet, &demand, |minute, sample| {
        sample.cpu = None;
        times(&mut sample.offered, if minute < DAY { 1.0 } else { 0.4 });
    });
    assert!(misses(&run, DAY + 30..DAY + 3 * HOUR) < 5, "{:?}", &run.paid[DAY..]);
}
