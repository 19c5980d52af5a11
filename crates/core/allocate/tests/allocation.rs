//! The allocator keeps to its pool whatever it is told, and shares it as promised.

use alse_allocate::{Allocator, Claim, GRANT_PERIODS, Pool, roomiest, traffic_weights};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn claim(now: u32, soon: u32) -> Claim {
    Claim { floor: 0, now, soon, max: u32::MAX, weight: 1.0 }
}

fn settled(pool: Pool, claims: &[Claim]) -> Vec<u32> {
    let mut allocator = Allocator::new(pool, claims.iter().map(|_| 0));
    (0..30).map(|_| allocator.step(claims)).last().unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn grants_in_force_never_exceed_the_pool_through_any_restarts(
        size in 1..300u32,
        periods in prop::collection::vec((any::<[(u8, u8, u8, u8); 4]>(), prop::bool::weighted(0.1)), 1..60),
    ) {
        let (mut allocator, mut issued) = (Allocator::new(Pool::new(size), [0; 4]), Vec::<Vec<u32>>::new());
        for (regions, restarts) in periods {
            if restarts {
                allocator = Allocator::new(Pool::new(size), allocator.held());
            }
            let claims = regions.map(|(floor, now, soon, weight)| Claim { floor: u32::from(floor) / 8, weight: 0.1 + f64::from(weight), ..claim(now.into(), soon.into()) });
            issued.push(allocator.step(&claims));
            let in_force = |region: usize| issued.iter().rev().take(GRANT_PERIODS + 1).map(|grants| grants[region]).max().unwrap();
            prop_assert!((0..4).map(in_force).sum::<u32>() <= size);
        }
    }
}

#[test]
fn a_shortage_goes_by_floors_and_then_by_weights() {
    let claims = [
        Claim { floor: 50, ..claim(10, 10) },
        Claim { weight: 3.0, ..claim(90, 90) },
        claim(90, 90),
        claim(2, 2),
    ];
    assert_eq!(settled(Pool::new(100), &claims), [50, 36, 12, 2]);
}

#[test]
fn a_smaller_pool_is_kept_to_at_once() {
    let mut allocator = Allocator::new(Pool::new(280), [150, 150]);
    assert_eq!(allocator.step(&[claim(150, 150); 2]), [140, 140]);
}

#[test]
fn the_reserve_is_for_demand_that_is_there_and_never_for_a_forecast() {
    let pool = Pool { reserve: 0.2, ..Pool::new(100) };
    assert_eq!(settled(pool, &[claim(10, 200)]), [80]);
    assert_eq!(settled(pool, &[claim(95, 200)]), [95]);
    assert_eq!(settled(pool, &[claim(70, 70), claim(5, 200)]), [70, 10]);
}

#[test]
fn noise_moves_no_grant_and_a_fall_is_gradual() {
    let mut allocator = Allocator::new(Pool::new(1_000), [150]);
    for need in [100, 104, 96, 103] {
        assert_eq!(allocator.step(&[claim(need, need)]), [150]);
    }
    assert_eq!([(); 2].map(|()| allocator.step(&[claim(10, 10)])[0]), [112, 84]);
    assert_eq!(allocator.step(&[claim(400, 400)]), [400]);
}

#[test]
fn load_and_new_work_are_pointed_to_where_there_is_room() {
    let claims = [claim(60, 60), claim(5, 10), Claim { max: 0, ..claim(0, 0) }];
    assert_eq!(traffic_weights(&claims, &[60, 20, 30]), [0.75, 0.25, 0.0]);
    assert_eq!([roomiest(&claims, &[60, 20, 30]), roomiest(&claims, &[60, 10, 30])], [Some(1), None]);
}
