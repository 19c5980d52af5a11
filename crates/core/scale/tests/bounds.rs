//! The planner keeps to its bounds whatever it is told.

use std::time::Duration;

use alse_forecast::Calendar;
use alse_scale::{Objective, Planner, Sample, Settings};
use jiff::Timestamp;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn measurement() -> impl Strategy<Value = Option<f64>> {
    let absurd = prop::sample::select(&[0.0, -1.0, 1e-300, 1e15, f64::NAN, f64::INFINITY][..]);
    weighted(0.9, prop_oneof![6 => 0.0..1.0, 6 => 0.0..5_000.0, 1 => absurd])
}

prop_compose! {
    fn sample()(
        ready in weighted(0.9, 0..80u32),
        starting in weighted(0.9, 0..10u32),
        grant in weighted(0.2, 0..80u32),
        [offered, shed, capacity, latency, cpu] in [(); 5].map(|()| measurement()),
    ) -> Sample {
        Sample { ready, starting, grant, offered, shed, capacity, latency, cpu, ..Sample::default() }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_size_is_never_under_the_minimum_or_over_the_maximum_and_the_grant(
        (min, room) in (1..20u32, 0..40u32),
        samples in prop::collection::vec((1..600u64, sample()), 1..120),
    ) {
        let objective = Objective::Latency(Duration::from_millis(200));
        let usual = Settings::new(objective, Duration::from_mins(2), Calendar::utc());
        let mut planner = Planner::new(Settings { min, max: min + room, ..usual });
        let mut time: Timestamp = "2025-03-17T00:00Z".parse().unwrap();
        for (seconds, sample) in samples {
            time += Duration::from_secs(seconds);
            let most = sample.grant.unwrap_or(u32::MAX).clamp(1, min + room);
            let size = planner.decide(&Sample { time, ..sample }).replicas;
            prop_assert!((min.min(most)..=most).contains(&size), "{size} after {sample:?}");
        }
    }
}
