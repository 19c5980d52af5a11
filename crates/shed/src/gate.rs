//! Enforces the limit. A request that finds a free slot touches only atomics; the rest take the lock.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use alse_control::relative_error;
use parking_lot::Mutex;

use crate::contention::{Conditions, Contention};
use crate::decision::Holding;
use crate::limit::{LATENCY_AFTER_CUT, Limiter, Observation};
use crate::meter::{Meter, RecentMean};
use crate::{Admission, Basis, Kind, Outcome, Permit, Reason, Refusal, Request, Settings, Status, Waiter};

/// The requests over which the mean slot time is taken.
const HOLD_MEMORY: f64 = 64.0;

#[derive(Debug)]
pub struct Gate<W> {
    settings: Settings,
    limit: AtomicU32,
    in_flight: AtomicU32,
    streams: AtomicU32,
    /// Mirrors the queue's length. An arrival raises it and then looks for a slot, a completion frees a
    /// slot and then reads it, and `SeqCst` makes sure that one of the two sees the other.
    queued: AtomicU32,
    /// Whether any request has found no free slot since the last tick.
    reached: AtomicBool,
    meter: Meter,
    locked: Mutex<Locked<W>>,
}

#[derive(Debug)]
struct Locked<W> {
    limiter: Limiter,
    contention: Contention<W>,
    /// Slots of cancelled requests, each with the time at which the service has probably finished.
    lingering: Vec<(Duration, Permit)>,
    hold: RecentMean,
    last_tick: Duration,
    last_in_flight: u32,
}

impl<W: Waiter> Gate<W> {
    /// A gate whose clock starts at zero.
    pub fn new(settings: Settings) -> Self {
        let limiter = Limiter::new(settings.target, settings.observe);
        Self {
            limit: AtomicU32::new(limiter.limit()),
            in_flight: AtomicU32::new(0),
            streams: AtomicU32::new(0),
            queued: AtomicU32::new(0),
            reached: AtomicBool::new(false),
            meter: Meter::new(settings.target.latency),
            locked: Mutex::new(Locked {
                limiter,
                contention: Contention::new(settings.target.latency),
                lingering: Vec::new(),
                hold: RecentMean::over(HOLD_MEMORY),
                last_tick: Duration::ZERO,
                last_in_flight: 0,
            }),
            settings,
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Decides on an arrival. `waiter` is called only if the request is queued.
    pub fn admit(&self, now: Duration, request: Request, waiter: impl FnOnce() -> W) -> Admission {
        let permit = |basis, holds| {
            let permit =
                Permit { basis, waited: Duration::ZERO, admitted_at: now, tenant: request.tenant, holds };
            Admission::Decided(Ok(permit))
        };
        if request.kind == Kind::HealthCheck {
            return permit(Basis::HealthCheck, Holding::Nothing);
        }
        let no_stream_left =
            request.kind == Kind::Stream && self.streams.load(Relaxed) >= self.settings.max_streams;
        if !no_stream_left && self.queued.load(SeqCst) == 0 && self.take_slot() {
            return permit(Basis::FreeSlot, Holding::Slot);
        }

        let contention = &mut self.locked.lock().contention;
        if !no_stream_left {
            self.reached.store(true, Relaxed);
        }
        let cost = self.meter.cost(request.tenant);
        if self.settings.observe {
            self.in_flight.fetch_add(1, SeqCst);
            let reason =
                if no_stream_left { Some(Reason::StreamBudget) } else { contention.observe(&request, cost) };
            return permit(reason.map_or(Basis::FreeSlot, Basis::Observed), Holding::Slot);
        }
        let queued = if no_stream_left {
            Err(Reason::StreamBudget)
        } else {
            contention.join(now, &request, cost, self.meter.usual(), waiter)
        };
        match queued {
            Ok(()) => {
                self.dispatch(now, contention);
                Admission::Queued
            }
            Err(reason) => Admission::Decided(Err(Refusal { reason, retry_after: contention.retry_after() })),
        }
    }

    /// Takes a permit back when its response has ended, or its request has failed or gone.
    pub fn complete(&self, now: Duration, permit: Permit, outcome: Outcome) {
        match permit.holds {
            Holding::Nothing => {}
            Holding::Stream => drop(self.streams.fetch_sub(1, Relaxed)),
            Holding::Slot => {
                // A service usually goes on working after its client has left.
                let done_at = permit.admitted_at + self.meter.usual().min(self.settings.target.latency / 2);
                if outcome == Outcome::Cancelled && now < done_at {
                    self.locked.lock().lingering.push((done_at, permit));
                } else {
                    self.meter.record(permit.tenant, now.saturating_sub(permit.admitted_at), outcome);
                    self.free_slot(now);
                }
            }
        }
    }

    /// Moves a request that turned out to be long from its slot to the stream budget. `outcome` is what it
    /// had come to at `first_byte`. False if that overdraws the budget, so that the host should end it if it can.
    pub fn promote(
        &self,
        now: Duration,
        permit: &mut Permit,
        first_byte: Duration,
        outcome: Outcome,
    ) -> bool {
        if permit.holds != Holding::Slot {
            return true;
        }
        permit.holds = Holding::Stream;
        self.meter.record(permit.tenant, first_byte.saturating_sub(permit.admitted_at), outcome);
        self.free_slot(now);
        self.streams.fetch_add(1, Relaxed) < self.settings.max_streams || self.settings.observe
    }

    /// Runs the feedback loops and expires waiters. Call it every [`Settings::tick`].
    pub fn tick(&self, now: Duration) {
        let locked = &mut *self.locked.lock();
        let dt = now.saturating_sub(locked.last_tick);
        if dt.is_zero() {
            return;
        }
        locked.last_tick = now;
        for (_, permit) in locked.lingering.extract_if(.., |(done_at, _)| *done_at <= now) {
            self.meter.record(permit.tenant, now.saturating_sub(permit.admitted_at), Outcome::Ignore);
            self.in_flight.fetch_sub(1, SeqCst);
        }

        let (counts, in_flight, queued) =
            (self.meter.drain(), self.in_flight.load(SeqCst), self.queued.load(SeqCst));
        // Counted from the slots, so that the common path needs no counter of its own.
        let admitted = (counts.released + in_flight).saturating_sub(locked.last_in_flight);
        locked.last_in_flight = in_flight;
        locked.hold.add(counts.held, counts.released.into());
        let reached = self.reached.swap(false, Relaxed) || queued > 0;
        locked.limiter.step(&Observation {
            now,
            dt: dt.div_duration_f64(self.settings.target.latency),
            in_flight,
            queued,
            reached,
            overloaded: locked.contention.is_overloaded(),
            counts,
        });
        self.limit.store(locked.limiter.limit(), SeqCst);
        self.meter.set_means(locked.limiter.profile().mean(), locked.hold.value());

        let conditions = Conditions {
            limit: locked.limiter.limit(),
            growing: locked.limiter.is_growing(),
            // When only observing, the service's own queue inflates the real hold time.
            hold: if self.settings.observe { Some(LATENCY_AFTER_CUT) } else { locked.hold.value() },
            slack: locked.limiter.profile().slack(),
            admitted,
            observed_excess: (self.settings.observe && reached)
                .then(|| in_flight.saturating_sub(locked.limiter.limit())),
        };
        locked.contention.tick(now, dt, &conditions);
        self.dispatch(now, &mut locked.contention);
    }

    pub fn status(&self) -> Status {
        let Locked { limiter, contention, hold, .. } = &*self.locked.lock();
        let target_seconds = self.settings.target.latency.as_secs_f64();
        Status {
            percentile: self.settings.target.percentile,
            target_seconds,
            latency_seconds: limiter.profile().tail().map(|tail| tail * target_seconds),
            controller_error: limiter.profile().tail().and_then(|tail| relative_error(tail, 1.0)),
            target_unreachable: limiter.profile().is_target_unreachable(),
            observe: self.settings.observe,
            limit: limiter.limit(),
            limit_activity: limiter.activity(),
            in_flight: self.in_flight.load(SeqCst),
            streams: self.streams.load(Relaxed),
            queued: self.queued.load(SeqCst),
            overloaded: contention.is_overloaded(),
            shedding_ratio: contention.shedding_ratio(),
            offered_per_second: contention.offered() / target_seconds,
            capacity_per_second: hold.value().map(|hold| f64::from(limiter.limit()) / hold / target_seconds),
        }
    }

    fn take_slot(&self) -> bool {
        let limit = self.limit.load(SeqCst);
        self.in_flight.fetch_update(SeqCst, SeqCst, |taken| (taken < limit).then(|| taken + 1)).is_ok()
    }

    fn free_slot(&self, now: Duration) {
        self.in_flight.fetch_sub(1, SeqCst);
        if self.queued.load(SeqCst) > 0 {
            self.dispatch(now, &mut self.locked.lock().contention);
        }
    }

    /// Gives free slots to waiters.
    fn dispatch(&self, now: Duration, contention: &mut Contention<W>) {
        self.queued.store(contention.len(), SeqCst);
        while contention.len() > 0 && self.take_slot() {
            if !contention.serve_next(now) {
                self.in_flight.fetch_sub(1, SeqCst);
            }
        }
        self.queued.store(contention.len(), SeqCst);
    }
}
