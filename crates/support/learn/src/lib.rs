//! Networks that choose what to shed and that forecast demand, on a CPU. Internal: no stability promise.
//! `docs/guides/learning.md` is the manual.

mod adam;
mod affine;
pub mod dqn;
mod file;
pub mod forecasters;
mod weights;
