//! What the limit is told at each tick, and what its states answer. Times are in targets.

use std::time::Duration;

use alse_control::Histogram;

use crate::meter::Answers;

#[derive(Clone, Copy)]
pub(crate) struct Observation<'a> {
    pub now: Duration,
    pub dt: f64,
    pub in_flight: u32,
    pub queued: u32,
    /// Those in flight that should be answered, unlike watches.
    pub awaited: u32,
    /// Some request found no free slot, or requests are being cut off.
    pub is_bound: bool,
    /// An earlier phase of a pipeline is holding work back for this one, so free slots are no lack of demand.
    pub sets_pace: bool,
    pub arrivals: f64,
    /// Requests that gave up their slots, and the late failures among them.
    pub departed: u32,
    pub failures: u32,
    /// Stragglers that were answered a little late, as the losers of a race for a lock are.
    pub starved: u32,
    pub answers: Answers,
    pub latencies: &'a Histogram,
    /// The slot time of those that departed with no answer.
    pub unanswered_time: f64,
}

/// A change of state, with the limit to start it at.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Next {
    Follow(f64),
    Drain,
    Hold(f64),
    /// Holds the limit that was on trial, and goes on with its measurements.
    Keep,
    Try(f64),
    Probe,
}
