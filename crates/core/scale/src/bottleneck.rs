//! Notices that a saturated fleet serves no more as it grows, and finds the size that serves as much.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Settings;
use crate::sample::Reading;

/// Sizes are compared when they are this far apart, and there was room for throughput to rise by this share.
const MIN_GROWTH: f64 = 1.25;
const MIN_ROOM: f64 = 0.1;
/// Growth has not helped if it used less than this share of that room. At `max` there is no later growth to
/// settle a doubtful case.
const FLAT: f64 = 0.25;
const FLAT_AT_MAX: f64 = 0.5;
/// Beyond a start-up time, since new replicas may be slow at first.
const CONFIRM_AFTER: Duration = Duration::from_mins(5);
/// A size that reaches this share of the plateau is enough.
const ENOUGH: f64 = 0.9;
/// Kept over that size, so that throughput can rise, and show it, as soon as the bottleneck clears.
const HEADROOM: f64 = 1.2;
/// Throughput that stays this far from the plateau, for this long, ends it.
const SHIFT: f64 = 1.15;
const SHIFT_LASTS: Duration = Duration::from_mins(3);
const FORGET_AFTER_CALM: Duration = Duration::from_mins(15);
/// Many bottlenecks pass, and for this long the fleet stays ready for the demand that it last served.
const STAY_READY_FOR: Duration = Duration::from_hours(1);
const TRIAL_GROWTH: f64 = 1.5;
const FIRST_TRIAL_AFTER: Duration = Duration::from_mins(30);
const MAX_TRIAL_INTERVAL: Duration = Duration::from_hours(4);

/// Its durations are [paced](Settings::paced).
#[derive(Debug, Default)]
pub(crate) struct Bottleneck {
    /// Of each size that has been saturated in this overload.
    throughputs: BTreeMap<u32, f64>,
    flat_for: Duration,
    calm_for: Duration,
    /// The replicas that the last step to meet QoS needed.
    last_need: u32,
    plateau: Option<Plateau>,
}

#[derive(Debug, Default)]
struct Plateau {
    throughput: f64,
    age: Duration,
    shifted_for: Duration,
    /// At which age the next or the present trial of a larger fleet starts.
    trial_at: Duration,
}

impl Bottleneck {
    /// `need` is what the reading's demand needs by the capacity curve.
    pub fn observe(&mut self, reading: &Reading, need: u32, dt: Duration, settings: &Settings) {
        self.calm_for = if reading.shed > 0.0 { Duration::ZERO } else { self.calm_for + dt };
        if reading.met_qos() {
            self.last_need = need.min(reading.ready);
        }
        if self.calm_for >= FORGET_AFTER_CALM || reading.is_cpu_busy() || self.has_shifted(reading, dt) {
            *self = Self { last_need: self.last_need, ..Self::default() };
        }
        self.flat_for = if self.is_flat(reading, settings) { self.flat_for + dt } else { Duration::ZERO };
        self.note_throughput(reading);
        let patience = settings.paced(settings.startup) + CONFIRM_AFTER;
        if let Some(plateau) = &mut self.plateau {
            plateau.age += dt;
            if plateau.age >= plateau.trial_at + settings.paced(settings.startup) + patience {
                plateau.trial_at = plateau.age + plateau.age.min(MAX_TRIAL_INTERVAL);
            }
        } else if self.flat_for >= patience {
            let throughput = self.throughputs.values().copied().fold(0.0, f64::max);
            self.plateau = Some(Plateau { throughput, trial_at: FIRST_TRIAL_AFTER, ..Plateau::default() });
        }
    }

    /// Between steps too, since a fleet that grows quickly may never see a step end at its smaller size.
    pub fn note_throughput(&mut self, reading: &Reading) {
        if let Some(throughput) = reading.saturated_throughput() {
            let mean = self.throughputs.entry(reading.ready).or_insert(throughput);
            *mean = mean.midpoint(throughput);
        }
    }

    /// Whether `reading` may show the limit of something other than the replicas.
    pub fn is_suspected(&self, reading: &Reading, settings: &Settings) -> bool {
        self.is_flat(reading, settings) || (self.plateau.is_some() && !reading.met_qos())
    }

    /// The most replicas that are of use, and the throughput that more do not raise.
    pub fn ceiling(&self, current: u32) -> Option<(u32, f64)> {
        let Some(plateau) = &self.plateau else {
            let throughput = self.throughputs.values().copied().fold(0.0, f64::max);
            return (!self.flat_for.is_zero()).then_some((current, throughput));
        };
        let growth = if plateau.age >= plateau.trial_at { TRIAL_GROWTH } else { 1.0 };
        Some(((growth * f64::from(self.useful_size(plateau))).ceil() as u32, plateau.throughput))
    }

    fn is_flat(&self, reading: &Reading, settings: &Settings) -> bool {
        let smaller = self.throughputs.range(..=(f64::from(reading.ready) / MIN_GROWTH) as u32).next_back();
        let Some(((&size, &before), now)) = smaller.zip(reading.saturated_throughput()) else { return false };
        let room = (before * f64::from(reading.ready) / f64::from(size)).min(now + reading.shed) - before;
        let flat = if reading.ready < settings.max { FLAT } else { FLAT_AT_MAX };
        !reading.is_cpu_busy() && room >= MIN_ROOM * before && now - before < flat * room
    }

    fn useful_size(&self, plateau: &Plateau) -> u32 {
        let enough = self.smallest_at(plateau).unwrap_or(u32::MAX);
        let knee = match self.throughputs.range(..enough).next_back() {
            Some((&size, throughput)) => {
                (f64::from(size) * plateau.throughput / throughput).min(enough.into())
            }
            // No size has fallen short yet, so it searches downwards.
            None => f64::from(enough) / 2.0,
        };
        let kept = if plateau.age < STAY_READY_FOR { self.last_need } else { 0 };
        ((HEADROOM * knee).max(knee + 1.0).round() as u32).max(kept)
    }

    fn smallest_at(&self, plateau: &Plateau) -> Option<u32> {
        let mut sizes = self.throughputs.iter();
        sizes.find(|&(_, &throughput)| throughput >= ENOUGH * plateau.throughput).map(|(&size, _)| size)
    }

    fn has_shifted(&mut self, reading: &Reading, dt: Duration) -> bool {
        let Some(plateau) = &self.plateau else { return false };
        // A smaller fleet is expected to serve less, and a larger one may, by crowding the bottleneck.
        let sizes = self.smallest_at(plateau).unwrap_or(0)..=self.useful_size(plateau);
        let has_fallen = sizes.contains(&reading.ready)
            && reading.saturated_throughput().is_some_and(|now| SHIFT * now < plateau.throughput);
        let has_risen =
            reading.capacity.unwrap_or(reading.offered - reading.shed) > SHIFT * plateau.throughput;
        self.plateau.as_mut().is_some_and(|plateau| {
            plateau.shifted_for =
                if has_fallen || has_risen { plateau.shifted_for + dt } else { Duration::ZERO };
            plateau.shifted_for >= SHIFT_LASTS
        })
    }
}
