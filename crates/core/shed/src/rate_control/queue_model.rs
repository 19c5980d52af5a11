//! Finds the capacity of a service from what it was sent and the latency that was reported.
//!
//! The model is a fluid queue, first in and first out, seen through an unknown delay. Its capacity, that delay and
//! the moment at which it began to fill are searched for the best fit.

/// In seconds.
pub(super) const MAX_DELAY: f64 = 8.0;
const USUAL_DELAY: f64 = 3.0;
/// The cost of a second of delay, and of a factor of e in capacity, away from what was thought. They decide only
/// while there are too few readings to.
const DELAY_PRIOR: f64 = 0.005;
const CAPACITY_PRIOR: f64 = 0.05;
/// The cost of supposing that capacity changed, where a surge would explain the queue as well.
const CHANGE_PRIOR: f64 = 0.3;
/// Each pass searches around the best of the last, in finer steps of capacity. The best is sharp, so
/// a coarser first pass would miss it.
const PASSES: [(f64, i32); 2] = [(1.03, 80), (1.006, 5)];

#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub end: f64,
    pub seconds: f64,
    /// A second.
    pub admitted: f64,
    pub latency: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Fit {
    pub capacity: f64,
    /// Requests that are waiting now.
    pub backlog: f64,
    pub delay: f64,
}

/// The target was first seen to be missed at `since`.
pub(super) fn fit(steps: &[Step], since: f64, unloaded: f64, guess: f64, delay: Option<f64>) -> Fit {
    let usual_delay = delay.unwrap_or(USUAL_DELAY);
    let steps = &steps[steps.partition_point(|step| step.end < since - 2.0 * MAX_DELAY)..];
    let starts = steps.partition_point(|step| step.end <= since).max(1);
    let (mut best, mut least) = (Fit { capacity: guess, backlog: 0.0, delay: usual_delay }, f64::INFINITY);
    let mut finishes = Vec::with_capacity(steps.len() + 1);
    for (factor, reach) in PASSES {
        let around = best.capacity;
        for (capacity, start) in (-reach..=reach)
            .flat_map(|power| (0..starts).map(move |start| (around * factor.powi(power), start)))
        {
            let backlog = fill(&steps[start..], capacity, &mut finishes);
            for delay in (0..=2 * MAX_DELAY as u32).map(|halves| f64::from(halves) / 2.0) {
                let prior = DELAY_PRIOR * (delay - usual_delay).abs()
                    + CAPACITY_PRIOR * (capacity / guess).ln().abs();
                let prior = prior + if start > 0 { CHANGE_PRIOR } else { 0.0 };
                let loss = prior + misfit(steps, &finishes, delay, unloaded, least - prior);
                if loss < least {
                    (best, least) = (Fit { capacity, backlog, delay }, loss);
                }
            }
        }
    }
    best
}

/// Lists when the last arrival of each step finishes and how long it waits, and returns the final backlog.
fn fill(steps: &[Step], capacity: f64, finishes: &mut Vec<(f64, f64)>) -> f64 {
    finishes.clear();
    finishes.extend(steps.first().map(|first| (first.end - first.seconds, 0.0)));
    steps.iter().fold(0.0, |backlog: f64, step| {
        let backlog = (backlog + (step.admitted - capacity) * step.seconds).max(0.0);
        finishes.push((step.end + backlog / capacity, backlog / capacity));
        backlog
    })
}

/// It stops counting at `enough`.
fn misfit(steps: &[Step], finishes: &[(f64, f64)], delay: f64, unloaded: f64, enough: f64) -> f64 {
    let (mut loss, mut next) = (0.0, finishes.len());
    for (time, latency) in steps.iter().rev().filter_map(|step| Some((step.end - delay, step.latency?))) {
        while next > 0 && finishes[next - 1].0 >= time {
            next -= 1;
        }
        let wait = match (next.checked_sub(1).map(|index| finishes[index]), finishes.get(next)) {
            (Some((from, low)), Some(&(to, high))) => low + (high - low) * (time - from) / (to - from),
            _ => 0.0,
        };
        loss += (unloaded + wait - latency).abs() / (unloaded + wait + latency).max(1e-9);
        if loss >= enough {
            break;
        }
    }
    loss
}
