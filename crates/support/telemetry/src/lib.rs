//! What a daemon reports beside its metrics: the audit log, the health of its dependencies, and jumps of its clock.
//! Internal: no stability promise.

pub mod audit;
pub mod clock;
pub mod dependency;
