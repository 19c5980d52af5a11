//! Networks that choose what to shed and that forecast demand, on a CPU. Internal: no stability promise.
//! `docs/guides/learning.md` is the manual.

pub mod dqn;
mod file;
pub mod forecasters;
mod weights;
