//! What the network is told of one class. All are shares or ratios, so it does not matter how many classes there are.

use alse_shed::engine::{Action, ClassChoices, Observation, Variant};

pub(super) const COUNT: usize = 20;
pub(super) type Features = [f32; COUNT];

const CAN_DEGRADE: usize = 4;

pub(super) fn allows(features: &Features, action: Action) -> bool {
    action != Action::Degrade || features[CAN_DEGRADE] > 0.0
}

pub(super) fn of(seen: &Observation) -> Vec<Features> {
    let steps: Vec<Variant> =
        seen.offers.iter().flat_map(ClassChoices::steps).map(|(_, form)| form).collect();
    let load_denser_than = |own: Variant| {
        seen.other_load
            + steps.iter().filter(|step| step.density() > own.density()).map(|step| step.load).sum::<f64>()
    };
    let least_load = seen.other_load
        + seen.offers.iter().map(|offer| offer.degraded.unwrap_or(offer.full).load).sum::<f64>();
    let ratio = |value: f64| (value + 0.05).ln();
    let features = |offer: &ClassChoices| {
        let own: Vec<Variant> = offer.steps().map(|(_, form)| form).collect();
        let (first, last, degraded) = (own[0], own[own.len() - 1], offer.degraded.unwrap_or(offer.full));
        let features: [f64; COUNT] = [
            ratio(seen.load()),
            ratio(least_load),
            ratio(offer.full.load),
            2.0 * offer.full.value,
            f64::from(offer.degraded.is_some()),
            (degraded.load + 1e-6) / (offer.full.load + 1e-6),
            (degraded.value + 1e-6) / (offer.full.value + 1e-6),
            ratio(first.density().min(100.0) * seen.load()),
            ratio(last.density().clamp(0.0, 100.0) * seen.load()),
            ratio(load_denser_than(first)),
            ratio(load_denser_than(first) + first.load),
            ratio(load_denser_than(last)),
            ratio(load_denser_than(last) + last.load),
            f64::from(own.len() == 2),
            f64::from(offer.action == Action::Degrade),
            f64::from(offer.action == Action::Shed),
            seen.shedding_ratio,
            seen.utilisation.min(2.0),
            seen.late.sqrt(),
            seen.other_load,
        ];
        features.map(|feature| feature as f32)
    };
    seen.offers.iter().map(features).collect()
}
