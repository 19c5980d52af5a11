//! Each network learns a small problem whose answer is known.

use std::sync::Arc;

use alse_forecast::window::{FIXED, HORIZON, PRESENT, WINDOW};
use alse_forecast::{Example, Part};
use alse_learn::dqn::Trainer;
use alse_learn::forecasters::Model;
use alse_shed::engine::{Action, ClassChoices, Engine, Observation, Variant};

/// The season's coming move, less half of the last value's, and only the size of that.
fn example(rng: &mut fastrand::Rng) -> Example {
    let mut input = [0.0; 2 * WINDOW + FIXED];
    let (season, last) = (4.0 * rng.f32() - 2.0, 4.0 * rng.f32() - 2.0);
    (input[WINDOW + HORIZON], input[PRESENT - 1]) = (season, last);
    Example { input: input.into(), outcome: season.abs() - 0.5 * last, weight: 1.0 }
}

fn error_after_training(part: Part) -> f32 {
    let (model, rng) = (Arc::new(Model::new(part, 1)), &mut fastrand::Rng::with_seed(1));
    let mut series = [(); 2].map(|()| (model.shared().make)());
    (0..500).for_each(|_| series[0].learn(example(rng)));
    assert_eq!(series[1].predict(&example(rng).input), None);
    (0..70).for_each(|_| model.train_batch(2.0).unwrap());
    assert_eq!(series[1].predict(&[f32::NAN; 2 * WINDOW + FIXED]).filter(|value| !value.is_finite()), None);
    (0..100)
        .map(|_| example(rng))
        .map(|Example { input, outcome, .. }| (series[1].predict(&input).unwrap() - outcome).abs() / 100.0)
        .sum()
}

#[test]
fn each_forecaster_learns_from_one_series_what_no_line_fits_and_serves_another() {
    // The best line is off by 0.5. The perceptron is blinded to a quarter of its inputs as it learns, which costs it here.
    for part in Part::NETWORKS {
        let error = error_after_training(part);
        assert!(error < if part == Part::Perceptron { 0.35 } else { 0.15 }, "{part:?}: {error}");
    }
}

/// Two classes that each fill the service, of which `dear` is worth nine times the other.
fn observation(dear: usize, reward: f64) -> Observation {
    let offer = |class| ClassChoices {
        full: Variant { load: 1.0, value: if class == dear { 0.9 } else { 0.1 } },
        degraded: None,
        action: Action::Serve,
    };
    Observation {
        offers: vec![offer(0), offer(1)],
        other_load: 0.0,
        reward,
        late: 0.0,
        shedding_ratio: 0.5,
        utilisation: 1.0,
    }
}

#[test]
fn the_dqn_learns_to_shed_the_cheaper_class_and_declines_what_it_has_not_seen() {
    let (mut trainer, mut rng, mut reward) =
        (Trainer::new(1, Vec::new()).unwrap(), fastrand::Rng::with_seed(1), 0.0);
    for episode in 0..15 {
        for _ in 0..40 {
            let seen = observation(rng.usize(..2), reward);
            let served = seen
                .offers
                .iter()
                .zip(trainer.choose(&seen).unwrap())
                .filter(|&(_, action)| action == Action::Serve);
            let values: Vec<f64> = served.map(|(offer, _)| offer.full.value).collect();
            reward = values.iter().sum::<f64>() / values.len().max(1) as f64;
        }
        trainer.review(20, f64::from(episode) / 15.0).unwrap();
    }
    let mut policy = trainer.finish().unwrap();
    assert_eq!(
        [0, 1].map(|dear| policy.choose(&observation(dear, 0.0)).unwrap()),
        [[Action::Serve, Action::Shed], [Action::Shed, Action::Serve]]
    );
    for other_load in [3.0, f64::NAN] {
        assert_eq!(policy.choose(&Observation { other_load, ..observation(0, 0.0) }), None);
    }
}
