//! Holds a latency signal that comes seconds late.
//!
//! Past capacity, latency is the integral of the excess, and feedback alone would swing for ever. So a surge is
//! capped until the signal has caught up with it. If the target is missed, a [queue model](super::queue_model)
//! finds capacity and the backlog, which is drained. The rate then rests just under capacity, fed forward, and a
//! slow PI loop trims it and feels for more.

use std::collections::VecDeque;
use std::time::Duration;

use alse_control::{AntiWindup, Controller, Tuning};

use super::queue_model::{self, Fit, MAX_DELAY, Step};
use super::settings::{MIN_SHARE, Settings};

/// In seconds.
const HISTORY: f64 = 60.0;
const PROOF_MEMORY: f64 = 900.0;
const DRAIN_IN: f64 = 2.0;
const RELEASE_AFTER: f64 = 60.0;
const GIVE_UP_AFTER: f64 = 20.0;
/// So many requests a second may always be added to the proven rate.
const FREE_RATE: f64 = 10.0;
/// The share of capacity at which the rate first rests.
const RESTING: f64 = 0.92;
/// Where latency is aimed, from its unloaded level to the target.
const AIM: f64 = 0.12;
/// The search for more regains its full speed this many seconds after it has met a queue.
const SLOW_PROBE_FOR: f64 = 100.0;
const MIN_PROBE_SPEED: f64 = 0.15;
/// Once this much more than capacity has proved safe, the search speeds up, by this gain a second.
const OUTGROWN: f64 = 1.03;
const SEARCH_GAIN: f64 = 0.08;

#[derive(Debug, Default)]
pub(super) struct LatencyLoop {
    now: f64,
    steps: VecDeque<Step>,
    state: State,
    /// The highest rate lately that the signal has had time to vouch for.
    proven: Option<f64>,
    /// In targets: latency with no queue, and the last reading.
    unloaded: Option<f64>,
    last: f64,
    /// A level over the target that shedding was seen not to lower.
    tolerated: f64,
    delay: Option<f64>,
    /// When a resting rate last met a queue.
    edge_at: Option<f64>,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Open,
    Draining {
        since: f64,
        /// What capacity was thought to be.
        guess: f64,
        rate: f64,
    },
    Resting {
        capacity: f64,
        /// Its output, less `lift`, is the logarithm of capacity over the rate.
        trim: Box<Controller>,
        lift: f64,
        needed_at: f64,
    },
}

impl LatencyLoop {
    /// Rates are a second, and `level` is in targets. Returns the rate and burst to allow.
    pub fn step(
        &mut self,
        settings: &Settings,
        target: f64,
        dt: Duration,
        offered: f64,
        admitted: f64,
        level: Option<f64>,
    ) -> Option<(f64, f64)> {
        let seconds = dt.as_secs_f64();
        self.now += seconds;
        self.steps.push_back(Step {
            end: self.now,
            seconds,
            admitted,
            latency: level.map(|level| level * target),
        });
        self.steps.retain(|step| step.end > self.now - HISTORY);
        if let Some(level) = level {
            self.read(level, seconds);
        }
        let unloaded = self.unloaded.unwrap_or(0.5);
        let rate = match self.state {
            State::Open => {
                return self
                    .proven
                    .map(|proven| (settings.surge * proven + FREE_RATE, 0.5))
                    .filter(|cap| cap.0.is_finite());
            }
            State::Draining { .. } => self.drain(settings, target, unloaded),
            State::Resting { .. } => self.rest(dt, offered, level, unloaded),
        };
        Some((rate, target / 8.0))
    }

    fn ceiling(&self) -> f64 {
        (1.5 * self.tolerated).max(1.0)
    }

    fn read(&mut self, level: f64, seconds: f64) {
        let (before, ceiling) = (std::mem::replace(&mut self.last, level), self.ceiling());
        if matches!(self.state, State::Draining { .. }) {
            return;
        }
        // One reading a little over may be chance.
        if level > 2.0 * ceiling || level.min(before) > ceiling {
            let lately = self.rate_before(0.0, MAX_DELAY).unwrap_or(0.0);
            let guess = self.proven.map_or(lately / 2.0, |proven| proven.min(lately)).max(1.0);
            self.state = State::Draining { since: self.now, guess, rate: guess };
        } else if level <= ceiling {
            self.tolerated = if level < 1.0 { 0.0 } else { self.tolerated };
            // It follows a fall quickly, and a rise slowly, since a rise may be a queue.
            let unloaded = self.unloaded.get_or_insert(level);
            *unloaded += (level - *unloaded) * if level < *unloaded { 0.2 } else { 0.02 };
            let faded = self.proven.map(|proven| proven * (-seconds / PROOF_MEMORY).exp());
            self.proven = self.confirmed_rate().into_iter().chain(faded).reduce(f64::max);
        }
    }

    /// The rate that today's reading speaks of at the latest.
    fn confirmed_rate(&self) -> Option<f64> {
        self.rate_before(self.delay.map_or(MAX_DELAY, |delay| delay + 3.0), 5.0)
    }

    /// The mean over `span` seconds, up to `ago`.
    fn rate_before(&self, ago: f64, span: f64) -> Option<f64> {
        let steps =
            self.steps.iter().filter(|step| step.end <= self.now - ago && step.end > self.now - ago - span);
        let (sum, count) = steps.fold((0.0, 0.0), |(sum, count), step| (sum + step.admitted, count + 1.0));
        (count > 0.0).then(|| sum / count)
    }

    fn drain(&mut self, settings: &Settings, target: f64, unloaded: f64) -> f64 {
        let (ceiling, steps) = (self.ceiling(), &*self.steps.make_contiguous());
        let State::Draining { since, guess, rate } = &mut self.state else { return f64::INFINITY };
        let Fit { capacity, backlog, delay } =
            queue_model::fit(steps, *since, unloaded * target, *guess, self.delay);
        let least = MIN_SHARE * guess.min(capacity).max(MIN_SHARE * *guess);
        *rate = (RESTING * capacity - backlog / DRAIN_IN).max(least);

        let lately =
            steps.iter().filter(|step| step.end > self.now - GIVE_UP_AFTER).filter_map(|step| step.latency);
        let (low, high) = lately
            .fold((f64::INFINITY, 0.0f64), |(low, high), latency| (low.min(latency), high.max(latency)));
        let rate = *rate;
        if self.now - *since > GIVE_UP_AFTER && high < 1.5 * low && self.last > ceiling {
            (self.tolerated, self.unloaded, self.state) = (self.last, Some(self.last), State::Open);
        } else if self.last < (unloaded + ceiling) / 2.0 && backlog == 0.0 && self.now - *since >= delay {
            let trim = Box::new(Controller::new(settings.shape(trim_tuning(target * (ceiling - unloaded)))));
            (self.proven, self.delay) = (Some(RESTING * capacity), Some(delay));
            self.steps.clear();
            self.state = State::Resting { capacity, trim, lift: 0.0, needed_at: self.now };
        }
        rate
    }

    fn rest(&mut self, dt: Duration, offered: f64, level: Option<f64>, unloaded: f64) -> f64 {
        let (slack, confirmed_rate) = ((self.ceiling() - unloaded).max(0.1), self.confirmed_rate());
        let State::Resting { capacity, trim, lift, needed_at } = &mut self.state else {
            return f64::INFINITY;
        };
        // A percentile of few requests is noisy, and noise is no queue.
        let room = AIM * slack + unloaded / (*capacity * dt.as_secs_f64()).max(10.0).sqrt();
        let is_needed = offered > *capacity * RESTING * (*lift - trim.output()).exp();
        // A rate that is not reached says nothing of how much more would be safe.
        let probe_speed = self
            .edge_at
            .map_or(1.0, |then| ((self.now - then) / SLOW_PROBE_FOR).powi(2).clamp(MIN_PROBE_SPEED, 1.0));
        let error = level.map(|level| {
            ((level - unloaded) / room - 1.0).clamp(if is_needed { -probe_speed } else { 0.0 }, 4.0)
        });
        if error > Some(1.0) {
            self.edge_at = Some(self.now);
        }
        if let Some(proven) = confirmed_rate.filter(|_| error < Some(0.0) && error.is_some()) {
            *lift += SEARCH_GAIN * (proven / *capacity / OUTGROWN).ln().clamp(0.0, 0.5) * dt.as_secs_f64();
        }
        let rate = *capacity * RESTING * (*lift - trim.step(dt, error, 0.0)).exp();
        if is_needed {
            *needed_at = self.now;
        } else if self.now - *needed_at > RELEASE_AFTER {
            self.state = State::Open;
        }
        rate
    }
}

/// A rising rate overshoots by the square of the delay, so the more seconds of `slack`, the faster it may rise.
fn trim_tuning(slack: f64) -> Tuning {
    let ki = (0.012 * slack).clamp(0.001, 0.005);
    let anti_windup = AntiWindup { integral_limit: 3.0, ..AntiWindup::default() };
    Tuning { kp: 5.0 * ki, ki, min: -3.0, max: 1.0, anti_windup, ..Tuning::default() }
}
