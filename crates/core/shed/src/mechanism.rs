//! The parts of the gate that can be switched off, so that the simulator can measure what each earns.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    /// Each endpoint has its own normal latency.
    Endpoints,
    /// Requests that newer ones have left far behind give up their slots.
    Stragglers,
    EndpointCaps,
    /// After answers stop altogether, the usual traffic is let in.
    Stalls,
    /// A rise in demand counts as a trial.
    Onset,
    /// The service's queue is drained before the first trial.
    Drain,
    LowerTrials,
    /// The normal latency cannot rise past the lowest that a limit has lately brought.
    BestLatency,
    /// Nothing is refused for a backlog that chance or a clump could explain.
    ChanceBacklog,
    /// Requests inside their priority's and their tenant's share may pass the limit, and do not time out.
    Protection,
}

impl Mechanism {
    pub const ALL: [Self; 10] = [
        Self::Endpoints,
        Self::Stragglers,
        Self::EndpointCaps,
        Self::Stalls,
        Self::Onset,
        Self::Drain,
        Self::LowerTrials,
        Self::BestLatency,
        Self::ChanceBacklog,
        Self::Protection,
    ];
}
