//! The healthy state: the limit stays ahead of demand, as far as the service is seen to carry it.
//!
//! It grows to what the present throughput clears in good time. A service with room answers more as more comes, so
//! the limit multiplies with each latency. A full one does not, so a surge waits at the gate. Times are in targets.

use super::observation::{Next, Observation};
use super::onset::{Finding, Onset};
use super::service::Service;
use crate::Mechanism;

/// The limit stays within twice the peak of demand, which fades over this long.
const PEAK_MEMORY: f64 = 100.0;
/// A burst of this many gets through in about a target, even if the limit does not grow.
const BURST: f64 = 48.0;
const MIN_LIMIT: f64 = 4.0;
/// A burst that meets an idle service goes straight through if it comes within this time.
pub(super) const BLIND_FOR: f64 = 0.125;

#[derive(Debug, Default)]
pub(super) struct Headroom {
    peak: f64,
    pub onset: Onset,
}

impl Headroom {
    pub fn starting_at(limit: f64) -> Self {
        Self { peak: limit / 2.0, onset: Onset::default() }
    }

    pub fn step(&mut self, limit: &mut f64, seen: &Observation, service: &mut Service) -> Option<Next> {
        service.has_room = service.seems_unloaded(seen.queued);
        if is_stalled(seen, service) {
            service.note_stall();
            self.onset = Onset::default();
        }
        let (demand, carried) = (f64::from(seen.in_flight + seen.queued), carried(service));
        let burst = (BURST * service.stats.normal()).clamp(MIN_LIMIT, BURST);
        let floor = if service.has_room && !service.stats.is_cold() { burst } else { MIN_LIMIT };
        self.peak = (self.peak * (-seen.dt / PEAK_MEMORY).exp()).max(demand);
        *limit =
            without_evidence(limit.max(carried).max(floor), seen, service).min((2.0 * self.peak).max(burst));

        let is_past_chance = demand > carried.min(*limit) + 1.0 + limit.sqrt();
        self.judge(is_past_chance, limit.min(demand), seen, service)
    }

    /// Whether to leave this state. `has_excess` is true if there is more demand than the service seems to carry.
    fn judge(
        &mut self,
        has_excess: bool,
        limit: f64,
        seen: &Observation,
        service: &mut Service,
    ) -> Option<Next> {
        let (is_slow, is_cold, has_stalled) =
            (service.is_slow(), service.stats.is_cold(), service.has_stalled());
        if !is_slow && !is_cold && seen.queued == 0 {
            self.onset = Onset::default();
            return None;
        }
        let is_surge = !is_cold && self.onset.is_surge(service.stats.usual_throughput());
        let finding = self.onset.add(seen).filter(|_| (is_slow || is_cold) && service.uses(Mechanism::Onset));
        let (latency, normal, queued_for) =
            (service.stats.latency(), service.stats.normal(), service.stats.queued_for);
        let cannot_grow = latency > if is_cold { 0.9 } else { 0.7 } * allowed_latency(service);
        let is_due = has_excess
            && seen.departed > 0
            && self.onset.is_behind(if has_stalled { latency / 2.0 } else { 0.0 })
            && ((is_slow && (latency > service.aim() || (cannot_grow && queued_for > 0.25)))
                || queued_for > if is_cold && !service.is_in_time() { 1.0 } else { (6.0 * normal).max(4.0) });
        // In a queue even the fastest answers wait, which tells it from a long tail before any normal is known.
        let is_queueing = service.stats.fastest >= normal.min(service.aim() / 2.0).max(0.4 * latency);
        match finding {
            Some(Finding::MerelySlow { slowdown })
                if has_stalled || (service.is_in_time() && seen.queued == 0) =>
            {
                service.correct_normal(slowdown);
                None
            }
            Some(Finding::Saturated { earlier_latency }) if is_cold && service.has_room => {
                service.correct_normal((earlier_latency / normal).min(1.0));
                service.stats.is_warm = true;
                None
            }
            Some(Finding::Saturated { .. }) if is_due => {
                service.is_saturated = true;
                Some(Next::Drain)
            }
            _ if !is_due || (has_stalled && !is_surge) => None,
            _ if (is_slow && (!is_cold || is_queueing) || is_cold && latency > 2.0)
                && service.uses(Mechanism::Drain) =>
            {
                Some(Next::Drain)
            }
            _ => Some(Next::Hold(limit)),
        }
    }
}

/// The mean latency up to which the limit grows with no trial. Far past normal, a service may start to thrash.
fn allowed_latency(service: &Service) -> f64 {
    let normal = service.stats.normal();
    let most = if service.stats.is_cold() { f64::INFINITY } else { (5.0 * normal).max(0.2) };
    service.aim().min(most).max(2.0 * normal)
}

/// The requests in flight that the present throughput would clear at that latency.
fn carried(service: &Service) -> f64 {
    let (stats, rate) = (&service.stats, &service.stats.rate);
    // Instant answers may have skipped a queue, so a crowd of them counts for less.
    let counted = rate.evenness(service.profile.own_variation()).min(1.2 * rate.slowdown().min(1.0));
    stats.throughput() * counted * (allowed_latency(service) + 2.0 * stats.overhead())
}

/// Answers stopped while they were still normal. A queue does not do that, but a pause or a slow dependency does.
fn is_stalled(seen: &Observation, service: &Service) -> bool {
    let stats = &service.stats;
    let was_normal = stats.latency() <= 1.5 * stats.normal() || service.since_stall < 0.1;
    seen.in_flight > 0 && stats.is_stalled() && was_normal && service.uses(Mechanism::Stalls)
}

/// Silence is no evidence of overload, so it lets in the usual traffic, or a burst on an idle service.
fn without_evidence(mut limit: f64, seen: &Observation, service: &Service) -> f64 {
    let stats = &service.stats;
    let (usual, is_waiting) = (stats.usual_throughput(), seen.queued > 0);
    if is_waiting && stats.silent_for > stats.unanswered_for + 0.5 && stats.unanswered_for < BLIND_FOR {
        limit = limit.max(f64::from(seen.in_flight + seen.queued));
    }
    if is_waiting && service.since_stall == 0.0 && stats.silent_for > (service.recovery / 4.0).min(1.0) {
        limit += usual * seen.dt;
        if seen.awaited == 0 {
            // They may all be watches, which nothing is there to overtake.
            limit *= (2.0 * seen.dt).exp2();
        }
    }
    if service.has_stalled() {
        limit = limit.max(1.8 * usual.min(10.0 * stats.throughput()) * stats.latency());
    }
    limit
}
