//! A permit that gives itself back, however its request ends.

use std::time::Duration;

use alse_shed::{Basis, Kind, Outcome, Permit};

use crate::Gate;

/// Dropped with no outcome, as on a cancel or a panic, it counts as cancelled.
pub struct Slot {
    gate: Gate,
    permit: Option<Permit>,
    outcome: Outcome,
    /// Whether the time taken still says anything about the service.
    is_sampled: bool,
    pub(crate) kind: Kind,
}

impl Slot {
    pub(crate) fn new(gate: Gate, permit: Permit, kind: Kind) -> Self {
        let is_sampled = permit.basis != Basis::HealthCheck;
        Self { gate, permit: Some(permit), outcome: Outcome::Cancelled, is_sampled, kind }
    }

    pub fn waited(&self) -> Duration {
        self.permit.as_ref().map_or(Duration::ZERO, |permit| permit.waited)
    }

    /// Sets what will be reported when the slot is dropped or promoted.
    pub fn set_outcome(&mut self, outcome: Outcome) {
        self.outcome = outcome;
    }

    /// Marks the time taken as the client's doing, whatever the outcome.
    pub fn blame_client(&mut self) {
        self.is_sampled = false;
    }

    /// Moves to the stream budget, sampled as of `first_byte`. False if that overdraws the budget.
    pub fn promote(&mut self, first_byte: Duration) -> bool {
        let outcome = self.take_sample(first_byte);
        let Gate(shared) = &self.gate;
        self.permit
            .as_mut()
            .is_none_or(|permit| shared.core.promote(shared.now(), permit, first_byte, outcome))
    }

    pub(crate) fn gate(&self) -> &Gate {
        &self.gate
    }

    fn take_sample(&mut self, at: Duration) -> Outcome {
        let Some(permit) = self.permit.as_ref().filter(|_| self.is_sampled) else { return Outcome::Ignore };
        self.is_sampled = false;
        if !matches!(self.outcome, Outcome::Cancelled | Outcome::Ignore) {
            self.gate.0.metrics.time(permit.waited, at.saturating_sub(permit.admitted_at()));
        }
        self.outcome
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let now = self.gate.now();
        let outcome = self.take_sample(now);
        if let Some(permit) = self.permit.take() {
            self.gate.0.core.complete(now, permit, outcome);
        }
    }
}
