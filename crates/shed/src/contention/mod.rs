//! What happens to a request that finds no free slot: it waits, or it is refused at once.
//!
//! Until the gate is overloaded everyone may wait as long as the target leaves room for, which absorbs
//! bursts. In overload the shed ratio cuts off the least valuable flows, so that the queue stays short and
//! refusals are immediate. A flow is the requests of one tenant at one priority.

mod cutoff;
mod queue;
mod ratio;

use std::time::Duration;

use self::cutoff::CutOff;
use self::queue::{Entry, Patience, Queue};
use self::ratio::ShedRatio;
use crate::decision::Holding;
use crate::{Basis, Permit, Priority, Reason, Refusal, Request, Tenant, Waiter};

/// The longest wait, in targets, of a flow that is being cut off, and of any other.
const SHORT_WAIT: f64 = 1.0 / 6.0;
const LONG_WAIT: f64 = 0.5;
/// The queue's delay in overload, as a share of the short wait.
const AIM_OF_SHORT_WAIT: f64 = 1.0 / 3.0;
/// While the limit is growing, the queue may be this many times what today's limit could serve in time.
const GROWTH_CREDIT: f64 = 4.0;
/// Overload ends after this many targets, or this many served requests if that is longer, with no refusal.
const CALM_TARGETS: f64 = 3.0;
const CALM_REQUESTS: f64 = 50.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Flow {
    priority: Priority,
    tenant: Tenant,
}

impl From<&Request> for Flow {
    fn from(request: &Request) -> Self {
        Self { priority: request.priority, tenant: request.tenant }
    }
}

/// The state of the slots at a tick. Times are in targets.
pub(crate) struct Conditions {
    pub limit: u32,
    /// The limit is on its way up, so it says little of capacity.
    pub growing: bool,
    /// The mean time for which a slot is held.
    pub hold: Option<f64>,
    /// How long a request can wait and still meet the target.
    pub slack: f64,
    /// Requests that took a slot since the last tick.
    pub admitted: u32,
    /// When only observing: the requests in flight past the limit, which stand in for the queue.
    pub observed_excess: Option<u32>,
}

#[derive(Debug)]
pub(crate) struct Contention<W> {
    target: Duration,
    queue: Queue<W>,
    ratio: ShedRatio,
    cutoff: CutOff,
    patience: Patience,
    /// The queue lengths that hold the aimed delay, and that could still be served in time.
    reserve: f64,
    room: f64,
    /// While overloaded, the time in targets since the last refusal.
    since_refusal: Option<f64>,
    /// Since the last tick: requests refused on arrival or queued, less those given a slot from the queue.
    unadmitted: i64,
}

impl<W: Waiter> Contention<W> {
    pub fn new(target: Duration) -> Self {
        Self {
            target,
            queue: Queue::default(),
            ratio: ShedRatio::new(target),
            cutoff: CutOff::default(),
            patience: Patience { short: target.mul_f64(SHORT_WAIT), long: target.mul_f64(LONG_WAIT) },
            reserve: 1.0,
            room: f64::INFINITY,
            since_refusal: None,
            unadmitted: 0,
        }
    }

    /// Queues the request or says why not. `usual` is how long the service takes.
    pub fn join(
        &mut self,
        now: Duration,
        request: &Request,
        cost: f64,
        usual: Duration,
        waiter: impl FnOnce() -> W,
    ) -> Result<(), Reason> {
        let flow = Flow::from(request);
        self.unadmitted += 1;
        let verdict = self.cutoff.offer(flow, cost);
        // A flow keeps a few waiters even while cut off, or an error in the ratio would leave slots idle.
        // One that was not cut off before keeps more, since chance alone may have put it over the line.
        let spared =
            verdict.share_of_slots * if verdict.lately_refused { self.reserve } else { self.room / 2.0 };
        let spared_in_all = if spared < 1.0 { self.room.min(2.0 * self.reserve) } else { self.room };
        if let Some(reason) = verdict.refusal
            && (f64::from(self.queue.len_of(flow)) >= spared
                || f64::from(self.queue.len_through(flow.priority)) >= spared_in_all)
        {
            self.cutoff.mark_refused(flow);
            self.queue.hurry(flow);
            self.since_refusal = Some(0.0);
            return Err(reason);
        }
        if request.timeout.is_some_and(|timeout| timeout <= usual) {
            return Err(Reason::Deadline);
        }
        if self.queue.is_full() {
            self.since_refusal = Some(0.0);
            let evicted = self.queue.evict_below(flow.priority).ok_or(Reason::QueueFull)?;
            refuse(evicted, Reason::QueueFull, self.retry_after());
        }
        let deadline = request.timeout.map(|timeout| now.saturating_add(timeout - usual));
        self.queue.push(flow, cost, verdict.lately_refused, Entry { waiter: waiter(), since: now, deadline });
        Ok(())
    }

    /// What `join` would have refused, for a gate that has no queue because it only observes.
    pub fn observe(&mut self, request: &Request, cost: f64) -> Option<Reason> {
        self.cutoff.offer(request.into(), cost).refusal.inspect(|_| self.since_refusal = Some(0.0))
    }

    /// Hands a slot that the caller has taken to the next waiter. False if none wanted it.
    pub fn serve_next(&mut self, now: Duration) -> bool {
        while let Some((flow, entry)) = self.queue.pop(now, self.patience) {
            if entry.deadline.is_some_and(|deadline| deadline <= now) {
                refuse(entry, Reason::Deadline, self.retry_after());
                continue;
            }
            let waited = now.saturating_sub(entry.since);
            let basis = if waited.is_zero() { Basis::FreeSlot } else { Basis::Queued };
            let permit =
                Permit { basis, waited, admitted_at: now, tenant: flow.tenant, holds: Holding::Slot };
            if entry.waiter.wake(Ok(permit)).is_ok() {
                self.unadmitted -= 1;
                return true;
            }
        }
        false
    }

    pub fn tick(&mut self, now: Duration, dt: Duration, conditions: &Conditions) {
        let long_wait = conditions.slack.min(LONG_WAIT);
        let short_wait = long_wait.min(SHORT_WAIT);
        self.patience =
            Patience { short: self.target.mul_f64(short_wait), long: self.target.mul_f64(long_wait) };

        let capacity = conditions.hold.map_or(f64::INFINITY, |hold| f64::from(conditions.limit) / hold);
        self.reserve = (capacity * short_wait * AIM_OF_SHORT_WAIT).max(1.0);
        self.room = (capacity * long_wait).max(1.0);
        let queued = f64::from(conditions.observed_excess.unwrap_or(self.queue.len()));

        let retry_after = self.retry_after();
        let mut timed_out = false;
        self.queue.expire(now, self.patience, |entry, reason| {
            timed_out |= refuse(entry, reason, retry_after) && reason == Reason::QueueTimeout;
        });

        let elapsed = dt.div_duration_f64(self.target);
        let calm_after = CALM_TARGETS.max(CALM_REQUESTS / capacity);
        let credit = if conditions.growing { GROWTH_CREDIT } else { 1.0 };
        self.since_refusal = if timed_out || queued > credit * self.room {
            Some(0.0)
        } else {
            self.since_refusal.map(|since| since + elapsed).filter(|&since| since < calm_after)
        };

        let arrived = i64::from(conditions.admitted) + std::mem::take(&mut self.unadmitted);
        self.ratio.count_arrivals(elapsed, arrived as f64, capacity);
        if self.is_overloaded() {
            // A gate that only observes cannot move its queue, so it has nothing to feed back.
            let error =
                conditions.observed_excess.map_or((queued - self.reserve) / (self.reserve + 1.0), |_| 0.0);
            self.ratio.step(dt, error, capacity / self.cutoff.mean_cost());
        } else {
            self.ratio.rest();
        }
        self.cutoff.tick(elapsed / calm_after, self.ratio.value());
    }

    pub fn len(&self) -> u32 {
        self.queue.len()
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

/// False if the request had already gone.
fn refuse<W: Waiter>(entry: Entry<W>, reason: Reason, retry_after: Duration) -> bool {
    entry.waiter.wake(Err(Refusal { reason, retry_after })).is_ok()
}
