//! Outlier ejection in a closed loop: seeded arrivals, each sent to the least loaded replica.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use alse_shed::outliers::{Change, Ending, OutlierDetector, Peers, Sample};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

const TARGET: Duration = Duration::from_millis(500);
const SEEDS: Range<u64> = 0..10;

type Answer = (f64, Ending);

struct Run {
    /// The second in which each request was sent, its replica, and whether it failed or missed the target.
    requests: Vec<(f64, usize, bool)>,
    changes: Vec<(f64, usize, Change)>,
    most_ejected: usize,
    /// Of all replicas, over the run.
    ejected_share: f64,
}

impl Run {
    fn share(&self, seconds: Range<f64>, counts: impl Fn(usize, bool) -> bool) -> f64 {
        let within = || self.requests.iter().filter(|request| seconds.contains(&request.0));
        within().filter(|request| counts(request.1, request.2)).count() as f64 / within().count() as f64
    }

    fn bad_share(&self, seconds: Range<f64>) -> f64 {
        self.share(seconds, |_, is_bad| is_bad)
    }
}

/// Two minutes at `rate`. `answer` is given the second and the replica, and returns the latency in seconds.
fn run(seed: u64, replicas: usize, rate: f64, answer: impl Fn(f64, usize, &mut SmallRng) -> Answer) -> Run {
    let (mut rng, mut now) = (SmallRng::seed_from_u64(seed), Duration::ZERO);
    let (mut detectors, mut in_flight) = (vec![OutlierDetector::default(); replicas], vec![0.0; replicas]);
    let mut open = BTreeMap::<Duration, (usize, Sample)>::new();
    let mut run = Run { requests: Vec::new(), changes: Vec::new(), most_ejected: 0, ejected_share: 0.0 };
    while now.as_secs() < 120 {
        now += Duration::from_secs_f64(-(1.0 - rng.random::<f64>()).ln() / rate);
        while let Some(entry) = open.first_entry().filter(|entry| *entry.key() <= now) {
            let (at, (replica, sample)) = entry.remove_entry();
            in_flight[replica] -= 1.0;
            if !detectors[replica].record_if_usual(sample) {
                let peers =
                    Peers::of(&[&detectors[..replica], &detectors[replica + 1..]].concat(), 0.5, false);
                let change = detectors[replica].record(at, sample, peers);
                run.changes.extend(change.map(|change| (at.as_secs_f64(), replica, change)));
            }
        }
        let ejected = detectors.iter().filter(|one| one.is_ejected()).count();
        run.most_ejected = run.most_ejected.max(ejected);
        run.ejected_share += ejected as f64 / (replicas as f64 * rate * 120.0);
        let replica = detectors.iter_mut().position(|one| one.take_probe(now)).unwrap_or_else(|| {
            let load = |index: &usize| (in_flight[*index] + detectors[*index].penalty(now)) as u64;
            let rotated = (0..replicas).map(|index| (index + run.requests.len()) % replicas);
            rotated.filter(|&index| !detectors[index].is_ejected()).min_by_key(load).unwrap()
        });
        let (seconds, ending) = answer(now.as_secs_f64(), replica, &mut rng);
        let latency = Duration::from_secs_f64(seconds);
        let sample = Sample { sent_at: now, latency: Some(latency), target: TARGET, ending };
        in_flight[replica] += 1.0;
        open.insert(now + latency, (replica, sample));
        run.requests.push((now.as_secs_f64(), replica, ending != Ending::Answered || latency > TARGET));
    }
    run
}

fn healthy(rng: &mut SmallRng) -> Answer {
    (rng.random_range(0.04..0.08), Ending::Answered)
}

fn failing(share: f64, rng: &mut SmallRng) -> Answer {
    if rng.random_bool(share) { (0.001, Ending::Failed) } else { healthy(rng) }
}

#[test]
fn a_replica_that_fails_is_slow_or_hangs_costs_few_requests_and_returns_when_it_is_mended() {
    let faults: [fn(&mut SmallRng) -> Answer; 5] = [
        |rng| failing(1.0, rng),
        |rng| failing(0.3, rng),
        |rng| (rng.random_range(0.7..1.5), Ending::Answered),
        |_| (2.0, Ending::Abandoned),
        |_| (0.3, Ending::Abandoned),
    ];
    for (kind, fault) in faults.into_iter().enumerate() {
        for (seed, (replicas, rate)) in SEEDS.zip([(4, 200.0), (2, 20.0), (20, 500.0)].into_iter().cycle()) {
            let is_broken = |second, replica| replica == 0 && (10.0..70.0).contains(&second);
            let run =
                run(
                    seed,
                    replicas,
                    rate,
                    |second, replica, rng| {
                        if is_broken(second, replica) { fault(rng) } else { healthy(rng) }
                    },
                );
            let (lost, share_after) =
                (run.bad_share(25.0..70.0), run.share(105.0..120.0, |replica, _| replica == 0));
            assert!(lost < 0.003 + 0.25 / rate, "fault {kind}, seed {seed}: {lost} lost");
            assert!(share_after > 0.7 / replicas as f64, "fault {kind}, seed {seed}: {share_after} after");
            assert!(run.changes.iter().all(|change| change.1 == 0));
        }
    }
}

#[test]
fn the_back_off_doubles_up_to_its_bound() {
    let run = run(0, 4, 200.0, |_, replica, rng| failing(f64::from(replica == 0), rng));
    let back_offs = [1, 2, 4, 8, 16, 30, 30, 30].map(Duration::from_secs);
    let changes: Vec<Change> = run.changes.iter().map(|change| change.2).collect();
    assert_eq!(changes, back_offs.map(|back_off| Change::Ejected { back_off }));
}

#[test]
fn what_all_replicas_share_costs_next_to_no_capacity() {
    let cases: [fn(f64, usize, &mut SmallRng) -> Answer; 9] = [
        |_, _, rng| failing(0.02, rng),
        |_, _, rng| failing(0.3, rng),
        // A database is lost for a while.
        |second, _, rng| failing(f64::from(second % 30.0 > 20.0), rng),
        // An overload.
        |second, _, rng| (healthy(rng).0 * if second % 30.0 > 20.0 { 20.0 } else { 1.0 }, Ending::Answered),
        // Reports among the pages.
        |_, _, rng| {
            if rng.random_bool(0.1) { (rng.random_range(1.0..9.0), Ending::Answered) } else { healthy(rng) }
        },
        // Clients that give up early.
        |_, _, rng| if rng.random_bool(0.5) { (0.01, Ending::Abandoned) } else { healthy(rng) },
        |_, _, rng| if rng.random_bool(0.1) { (0.3, Ending::Abandoned) } else { healthy(rng) },
        // Each pauses for a second now and then.
        |second, replica, rng| {
            let pause_left = (1.0 - (second + 3.0 * replica as f64) % 20.0).max(0.0);
            (pause_left + healthy(rng).0, Ending::Answered)
        },
        // Near the target, an older machine misses it often, but its capacity is needed.
        |_, replica, rng| {
            (rng.random_range(0.2..0.45) * if replica == 0 { 1.8 } else { 1.0 }, Ending::Answered)
        },
    ];
    for (case, answer) in cases.into_iter().enumerate() {
        let shapes = [(4, 200.0), (2, 20.0), (20, 500.0), (3, 5.0)];
        let runs = (0..40).zip(shapes.into_iter().cycle());
        let ejected = runs.map(|(seed, (replicas, rate))| run(seed, replicas, rate, answer).ejected_share);
        let mean = ejected.sum::<f64>() / 40.0;
        assert!(mean < 0.001, "case {case}: {mean} of the capacity was ejected");
    }
}

#[test]
fn at_most_half_are_ejected_and_a_broken_one_that_stays_gets_no_more_than_its_share() {
    for seed in SEEDS {
        let run =
            run(seed, 4, 200.0, |second, replica, rng| failing(f64::from(replica > 0 && second > 5.0), rng));
        assert_eq!(run.most_ejected, 2);
        assert!(run.bad_share(10.0..120.0) < 0.55, "{}", run.bad_share(10.0..120.0));
    }
}

#[test]
fn an_ejected_replica_returns_when_the_others_are_no_better() {
    let run = run(0, 2, 50.0, |second, replica, rng| failing(f64::from(replica == 0 || second > 5.0), rng));
    assert!(matches!(run.changes.last(), Some(&(second, 0, Change::Returned)) if second < 10.0));
}

/// Gives it up to a thousand answers, of which one in `failing_every` fails, until it is ejected.
fn is_ejected_among(peers: Peers, detector: &mut OutlierDetector, failing_every: u64) -> bool {
    (1..1_000).any(|index| {
        let ending = if index % failing_every == 0 { Ending::Failed } else { Ending::Answered };
        let sample = Sample { sent_at: Duration::from_secs(1), latency: None, target: TARGET, ending };
        detector.record(sample.sent_at, sample, peers).is_some()
    })
}

#[test]
fn while_capacity_is_short_only_a_replica_that_mostly_fails_is_kept_out() {
    let [calm, short] = [false, true].map(|is_short| Peers::of(&[OutlierDetector::default()], 0.5, is_short));
    for (failing_every, is_useful) in [(6, true), (1, false)] {
        let mut detector = OutlierDetector::default();
        assert!(is_ejected_among(calm, &mut detector, failing_every));
        assert_eq!(detector.recall(Duration::from_secs(1)).is_some(), is_useful);
        assert_eq!(is_ejected_among(short, &mut OutlierDetector::default(), failing_every), !is_useful);
    }
}

#[test]
fn any_share_over_zero_lets_one_replica_be_ejected_but_never_the_last() {
    for (others, max_ejected, expected) in [(2, 0.1, true), (2, 0.0, false), (0, 1.0, false)] {
        let peers = Peers::of(&vec![OutlierDetector::default(); others], max_ejected, false);
        assert_eq!(is_ejected_among(peers, &mut OutlierDetector::default(), 1), expected);
    }
}
