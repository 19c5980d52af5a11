//! Notices that a saturated fleet serves no more as it grows, and finds the size that serves as much.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Settings;
use crate::sample::Reading;

/// Sizes are compared when they are this far apart, and there was room for throughput to rise by this share.
const MIN_GROWTH: f64 = 1.25;
const MIN_ROOM: f64 = 0.1;
/// Growth has not helped if it used less than this share of that room.
const FLAT: f64 = 0.25;
/// A fleet at `max` cannot try more replicas. It tries fewer if each serves under this share of what one has lately.
const UNDERUSED: f64 = 0.6;
const BEST_LOAD_KEPT_A_STEP: f64 = 0.9995;
/// Beyond a start-up time, since new replicas may be slow at first.
const CONFIRM_AFTER: Duration = Duration::from_mins(5);
/// A size is enough if it reaches this share of the plateau, over this many steps.
const ENOUGH: f64 = 0.9;
const MIN_STEPS: u32 = 3;
/// Until some size falls short, the knee is guessed at this share of the smallest that has not.
const SEARCH_STEP: f64 = 0.6;
/// Throughput is taken to grow as this power of the size, since a knee that is put too low leaves no headroom.
const SCALING: f64 = 0.85;
/// Kept over the knee, so that throughput can rise, and show it, as soon as the bottleneck clears.
const HEADROOM: f64 = 1.2;
/// Throughput that stays outside these shares of the plateau, for this long, ends it.
const FALLEN: f64 = 0.8;
const RISEN: f64 = 1.15;
/// A smaller rise may be all that the fleet can show at its size, and starts a trial.
const HINT: f64 = 1.05;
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
    throughputs: BTreeMap<u32, Throughput>,
    is_flat: bool,
    suspected_for: Duration,
    calm_for: Duration,
    /// The replicas that the last step to meet QoS needed.
    last_need: u32,
    /// The most that a replica has served of late.
    best_load: f64,
    last_serving: u32,
    plateau: Option<Plateau>,
}

#[derive(Clone, Copy, Debug)]
struct Throughput {
    mean: f64,
    steps: u32,
}

#[derive(Debug, Default)]
struct Plateau {
    throughput: f64,
    age: Duration,
    shifted_for: Duration,
    hinted_for: Duration,
    /// The throughput that last started a trial.
    last_hint: f64,
    /// At which age the next or the present trial of a larger fleet starts.
    trial_at: Duration,
}

impl Plateau {
    fn schedule_trials(&mut self, served: f64, dt: Duration, trial_lasts: Duration) {
        self.age += dt;
        let is_hint = served > HINT * self.throughput.max(self.last_hint);
        self.hinted_for = if is_hint { self.hinted_for + dt } else { Duration::ZERO };
        if self.hinted_for >= SHIFT_LASTS {
            (self.trial_at, self.last_hint) = (self.trial_at.min(self.age), served);
        }
        if self.age >= self.trial_at + trial_lasts {
            self.trial_at = self.age + self.age.min(MAX_TRIAL_INTERVAL);
        }
    }
}

impl Bottleneck {
    /// Once a step. `need` is what the reading's demand needs by the capacity curve.
    pub fn observe(&mut self, reading: &Reading, need: u32, dt: Duration, settings: &Settings) {
        self.calm_for = if reading.shed > 0.0 { Duration::ZERO } else { self.calm_for + dt };
        if reading.met_qos() {
            self.last_need = need.min(reading.ready);
        }
        if self.calm_for >= FORGET_AFTER_CALM || self.has_shifted(reading, dt) {
            *self = Self { last_need: self.last_need, best_load: self.best_load, ..Self::default() };
        }
        self.best_load *= BEST_LOAD_KEPT_A_STEP;
        self.note_load(reading, reading.ready);
        self.note_throughput(reading, 1);
        self.is_flat = self.is_flat(reading);
        let is_underused = reading.ready >= settings.max
            && !reading.is_cpu_busy()
            && reading
                .saturated_throughput()
                .is_some_and(|now| now < UNDERUSED * self.best_load * f64::from(reading.ready));
        self.suspected_for =
            if self.is_flat || is_underused { self.suspected_for + dt } else { Duration::ZERO };

        let startup = settings.paced(settings.startup);
        if let Some(plateau) = &mut self.plateau {
            plateau.schedule_trials(reading.served(), dt, 2 * startup + CONFIRM_AFTER);
        } else if self.suspected_for >= startup + CONFIRM_AFTER {
            let throughput = self.measured().map(|(_, mean)| mean).reduce(f64::max);
            // Early in an overload, the gate's search for its limit holds throughput down as well.
            self.throughputs.retain(|&size, known| {
                known.mean
                    >= (UNDERUSED * self.best_load * f64::from(size)).min(ENOUGH * throughput.unwrap_or(0.0))
            });
            self.plateau = throughput.map(|throughput| Plateau {
                throughput,
                trial_at: FIRST_TRIAL_AFTER,
                ..Plateau::default()
            });
        }
    }

    /// A fleet that grows quickly may never see a step end at its smaller size. At most `serving` replicas served.
    pub fn observe_between_steps(&mut self, reading: &Reading, serving: u32) {
        self.note_load(reading, serving);
        if serving == reading.ready {
            self.note_throughput(reading, 0);
        }
    }

    pub fn is_just_found(&self) -> bool {
        self.plateau.as_ref().is_some_and(|plateau| plateau.age.is_zero())
    }

    /// Whether `reading` may show the limit of something other than the replicas.
    pub fn is_suspected(&self, reading: &Reading) -> bool {
        self.is_flat(reading) || (self.plateau.is_some() && !reading.met_qos())
    }

    /// The most replicas that are of use, and the throughput that more do not raise. None if that is `max` or more.
    pub fn ceiling(&self, current: u32, max: u32) -> Option<(u32, f64)> {
        let Some(plateau) = &self.plateau else {
            let (_, largest) = self.throughputs.last_key_value().filter(|_| self.is_flat)?;
            return Some((current, largest.mean));
        };
        let growth = if plateau.age >= plateau.trial_at { TRIAL_GROWTH } else { 1.0 };
        let size = Some(self.useful_size(plateau)).filter(|&size| size < max)?;
        Some((max.min((growth * f64::from(size)).ceil() as u32), plateau.throughput))
    }

    fn note_load(&mut self, reading: &Reading, serving: u32) {
        // Replicas that have just been taken away did part of the work.
        let before = std::mem::replace(&mut self.last_serving, serving);
        self.best_load = self.best_load.max(reading.served() / f64::from(serving.max(before)));
    }

    fn note_throughput(&mut self, reading: &Reading, steps: u32) {
        if let Some(now) = reading.saturated_throughput() {
            let known = self.throughputs.entry(reading.ready).or_insert(Throughput { mean: now, steps: 0 });
            // Between steps a reading is too short to move a mean that steps have made.
            if steps > 0 || known.steps == 0 {
                *known = Throughput { mean: known.mean.midpoint(now), steps: known.steps + steps };
            }
        }
    }

    /// The sizes that have run for long enough to be judged, smallest first.
    fn measured(&self) -> impl Iterator<Item = (u32, f64)> {
        let measured = self.throughputs.iter().filter(|(_, throughput)| throughput.steps >= MIN_STEPS);
        measured.map(|(&size, throughput)| (size, throughput.mean))
    }

    fn is_flat(&self, reading: &Reading) -> bool {
        let smaller = self.throughputs.range(..=(f64::from(reading.ready) / MIN_GROWTH) as u32).next_back();
        let Some(((&size, before), now)) = smaller.zip(reading.saturated_throughput()) else { return false };
        let most = (before.mean * f64::from(reading.ready) / f64::from(size)).min(now + reading.shed);
        let room = most - before.mean;
        !reading.is_cpu_busy() && room >= MIN_ROOM * before.mean && now - before.mean < FLAT * room
    }

    fn useful_size(&self, plateau: &Plateau) -> u32 {
        let enough = self.smallest_at(plateau).unwrap_or(u32::MAX);
        let knee = match self.measured().take_while(|&(size, _)| size < enough).last() {
            Some((size, short)) => {
                (f64::from(size) * (plateau.throughput / short).powf(1.0 / SCALING)).min(enough.into())
            }
            None => SEARCH_STEP * f64::from(enough),
        };
        let kept = if plateau.age < STAY_READY_FOR { self.last_need } else { 0 };
        ((HEADROOM * knee).max(knee + 1.0).round() as u32).max(kept)
    }

    fn smallest_at(&self, plateau: &Plateau) -> Option<u32> {
        self.measured().find(|&(_, mean)| mean >= ENOUGH * plateau.throughput).map(|(size, _)| size)
    }

    fn has_shifted(&mut self, reading: &Reading, dt: Duration) -> bool {
        let Some(plateau) = &self.plateau else { return false };
        // A smaller fleet is expected to serve less, and a larger one may, by crowding the bottleneck.
        let sizes = self.smallest_at(plateau).unwrap_or(0)..=self.useful_size(plateau);
        let has_fallen = sizes.contains(&reading.ready)
            && reading.saturated_throughput().is_some_and(|now| now < FALLEN * plateau.throughput);
        let has_shifted = has_fallen || reading.served() > RISEN * plateau.throughput;
        self.plateau.as_mut().is_some_and(|plateau| {
            plateau.shifted_for = if has_shifted { plateau.shifted_for + dt } else { Duration::ZERO };
            plateau.shifted_for >= SHIFT_LASTS
        })
    }
}
