//! What the gate answers, and what it is told in return.

use std::time::Duration;

use crate::Tenant;

pub type Decision = Result<Permit, Refusal>;

#[derive(Debug)]
#[must_use]
pub enum Admission {
    Decided(Decision),
    /// The waiter will be woken with the decision, possibly before `admit` has returned.
    Queued,
}

/// The host's handle on a queued request. It is called under the gate's lock, so it must not call the gate.
pub trait Waiter {
    /// Hands the decision back if the request has gone.
    fn wake(self, decision: Decision) -> Result<(), Decision>;
}

/// Leave to send one request to the service. Give it back with [`Gate::complete`](crate::Gate::complete).
#[derive(Debug)]
#[must_use]
pub struct Permit {
    pub basis: Basis,
    /// How long the request was queued.
    pub waited: Duration,
    pub(crate) admitted_at: Duration,
    pub(crate) tenant: Tenant,
    pub(crate) holds: Holding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holding {
    Slot,
    Stream,
    Nothing,
}

impl Permit {
    pub fn admitted_at(&self) -> Duration {
        self.admitted_at
    }
}

/// Why a request was admitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    FreeSlot,
    Queued,
    HealthCheck,
    /// The gate only observes; it would have refused for this reason.
    Observed(Reason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    /// The least that the client should wait. The host adds jitter.
    pub retry_after: Duration,
}

/// Why a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// More is offered at this priority than the service can do.
    Overload,
    /// Higher priorities take the capacity.
    Priority,
    /// The tenant is over its fair share.
    TenantShare,
    QueueTimeout,
    QueueFull,
    /// The client's own deadline would pass before an answer.
    Deadline,
    StreamBudget,
    CircuitOpen,
}

impl Reason {
    pub const ALL: [Self; 8] = [
        Self::Overload,
        Self::Priority,
        Self::TenantShare,
        Self::QueueTimeout,
        Self::QueueFull,
        Self::Deadline,
        Self::StreamBudget,
        Self::CircuitOpen,
    ];

    /// A budget that the user set ran out, which more replicas would not change.
    pub fn is_quota(self) -> bool {
        self == Self::StreamBudget
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Overload => "overload",
            Self::Priority => "priority",
            Self::TenantShare => "tenant_share",
            Self::QueueTimeout => "queue_timeout",
            Self::QueueFull => "queue_full",
            Self::Deadline => "deadline",
            Self::StreamBudget => "stream_budget",
            Self::CircuitOpen => "circuit_open",
        }
    }
}

/// How an admitted request ended. The gate weighs each by how long it took.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Success,
    /// An error that says nothing of load, such as a 404. An instant one is ignored.
    Error,
    /// A time-out, a reset or a "busy" answer. An instant one is ignored; a late one lowers the limit.
    Overload,
    /// The client left before the answer. A late one counts as slow.
    Cancelled,
    /// The time taken was not the service's doing, as with a slow upload.
    Ignore,
}
