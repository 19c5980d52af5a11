//! What happens to a request that finds no free slot: it waits, or it is refused at once.
//!
//! Until the gate is overloaded everyone may wait as long as the target leaves room for, which absorbs
//! bursts. In overload the shed ratio cuts off the least valuable flows, so that the queue stays short and
//! refusals are immediate. A flow is the requests of one tenant at one rank.

mod cutoff;
mod promises;
mod queue;
mod ratio;
mod throttle;

use std::time::Duration;

use self::cutoff::{CutOff, Verdict};
use self::promises::Promises;
use self::queue::{Entry, Patience, Queue};
use self::ratio::ShedRatio;
pub(crate) use self::throttle::Throttle;
use crate::slots::Slots;
use crate::{Basis, Memory, Permit, Priority, Progress, Reason, Request, Target, Waiter};

/// The longest wait, in targets, of a flow that is being cut off, of any other, and of a lineage that is
/// under way.
const SHORT_WAIT: f64 = 1.0 / 6.0;
const LONG_WAIT: f64 = 0.5;
const BEGUN_WAIT: f64 = 0.75;
const COSTLY_WAIT: f64 = 2.0;
const LEAST_WAIT: f64 = 0.1;
/// The queue's delay in overload, as a share of the short wait.
const AIM_OF_SHORT_WAIT: f64 = 1.0 / 3.0;
/// While the limit is growing, the queue may be this many times what today's limit could serve in time.
const GROWTH_CREDIT: f64 = 4.0;
/// Overload ends after this many targets, or this many served requests if that is longer, with no refusal.
const CALM_TARGETS: f64 = 3.0;
const CALM_REQUESTS: f64 = 50.0;
/// Chance alone fills a queue this far.
const CHANCE_WAITERS: f64 = 4.0;

/// Ordered by who is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Rank {
    priority: Priority,
    progress: Progress,
}

impl Rank {
    const COUNT: usize = 4 * 3;

    fn index(self) -> usize {
        3 * self.priority as usize + self.progress as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Flow {
    rank: Rank,
    share: u32,
}

impl From<&Request<'_>> for Flow {
    fn from(&Request { priority, progress, tenant, .. }: &Request) -> Self {
        Self { rank: Rank { priority, progress }, share: tenant.share }
    }
}

/// The state of the slots at a tick. Times are in targets.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Conditions {
    /// Requests that can be served.
    pub capacity: f64,
    /// The limit is on its way up, so it says little of capacity.
    pub growing: bool,
    /// How long a request can wait and still meet the target.
    pub slack: f64,
    pub max_shed: f64,
    /// Requests that took a slot since the last tick.
    pub admitted: u32,
    /// When only observing: the requests in flight past the limit, which stand in for the queue.
    pub observed_excess: Option<u32>,
}

#[derive(Debug)]
pub(crate) struct Contention<W> {
    pub promises: Promises,
    target: Duration,
    conditions: Conditions,
    queue: Queue<W>,
    ratio: ShedRatio,
    cutoff: CutOff,
    patience: Patience,
    /// The queue lengths that hold the aimed delay, and that could still be served in time.
    reserve: f64,
    room: f64,
    /// While overloaded, the time in targets since the last refusal.
    since_refusal: Option<f64>,
    refusals: u32,
    /// Since the last tick: requests refused on arrival or queued, less those given a slot from the queue.
    unadmitted: i64,
}

impl<W: Waiter> Contention<W> {
    pub fn new(Target { percentile, latency: target }: Target) -> Self {
        Self {
            promises: Promises::new(percentile),
            target,
            conditions: Conditions {
                capacity: f64::INFINITY,
                growing: true,
                slack: 1.0,
                max_shed: 1.0,
                admitted: 0,
                observed_excess: None,
            },
            queue: Queue::new(),
            ratio: ShedRatio::new(target),
            cutoff: CutOff::default(),
            patience: Patience { short: target.mul_f64(SHORT_WAIT), long: target.mul_f64(LONG_WAIT) },
            reserve: 1.0,
            room: f64::INFINITY,
            since_refusal: None,
            refusals: 0,
            unadmitted: 0,
        }
    }

    /// Starts the ratio's controller afresh, from where it is.
    pub fn restart(&mut self, target: Target) {
        self.ratio.restart(std::mem::replace(&mut self.target, target.latency), target.latency);
        self.promises.set_percentile(target.percentile);
    }

    pub fn resume(&mut self, memory: &Memory) {
        self.since_refusal = memory.is_overloaded.then_some(0.0);
        self.ratio.resume(memory.offered, memory.integral);
    }

    pub fn integral(&self) -> f64 {
        self.ratio.integral()
    }

    /// Queues the request or says why not. `usual` is how long the service takes.
    pub fn join(
        &mut self,
        request: &Request,
        permit: Permit,
        cost: f64,
        usual: Duration,
        waiter: impl FnOnce() -> W,
    ) -> Result<(), Reason> {
        let (flow, terms) = (Flow::from(request), request.terms());
        self.unadmitted += 1;
        let verdict = self.cutoff.offer(flow, cost, terms);
        if let Some(reason) = verdict.refusal.filter(|_| !self.spares(flow, &verdict)) {
            if self.cutoff.mark_refused(flow, reason) {
                self.queue.hurry(flow);
            }
            self.note_refusal();
            return Err(reason);
        }
        if request.timeout.is_some_and(|timeout| timeout <= usual) {
            return Err(Reason::Deadline);
        }
        if self.queue.is_full() {
            self.note_refusal();
            let evicted = self.queue.evict_below(flow.rank).ok_or(Reason::QueueFull)?;
            evicted.refuse(Reason::QueueFull, self.retry_after());
        }
        let turns = cost / terms.weight * self.promises.share_of_wait(request.tenant);
        let entry = Entry {
            waiter: waiter(),
            deadline: request.timeout.map(|timeout| permit.admitted_at.saturating_add(timeout - usual)),
            patience: self.own_patience(&permit, request.progress),
            is_sheltered: verdict.refusal.is_none() && terms.max_shed.min(self.conditions.max_shed) < 1.0,
            permit,
        };
        self.queue.push(flow, turns, verdict.lately_refused, entry);
        Ok(())
    }

    /// A flow keeps a few waiters even while cut off, or an error in the ratio would leave slots idle.
    /// One that was not cut off before keeps more, since chance alone may have put it over the line.
    fn spares(&self, flow: Flow, verdict: &Verdict) -> bool {
        let ahead = f64::from(self.queue.len_through(flow.rank));
        match flow.rank.progress {
            Progress::Costly => return ahead < self.conditions.capacity * COSTLY_WAIT / 2.0,
            Progress::Begun => return ahead < self.room,
            Progress::New => {}
        }
        let spared =
            verdict.share_of_slots * if verdict.lately_refused { self.reserve } else { self.room / 2.0 };
        let spared_in_all = if spared < 1.0 { self.room.min(2.0 * self.reserve) } else { self.room };
        ahead < spared_in_all && f64::from(self.queue.len_of(flow)) < spared
    }

    fn own_patience(&self, permit: &Permit, progress: Progress) -> Option<Patience> {
        if progress != Progress::New {
            let targets = if progress == Progress::Costly { COSTLY_WAIT } else { BEGUN_WAIT };
            let wait = permit.target().unwrap_or(self.target).mul_f64(targets);
            return Some(Patience { short: wait, long: wait });
        }
        let target = permit.target()?;
        let service = (1.0 - self.conditions.slack)
            * permit.route_target.unwrap_or(self.target).div_duration_f64(target);
        let (long, kept) =
            ((1.0 - service).clamp(LEAST_WAIT, LONG_WAIT), self.promises.share_of_wait(permit.tenant));
        Some(Patience {
            short: target.mul_f64(kept * long.min(SHORT_WAIT)),
            long: target.mul_f64(kept * long),
        })
    }

    /// What `join` would have refused, for a gate that has no queue because it only observes.
    pub fn observe(&mut self, request: &Request, cost: f64) -> Option<Reason> {
        self.cutoff
            .offer(request.into(), cost, request.terms())
            .refusal
            .inspect(|_| self.since_refusal = Some(0.0))
    }

    /// Hands a slot that the caller has taken to the next waiter. False if none wanted it.
    pub fn serve_next(&mut self, now: Duration) -> bool {
        while let Some(entry) = self.queue.pop(now, self.patience) {
            if entry.is_past_deadline(now) {
                entry.refuse(Reason::Deadline, self.retry_after());
            } else if entry.grant(now, Basis::Queued) {
                self.unadmitted -= 1;
                return true;
            }
        }
        false
    }

    /// Returns whether a ceiling on shedding let a request past the limit.
    pub fn tick(&mut self, now: Duration, dt: Duration, conditions: &Conditions, slots: &Slots) -> bool {
        let (capacity, long_wait) = (conditions.capacity, conditions.slack.min(LONG_WAIT));
        let short_wait = long_wait.min(SHORT_WAIT);
        self.conditions = *conditions;
        self.patience =
            Patience { short: self.target.mul_f64(short_wait), long: self.target.mul_f64(long_wait) };
        self.reserve = (capacity * short_wait * AIM_OF_SHORT_WAIT).max(1.0);
        self.room = (capacity * long_wait).max(1.0);
        let (queued, elapsed) = (self.waiting(), dt.div_duration_f64(self.target));

        let calm_after = CALM_TARGETS.max(CALM_REQUESTS / capacity);
        self.since_refusal = if queued > self.bearable() {
            Some(0.0)
        } else {
            self.since_refusal.map(|since| since + elapsed).filter(|&since| since < calm_after)
        };
        let arrived = i64::from(conditions.admitted) + std::mem::take(&mut self.unadmitted);
        self.ratio.count_arrivals(elapsed, arrived as f64, capacity);
        let is_overruled = self.expire(now, slots);
        if self.is_overloaded() {
            // A gate that only observes cannot move its queue, so it has nothing to feed back.
            let error =
                conditions.observed_excess.map_or((queued - self.reserve) / (self.reserve + 1.0), |_| 0.0);
            self.ratio.step(dt, error, capacity / self.cutoff.mean_cost(), conditions.max_shed);
        } else {
            self.ratio.rest();
        }
        self.cutoff.tick(elapsed / calm_after, self.ratio.value());
        is_overruled
    }

    fn expire(&mut self, now: Duration, slots: &Slots) -> bool {
        let mut is_overruled = false;
        for entry in self.queue.expire(now, self.patience) {
            if entry.is_past_deadline(now) {
                entry.refuse(Reason::Deadline, self.retry_after());
            } else if entry.is_sheltered {
                slots.overdraw();
                if entry.grant(now, Basis::Ceiling) {
                    (self.unadmitted, self.since_refusal, is_overruled) =
                        (self.unadmitted - 1, Some(0.0), true);
                } else {
                    slots.free();
                }
            } else if entry.refuse(Reason::QueueTimeout, self.retry_after()) {
                self.note_refusal();
            }
        }
        is_overruled
    }

    pub fn note_refusal(&mut self) {
        (self.since_refusal, self.refusals) = (Some(0.0), self.refusals.saturating_add(1));
    }

    pub fn take_refusals(&mut self) -> u32 {
        std::mem::take(&mut self.refusals)
    }

    pub fn len(&self) -> u32 {
        self.queue.len()
    }

    fn waiting(&self) -> f64 {
        self.conditions.observed_excess.unwrap_or(self.queue.len()).into()
    }

    fn bearable(&self) -> f64 {
        self.room * if self.conditions.growing { GROWTH_CREDIT } else { 1.0 }
    }

    /// The queue over what could still be served in time.
    pub fn fullness(&self) -> f64 {
        self.waiting() / (self.room + CHANCE_WAITERS)
    }

    pub fn is_overloaded(&self) -> bool {
        self.since_refusal.is_some()
    }

    pub fn shedding_ratio(&self) -> f64 {
        self.ratio.value()
    }

    /// Arrivals per target.
    pub fn offered(&self) -> f64 {
        self.ratio.offered()
    }

    /// A second, or the target if that is longer, and up to twice that as more is shed.
    pub fn retry_after(&self) -> Duration {
        self.target.max(Duration::from_secs(1)).mul_f64(1.0 + self.ratio.value())
    }
}
