//! A gate's feedback loops, and what they do at each tick. They live behind its lock.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use alse_control::relative_error;

use crate::contention::{Conditions, Contention, Throttle};
use crate::limit::{LATENCY_AFTER_CUT, Limiter, Observation};
use crate::meter::{Meter, RecentMean};
use crate::regime::{Change, Regime};
use crate::slots::Slots;
use crate::strain::Strain;
use crate::{Memory, Settings, Status, Waiter};

/// The requests over which the mean slot time is taken.
const HOLD_MEMORY: f64 = 64.0;
/// In targets: how long a ceiling counts as binding after it last did, and how much of a pace can be saved up.
const CEILING_MEMORY: u32 = 5;
const SAVED_PACE: f64 = 0.1;
/// How much longer it is reported, so that an alert does not flicker.
const CEILING_SHOWN: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct Loops<W> {
    pub contention: Contention<W>,
    pub strain: Strain,
    pub stage: u32,
    /// Admissions a second, if something behind the service can take no more.
    pub pace: Option<f64>,
    /// When the pace last kept a request waiting.
    pub held_back_at: Option<Duration>,
    pub last_tick: Duration,
    limiter: Limiter,
    regime: Regime,
    regime_shifts: u64,
    hold: RecentMean,
    /// The part of a pass that the pace has earned.
    earned: f64,
    ceiling_binds_until: Duration,
    last_in_flight: u32,
    /// The ratio that signals call for.
    throttled: f64,
}

impl<W: Waiter> Loops<W> {
    pub fn new(settings: &Settings) -> Self {
        Self {
            contention: Contention::new(settings.target),
            strain: Strain::new(settings.target.latency),
            stage: 0,
            pace: None,
            held_back_at: None,
            last_tick: Duration::ZERO,
            limiter: Limiter::new(settings),
            regime: Regime::default(),
            regime_shifts: 0,
            hold: RecentMean::over(HOLD_MEMORY),
            earned: 0.0,
            ceiling_binds_until: Duration::ZERO,
            last_in_flight: 0,
            throttled: 0.0,
        }
    }

    pub fn limit(&self) -> u32 {
        self.limiter.limit()
    }

    /// Keeps the limit, the queue and the shed ratio, so that protection does not lapse.
    pub fn reconfigure(&mut self, old: &Settings, new: &Settings, in_flight: u32) {
        if (old.target, old.observe, old.limit) != (new.target, new.observe, new.limit) {
            self.limiter = self.limiter.succeeded(old, new, in_flight);
            self.hold.scale(old.target.latency.div_duration_f64(new.target.latency));
            self.regime = Regime::default();
            self.contention.restart(new.target);
            self.strain.restart(new.target.latency);
        } else if old.baseline != new.baseline {
            self.limiter.take_hint(new);
        }
    }

    pub fn memory(&self, settings: &Settings) -> Option<Memory> {
        let (limit, best_latency) = self.limiter.memory()?;
        Some(Memory {
            target_seconds: settings.target.latency.as_secs_f64(),
            limit,
            best_latency,
            hold: self.hold.value(),
            is_overloaded: self.contention.is_overloaded(),
            offered: self.contention.offered(),
            integral: self.contention.integral(),
        })
    }

    pub fn resume(&mut self, memory: &Memory) {
        self.limiter.resume(memory);
        self.contention.resume(memory);
        memory.hold.into_iter().for_each(|hold| self.hold.add(hold * HOLD_MEMORY, HOLD_MEMORY));
    }

    pub fn skip_to(&mut self, now: Duration, in_flight: u32) {
        (self.last_tick, self.last_in_flight) = (now, in_flight);
    }

    pub fn tick(
        &mut self,
        now: Duration,
        settings: &Settings,
        slots: &Slots,
        meter: &Meter,
        throttle: &Throttle,
    ) {
        let (target, dt) = (settings.target.latency, now - std::mem::replace(&mut self.last_tick, now));
        let (counts, in_flight, queued) =
            (meter.drain(), slots.in_flight.load(SeqCst), slots.queued.load(SeqCst));
        // Counted from the slots, so that the common path needs no counter of its own.
        let admitted = (counts.released + in_flight).saturating_sub(self.last_in_flight);
        self.last_in_flight = in_flight;
        self.hold.add(counts.held, counts.released.into());
        let refusals = self.contention.take_refusals();
        self.throttled = throttle.tick(now, settings.max_shed, refusals);
        if let Some(change) = self.regime.step(dt, &counts, refusals) {
            self.start_afresh(change, settings);
        }

        let reached = slots.reached.swap(false, Relaxed) || queued > 0;
        // What the pace holds back says nothing about this service's limit.
        let is_held_back = self.follow_pace(now, dt, target, slots, reached);
        self.limiter.step(&Observation {
            now,
            dt: dt.div_duration_f64(target),
            in_flight,
            queued: if is_held_back { 0 } else { queued },
            reached: reached && !is_held_back,
            overloaded: self.contention.is_overloaded() && !is_held_back,
            is_overruled: now < self.ceiling_binds_until,
            counts,
        });
        let limit = self.limiter.limit();
        slots.limit.store(limit, SeqCst);
        meter.set_means(self.limiter.profile().mean(), self.hold.value());

        // When only observing, the service's own queue inflates the real hold time.
        let hold = if settings.observe && settings.limit.is_none() {
            Some(LATENCY_AFTER_CUT)
        } else {
            self.hold.value()
        };
        let paced = self.pace.map_or(f64::INFINITY, |pace| pace * target.as_secs_f64());
        let conditions = Conditions {
            capacity: hold.map_or(f64::INFINITY, |hold| f64::from(limit) / hold).min(paced),
            growing: self.limiter.is_growing() && !is_held_back,
            slack: self.limiter.profile().slack(),
            max_shed: settings.max_shed,
            admitted,
            observed_excess: (settings.observe && reached).then(|| in_flight.saturating_sub(limit)),
        };
        if self.contention.tick(now, dt, &conditions, slots) || self.throttled > settings.max_shed {
            self.ceiling_binds_until = now + CEILING_MEMORY * target;
        }
        // What a ceiling lets through is as much too much as what is shed.
        let excess = if now < self.ceiling_binds_until { 1.0 } else { self.shedding_ratio(settings) };
        self.stage = self.strain.step(dt, self.contention.fullness(), excess, settings.brownout_stages);
    }

    fn shedding_ratio(&self, settings: &Settings) -> f64 {
        1.0 - (1.0 - self.contention.shedding_ratio()) * (1.0 - self.throttled.min(settings.max_shed))
    }

    fn start_afresh(&mut self, change: Change, settings: &Settings) {
        self.regime_shifts += 1;
        self.limiter.forget(change);
        self.contention.restart(settings.target);
    }

    fn follow_pace(
        &mut self,
        now: Duration,
        dt: Duration,
        target: Duration,
        slots: &Slots,
        reached: bool,
    ) -> bool {
        let Some(pace) = self.pace else {
            slots.stop_pacing();
            return false;
        };
        if reached && slots.is_out_of_passes() {
            self.held_back_at = Some(now);
        }
        self.earned = self.earned.fract() + pace * dt.as_secs_f64();
        slots.pace(self.earned as i32, (pace * SAVED_PACE * target.as_secs_f64() + 2.0).min(1e9) as i32);
        self.held_back_at.is_some_and(|then| now - then < target / 4)
    }

    pub fn status(&self, settings: &Settings, slots: &Slots) -> Status {
        let (target_seconds, profile) = (settings.target.latency.as_secs_f64(), self.limiter.profile());
        Status {
            percentile: settings.target.percentile,
            target_seconds,
            latency_seconds: profile.tail().map(|tail| tail * target_seconds),
            controller_error: profile.tail().and_then(|tail| relative_error(tail, 1.0)),
            target_unreachable: profile.is_target_unreachable(),
            ceiling_costs_target: !self.ceiling_binds_until.is_zero()
                && self.last_tick < self.ceiling_binds_until + CEILING_SHOWN
                && profile.tail().is_none_or(|tail| tail > 1.0),
            observe: settings.observe,
            limit: self.limit(),
            limit_activity: self.limiter.activity(),
            in_flight: slots.in_flight.load(SeqCst),
            streams: slots.streams.load(Relaxed),
            queued: slots.queued.load(SeqCst),
            overloaded: self.contention.is_overloaded() || self.throttled > 0.0,
            shedding_ratio: self.shedding_ratio(settings),
            strain: self.strain.value(),
            brownout_stage: self.stage,
            regime_shifts: self.regime_shifts,
            offered_per_second: self.contention.offered() / target_seconds,
            capacity_per_second: self
                .hold
                .value()
                .map(|hold| f64::from(self.limit()) / hold / target_seconds),
        }
    }
}
